//! One source, as Python sees it: the twin of `core/_joiner.py`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{PyOverflowError, PyRuntimeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::decoding::Events;
use crate::join::rules::{Join, Rules};
use crate::join::threads::ThreadCache;
use crate::join::trees::Header;
use crate::limits::{Limits, SECOND_NS};
use crate::measure::sums::Sums;
use crate::news::Classes;
use crate::storage::loading::{StoredSource, load};
use crate::storage::saving::{Fields, save_join, save_summariser};

#[pyclass(module = "launchtree_native")]
pub struct Joiner {
    pub join: Join,
    pub limits: Py<Limits>,
    /// The `seq` of the frame that `Steady` may take next. Whatever else consumes a frame clears it.
    pub steady_seq: Option<i64>,
}

#[pymethods]
impl Joiner {
    /// `source` is the job, the attempt, the rank and the source's name.
    #[new]
    fn new(limits: Py<Limits>, source: (String, String, i64, String), publishes: bool, timed: bool) -> Self {
        let join = Join::new(Header::new(&source.0, &source.1, source.2, &source.3), publishes, timed);
        Self { join, limits, steady_seq: None }
    }

    #[getter]
    fn clock_ns(&self) -> Option<i64> {
        self.join.clock_ns
    }

    #[getter]
    fn is_live(&self) -> bool {
        self.join.summariser.is_live
    }

    #[getter]
    fn first_number(&self) -> i64 {
        self.join.first_number
    }

    fn count_from(&mut self, counters: Vec<(i64, i64)>, first_number: i64) {
        let limits = &self.limits.get().caches;
        self.join.threads.extend(counters.into_iter().map(|(thread, trees)| (thread, ThreadCache::new(trees, limits))));
        self.join.first_number = first_number;
    }

    fn counters(&self) -> Vec<(i64, i64)> {
        self.join
            .threads
            .iter()
            .map(|(thread, cache)| (*thread, cache.trees))
            .filter(|(_, trees)| *trees != 0)
            .collect()
    }

    fn number_from(&mut self, first_seq: i64) {
        self.join.header.number_from(first_seq);
    }

    /// The tasks and trees that it has memory for.
    fn room(&self) -> usize {
        self.join.records.tasks.room() + self.join.records.trees.room()
    }

    fn sizes(&self) -> (usize, usize, usize, i64, usize) {
        let (join, unclaimed) = (&self.join, self.join.threads.values().map(ThreadCache::size).sum());
        (join.threads.len(), unclaimed, join.pairing.size(), join.waiting_trees, join.captured.len())
    }

    /// Returns the trees' JSON with commas between them, and how many were counted. `flags` says whether the frame's
    /// source reports operators, is in a phase, has lost frames, and is beside a live one.
    fn consume<'py>(
        &mut self,
        frame: &Bound<'py, PyAny>,
        events: Option<&mut Events>,
        sums: &mut Sums,
        flags: (bool, bool, bool, bool),
    ) -> PyResult<(Bound<'py, PyBytes>, usize)> {
        let (py, (has_operators, is_paused, follows_loss, beside_live), before) = (frame.py(), flags, sums.trees);
        let sent_ns: Option<i64> = frame.getattr(intern!(py, "sent_ns"))?.extract()?;
        let collections: Vec<(i64, i64)> = frame.getattr(intern!(py, "gc"))?.extract()?;
        self.steady_seq = None;
        self.join.has_operators |= has_operators;
        self.join.summariser.note_frame(sent_ns.is_some(), is_paused, follows_loss, &collections);
        let rules = Rules::new(&mut self.join, sums, self.limits.get(), beside_live);
        let trees = caught(|| rules.consume(events.map(std::mem::take).unwrap_or_default(), sent_ns))?;
        Ok((listed(py, &trees), sums.trees - before))
    }

    fn close<'py>(&mut self, py: Python<'py>, sums: &mut Sums, beside_live: bool) -> PyResult<Bound<'py, PyBytes>> {
        self.steady_seq = None;
        Ok(listed(py, &caught(|| Rules::new(&mut self.join, sums, self.limits.get(), beside_live).close())?))
    }

    fn take_news<'py>(
        &mut self,
        frame: &Bound<PyAny>,
        packs: bool,
        classes: Classes<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        classes.news(self.join.summariser.take(|first_ns| idle_since_ns(frame, first_ns))?, packs)
    }

    /// The stored fields that it has, of the source and of its summariser, each in MessagePack.
    fn save<'py>(&self, py: Python<'py>) -> PyResult<[Bound<'py, PyDict>; 2]> {
        let dict = |fields: Result<Fields, rmp_serde::encode::Error>| {
            let (dict, fields) =
                (PyDict::new(py), fields.map_err(|error| PyOverflowError::new_err(error.to_string()))?);
            fields
                .into_iter()
                .try_for_each(|(name, value)| dict.set_item(name, PyBytes::new(py, &value)))
                .map(|()| dict)
        };
        Ok([dict(caught(|| save_join(&self.join))?)?, dict(save_summariser(&self.join.summariser))?])
    }

    /// Only before its first frame. After an error it must be dropped.
    fn load(&mut self, state: StoredSource) -> PyResult<()> {
        caught(|| load(state, &mut self.join))?
    }
}

/// No input is known to cause a panic. But PyO3 would raise one as a `BaseException`, which would end the service.
pub fn caught<T>(work: impl FnOnce() -> T) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| PyRuntimeError::new_err("a fault in the native stage 1"))
}

pub fn listed<'py>(py: Python<'py>, trees: &[u8]) -> Bound<'py, PyBytes> {
    PyBytes::new(py, trees.strip_suffix(b",").unwrap_or(trees))
}

/// A step whose end tag came no later than this is over, even without a call of the next. `first_ns` is the first's.
fn idle_since_ns(frame: &Bound<PyAny>, first_ns: i64) -> PyResult<i64> {
    let py = frame.py();
    if !frame.getattr(intern!(py, "ended"))?.is_none() {
        return Ok(i64::MAX);
    }
    let sent_ns: Option<i64> = frame.getattr(intern!(py, "sent_ns"))?.extract()?;
    let (sent_ns, mut idle_ns) = (sent_ns.unwrap_or(0), idle_by(sent_ns.unwrap_or(0), None));
    if idle_ns >= first_ns {
        for entry in frame.getattr(intern!(py, "progress"))?.try_iter()? {
            idle_ns = idle_ns.min(idle_by(sent_ns, entry?.getattr(intern!(py, "since_ns"))?.extract()?));
        }
    }
    Ok(idle_ns)
}

/// The same, given when a frame was sent and since when a call has been unfinished.
pub fn idle_by(sent_ns: i64, since_ns: Option<i64>) -> i64 {
    (sent_ns - SECOND_NS).min(since_ns.unwrap_or(i64::MAX))
}
