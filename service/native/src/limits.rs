//! The bounds that `core/_limits.py` and `measure/_histograms.py` state and explain. They are read from there.

use pyo3::prelude::*;

pub const SECOND_NS: i64 = 1_000_000_000;

#[derive(FromPyObject)]
#[pyo3(rename_all = "SCREAMING_SNAKE_CASE")]
pub struct Caches {
    pub max_age_ns: i64,
    pub settle_ns: i64,
    pub max_graph_idle_ns: i64,
    pub max_clock_step_ns: i64,
    pub max_unclaimed: usize,
    pub compute_tail: usize,
    pub compute_tail_ns: i64,
    pub max_unpaired: usize,
    pub max_replays_ahead: usize,
    pub max_threads: usize,
    pub max_groups: usize,
}

#[derive(FromPyObject)]
#[pyo3(rename_all = "SCREAMING_SNAKE_CASE")]
pub struct Buckets {
    pub duration_bounds_ns: Vec<i64>,
    pub task_bounds: Vec<i64>,
    pub size_bounds: Vec<i64>,
}

#[pyclass(frozen, module = "launchtree_native")]
pub struct Limits {
    pub caches: Caches,
    pub buckets: Buckets,
}

#[pymethods]
impl Limits {
    #[new]
    fn new(caches: Caches, buckets: Buckets) -> Self {
        Self { caches, buckets }
    }
}
