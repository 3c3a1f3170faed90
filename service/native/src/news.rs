//! A summariser's news, as the structs that Python knows.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};

use crate::measure::calls::{Call, Packed, ROW_BYTES};
use crate::measure::step_times::StepTime;
use crate::measure::summarising::News;

type Object<'py> = Bound<'py, PyAny>;

/// The classes `News`, `Call`, `Totals`, `HostSide` and `StepTime`.
#[derive(FromPyObject)]
pub struct Classes<'py>(Object<'py>, Object<'py>, Object<'py>, Object<'py>, Object<'py>);

macro_rules! new {
    ($class:expr; $($field:expr),* $(,)?) => {
        $class.call1(PyTuple::new($class.py(), [$($field.into_bound_py_any($class.py())?),*])?)
    };
}

impl<'py> Classes<'py> {
    pub fn news(&self, news: News, packs: bool) -> PyResult<Object<'py>> {
        let (py, mut packed) = (self.0.py(), Packed::default());
        packed.rows.reserve(if packs { news.calls.len() * ROW_BYTES } else { 0 });
        let unpacked = news.calls.iter().filter(|call| !(packs && packed.add(call)));
        let calls = unpacked.map(|call| self.call(call)).collect::<PyResult<Vec<_>>>()?;
        let step_times = news.step_times.iter().map(|step| step_time(&self.4, step)).collect::<PyResult<Vec<_>>>()?;
        let (kinds, rows) = (PyList::new(py, packed.kinds)?, PyBytes::new(py, &packed.rows));
        new!(self.0; calls, kinds, rows, news.peers, news.step, news.step_ns, step_times)
    }

    fn call(&self, c: &Call) -> PyResult<Object<'py>> {
        let totals = c
            .totals
            .as_ref()
            .map(|t| new!(self.2; t.exposed_ns, t.elsewhere_ns, t.compute_ns, t.input_ns, t.disturbances));
        let host = c.host.as_ref().map(|h| {
            new!(self.3; &h.name, h.tasks, h.launch_begin, h.launch_end, h.communication_begin, h.communication_end,
                h.queued)
        });
        new!(self.1; &c.group, c.seq, c.run, &c.op, c.group_size, c.bytes, &c.dtype, c.uneven, c.guessed,
            c.starts_step, c.begin_ns, c.duration_ns, totals.transpose()?, host.transpose()?, c.step, c.awaited)
    }
}

pub fn step_time<'py>(class: &Object<'py>, s: &StepTime) -> PyResult<Object<'py>> {
    new!(class; s.0, s.1, s.2, s.3, s.4, s.5, s.6, s.7, s.8, s.9, s.10, s.11, s.12)
}
