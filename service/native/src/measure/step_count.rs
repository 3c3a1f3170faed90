//! How many steps a source has completed. The values of tags are those of `wire/_tags.py`.

use crate::events::StepTag;

pub const MODEL_BEGIN: i64 = 0;
const MODEL_END: i64 = 1;
pub const ITERATION_END: i64 = 4;
pub const GET_NEXT: i64 = 20_000;
pub const STEP_BEGIN: i64 = 60_000;
const STEP_END: i64 = 60_001;
const MAX_SKIPPED: i64 = 1 << 20;

#[derive(Default)]
pub struct StepCount {
    pub completed: Option<i64>,
    pub since_ns: i64,
    pub last_end: Option<StepTag>,
    pub longest_ns: i64,
}

impl StepCount {
    /// Whether the tag ends a step.
    pub fn add(&mut self, tag: StepTag) -> bool {
        if self.completed.is_none() {
            self.since_ns = tag.time_ns;
        }
        let completed = self.completed.get_or_insert(0);
        let ends = matches!(tag.tag, MODEL_END | ITERATION_END | STEP_END)
            && self.last_end.is_none_or(|last| tag.tag == last.tag && tag.model == last.model && tag != last);
        if ends {
            let skipped = self.last_end.map(|last| tag.iteration - last.iteration);
            let steps = skipped.filter(|steps| (1..MAX_SKIPPED).contains(steps)).unwrap_or(1);
            *completed += steps;
            self.longest_ns = self.longest_ns.max((tag.time_ns - self.since_ns) / steps);
            (self.since_ns, self.last_end) = (tag.time_ns, Some(tag));
        }
        ends
    }
}
