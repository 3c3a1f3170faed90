//! Operator spans, nested above launches.

use super::rules::Rules;
use crate::events::Operator;
use crate::names::{EXECUTE, Meaning};

impl Rules<'_> {
    pub(super) fn add_operator(&mut self, span: Operator, thread: usize) {
        self.join.has_operators = true;
        let Meaning::Phase(phase) = span.phase.meaning() else { return self.sums.drop("unknown_phase", 1) };
        if span.end_ns < span.begin_ns {
            return self.sums.drop("end_before_begin", 1);
        }
        let figures = self.sums.operator(phase, span.name);
        figures.add_call(1, span.end_ns - span.begin_ns);
        if let Some(hit) = span.cache_hit {
            figures.cache_lookups += 1;
            figures.cache_hits += i64::from(hit);
        }
        if phase != EXECUTE {
            return;
        }
        let (cache, records) = (&mut self.join.threads[thread], &mut self.join.records);
        for (_, id) in &cache.tasks[cache.tasks_inside(span.begin_ns, span.end_ns)] {
            let queued = &mut records.tasks[*id];
            if queued.operator.is_null() && queued.compute {
                queued.operator = span.name.clone();
                figures.device_ns += queued.execution.map_or(0, |ran| i128::from(ran.end_ns - ran.begin_ns));
            }
        }
        if cache.unnamed.last().is_some_and(|id| records.trees[*id].launch.begin_ns >= span.begin_ns) {
            let mut named = Vec::new();
            cache.unnamed.retain(|id| {
                let tree = &mut records.trees[*id];
                if span.begin_ns <= tree.launch.begin_ns && tree.launch.end_ns <= span.end_ns {
                    tree.operator = span.name.clone();
                    named.push(*id);
                }
                tree.operator.is_null()
            });
            self.release(named);
        }
    }
}
