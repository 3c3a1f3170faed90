//! Gathers the steady frames of sources with one header, as `Heartbeats` of `wire/_summaries.py`.

use foldhash::HashMap;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};

use crate::heartbeat::{Heartbeat, NO_STACK};
use crate::measure::calls::{Packed, ROW_BYTES};
use crate::measure::summarising::News;
use crate::measure::sums::Sums;
use crate::news::step_time;

/// From `process` on.
const COLUMNS: usize = 17;
const FULL_BYTES: usize = 1 << 18;
const FULL_COUNT: usize = 512;

/// What Python says of columns: its classes, how to read a stack, and how close together their frames arrive.
#[derive(FromPyObject)]
pub struct Form {
    heartbeats: Py<PyAny>,
    step_time: Py<PyAny>,
    stack_from: Py<PyAny>,
    span_ns: i64,
}

/// Who sent a frame, and when.
pub struct Sender<'a> {
    pub process: &'a Py<PyBytes>,
    pub rank: i64,
    pub seq: i64,
    pub arrived_ns: i64,
    pub sent_ns: i64,
    pub events: usize,
}

/// Of a frame's stack and samples, in the table of stacks.
pub struct Places(usize, Vec<(usize, i64)>);

#[derive(Default)]
struct Open {
    span: i64,
    /// Beside the rows.
    bytes: usize,
    places: HashMap<Box<[u8]>, usize>,
    stacks: Vec<Py<PyAny>>,
    kinds: Vec<Py<PyBytes>>,
    rows: Vec<u8>,
    cells: Vec<[Py<PyAny>; COLUMNS]>,
}

#[pyclass(weakref, module = "launchtree_native")]
pub struct Columns {
    header: Py<PyTuple>,
    form: Form,
    open: Open,
    full: Vec<Py<PyAny>>,
    pub sums: Sums,
}

#[pymethods]
impl Columns {
    /// `header` has the fields of `Heartbeats` before `stacks`.
    #[new]
    fn new(header: Py<PyTuple>, form: Form) -> Self {
        Self { header, form, open: Open::default(), full: Vec::new(), sums: Sums::default() }
    }

    fn take(&mut self, py: Python) -> PyResult<Vec<Py<PyAny>>> {
        self.cut(py)?;
        Ok(std::mem::take(&mut self.full))
    }

    fn take_sums(&mut self) -> Sums {
        std::mem::take(&mut self.sums)
    }
}

impl Columns {
    /// Makes room for a frame. None if it has a stack that cannot be read.
    pub fn admit(&mut self, py: Python, beat: &Heartbeat, arrived_ns: i64) -> PyResult<Option<Places>> {
        let (open, span) = (&self.open, arrived_ns.div_euclid(self.form.span_ns));
        if span != open.span || open.bytes + open.rows.len() >= FULL_BYTES || open.cells.len() >= FULL_COUNT {
            self.cut(py)?;
            self.open.span = span;
        }
        let stack = self.place_of(py, beat.stack);
        let samples = beat.samples.iter().map(|(stack, time_ns)| Some((self.place_of(py, stack)?, *time_ns)));
        Ok(stack.zip(samples.collect()).map(|(stack, samples)| Places(stack, samples)))
    }

    /// Each of its calls must fit a row.
    pub fn add(&mut self, py: Python, from: Sender, beat: &Heartbeat, places: Places, news: &News) -> PyResult<()> {
        let mut packed = Packed::default();
        packed.rows.reserve(news.calls.len() * ROW_BYTES);
        news.calls.iter().for_each(|call| _ = packed.add(call));
        let steps = news.step_times.iter().map(|step| step_time(self.form.step_time.bind(py), step));
        let steps = steps.collect::<PyResult<Vec<_>>>()?;
        macro_rules! cells {
            ($($cell:expr),* $(,)?) => { [$($cell.into_py_any(py)?),*] };
        }
        let cells = cells![
            from.process,
            PyBytes::new(py, beat.progress),
            beat.busiest,
            places.0,
            PyTuple::new(py, places.1)?,
            packed.kinds.len(),
            news.calls.len(),
            from.rank,
            from.seq,
            from.arrived_ns,
            from.sent_ns,
            from.events,
            news.step,
            news.step_ns,
            steps,
            beat.local_rank,
            beat.started_ns,
        ];
        let (open, mut encoded) = (&mut self.open, Vec::with_capacity(128));
        for kind in &packed.kinds {
            encoded.clear();
            rmp_serde::encode::write(&mut encoded, kind)
                .map_err(|error| PyOverflowError::new_err(error.to_string()))?;
            open.kinds.push(PyBytes::new(py, &encoded).unbind());
            open.bytes += encoded.len();
        }
        open.bytes += beat.progress.len();
        open.rows.extend_from_slice(&packed.rows);
        open.cells.push(cells);
        Ok(())
    }

    fn place_of(&mut self, py: Python, stack: &[u8]) -> Option<usize> {
        let open = &mut self.open;
        if stack == NO_STACK {
            return Some(0);
        }
        if let Some(place) = open.places.get(stack) {
            return Some(*place);
        }
        open.stacks.push(self.form.stack_from.call1(py, (PyBytes::new(py, stack),)).ok()?);
        open.places.insert(stack.into(), open.stacks.len());
        open.bytes += stack.len();
        Some(open.stacks.len())
    }

    fn cut(&mut self, py: Python) -> PyResult<()> {
        let Open { stacks, kinds, rows, cells, .. } = std::mem::take(&mut self.open);
        if cells.is_empty() {
            return Ok(());
        }
        let stacks = PyList::new(py, stacks)?;
        stacks.insert(0, PyTuple::empty(py))?;
        let mut fields: Vec<Bound<PyAny>> = self.header.bind(py).iter().collect();
        fields.extend([stacks.into_any(), PyList::new(py, kinds)?.into_any(), PyBytes::new(py, &rows).into_any()]);
        for at in 0..COLUMNS {
            fields.push(PyList::new(py, cells.iter().map(|row| &row[at]))?.into_any());
        }
        self.full.push(self.form.heartbeats.call1(py, PyTuple::new(py, fields)?)?);
        Ok(())
    }
}
