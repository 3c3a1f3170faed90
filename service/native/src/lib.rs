//! The part of launchtree's stage 1 that sees every event: decoding, the join, and what is summed for each event.
//!
//! The Python code states the rules, and this must give the same results. `core/_native.py` is its only user.

mod columns;
mod decoding;
mod events;
mod heartbeat;
mod join;
mod joiner;
mod limits;
mod measure;
mod names;
mod news;
mod ordered;
mod reading;
mod steady;
mod storage;
mod wide;

#[pyo3::pymodule]
mod launchtree_native {
    use pyo3::prelude::*;
    use pyo3::types::PyBytes;

    #[pymodule_export]
    use crate::{
        columns::Columns, decoding::Events, joiner::Joiner, limits::Limits, measure::sums::Sums, steady::Steady,
    };

    /// It rises with each change of what Python calls, or of a rule, so that a stale build is not used.
    #[pymodule_export]
    const REVISION: u32 = 2;

    #[pyfunction]
    fn split<'py>(py: Python<'py>, frame: &[u8]) -> Option<(Bound<'py, PyBytes>, Events, bool)> {
        crate::decoding::split(frame).map(|(rest, events, has_texts)| (PyBytes::new(py, &rest), events, has_texts))
    }

    #[pyfunction]
    fn accepted(array: &[u8]) -> Option<Events> {
        crate::decoding::accepted(array)
    }
}
