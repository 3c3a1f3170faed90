//! What is summed for each event and each tree. The files of `core/measure/` explain it.

pub mod busy;
pub mod calls;
pub mod step_count;
pub mod step_times;
pub mod summarising;
pub mod sums;
