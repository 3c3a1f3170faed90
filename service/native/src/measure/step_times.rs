//! Splits each step of one rank into input, garbage collection, exposed communication and the rest.

use pyo3::prelude::*;
use serde::Serialize;

use crate::events::Span;
use crate::join::records::OpenTree;
use crate::names::Meaning;
use crate::wide::Wide;

const NORM_BYTES: i64 = 1 << 12;
const MAX_AHEAD: usize = 8;
const MAX_STRETCHES: usize = 64;
const ONE_WAY: i64 = -1;

/// This and `StepTimes` are stored as arrays of their fields, in this order.
#[derive(Clone, Copy, Default, FromPyObject, Serialize)]
pub struct RunningSums {
    until_ns: i64,
    uncovered_ns: i64,
    blocked_ns: Wide,
    compute_ns: i64,
    collectives_ns: Wide,
    calls: i64,
    transfers: i64,
    pauses: i64,
    balance: i64,
}

/// A begin, an end, and the steps that had been completed.
type Stretch = (i64, i64, i64);
/// The fields of `StepTime` in `wire/_summaries.py`.
pub type StepTime = (i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, bool, bool);

#[derive(Default, FromPyObject, Serialize)]
pub struct StepTimes {
    now: RunningSums,
    pub mark: Option<RunningSums>,
    pub ends: Vec<(i64, i64, i64)>,
    pub begun_ns: i64,
    pub step: i64,
    offset: Option<i64>,
    pub fetches: Vec<Stretch>,
    pub collections: Vec<Stretch>,
    blocked_until_ns: i64,
    longest_ns: i64,
    pub pauses: i64,
    broken: usize,
    pub peers: usize,
}

impl StepTimes {
    pub fn begin(&mut self, time_ns: i64, warms_up: bool) {
        self.mark = Some(RunningSums { until_ns: time_ns, pauses: self.pauses, ..self.now });
        self.pauses += i64::from(warms_up);
    }

    pub fn note_loss(&mut self) {
        self.broken = self.ends.len() + 2;
    }

    pub fn add_end(&mut self, time_ns: i64, completed: i64, iteration: i64, cut: &mut Vec<StepTime>) {
        self.offset.get_or_insert(iteration - completed);
        self.ends.push((time_ns, completed, std::mem::take(&mut self.begun_ns)));
        if self.ends.len() > MAX_AHEAD {
            cut.push(self.cut_oldest());
        }
    }

    /// Cuts the steps whose end tags came no later than this.
    pub fn cut_until(&mut self, time_ns: i64, cut: &mut Vec<StepTime>) {
        while self.ends.first().is_some_and(|(end_ns, ..)| time_ns >= *end_ns) {
            cut.push(self.cut_oldest());
        }
    }

    /// The steps before it must have been cut.
    pub fn add_call(&mut self, tree: &OpenTree, span: Span, uncovered_ns: i64, compute_ns: i64, busy_ns: i64) {
        let (launch, info, now) = (&tree.launch, tree.described(), &mut self.now);
        now.until_ns = now.until_ns.max(span.end_ns);
        (now.uncovered_ns, now.compute_ns, now.pauses) = (uncovered_ns, compute_ns, self.pauses);
        now.calls += 1;
        let op = info.op.meaning();
        if op.is_point_to_point() {
            now.transfers += 1;
            now.balance += i64::from(op == Meaning::Send) - i64::from(op == Meaning::Recv);
        } else {
            now.collectives_ns += busy_ns;
        }
        if compute_ns != 0 {
            return;
        }
        let name = tree.communications[0].span.name.meaning();
        let is_holding = matches!(name, Meaning::Blocking | Meaning::Awaited);
        let is_small = info.bytes.is_some_and(|bytes| bytes <= NORM_BYTES) && name != Meaning::FirstBucket;
        let holds = is_holding || is_small || (launch.end_ns >= span.end_ns && !(launch.synthetic || tree.captured));
        let fresh_ns = span.end_ns - span.begin_ns.max(self.blocked_until_ns);
        if matches!(op, Meaning::Reduction | Meaning::Null) && !holds {
            let longest_ns = if name == Meaning::FirstBucket { 0 } else { self.longest_ns };
            now.blocked_ns += fresh_ns.saturating_sub(longest_ns).max(0);
            self.longest_ns = longest_ns.max(fresh_ns);
        } else if fresh_ns > 0 && (op != Meaning::Send || is_holding) {
            now.blocked_ns += fresh_ns;
            self.blocked_until_ns = span.end_ns;
        }
    }

    fn cut_oldest(&mut self) -> StepTime {
        let ((tag_ns, completed, begun_ns), mut now) = (self.ends.remove(0), self.now);
        let mut then = self.mark.unwrap_or(now);
        if now.calls == then.calls {
            (now.until_ns, now.pauses) = (tag_ns, self.pauses);
        }
        if completed > self.step + 1 {
            then.until_ns = then.until_ns.max(begun_ns);
        }
        now.until_ns = now.until_ns.max(then.until_ns);
        let (length_ns, compute_ns) = (now.until_ns - then.until_ns, now.compute_ns - then.compute_ns);
        let exposed_ns = match compute_ns {
            0 => now.blocked_ns.0 - then.blocked_ns.0,
            _ => i128::from(now.uncovered_ns) - i128::from(then.uncovered_ns),
        };
        let exposed_ns = between_0_and(length_ns, exposed_ns);
        let compute_ns = between_0_and(length_ns - exposed_ns, compute_ns.into());
        let fetches = take_within(&mut self.fetches, then.until_ns, now.until_ns, completed);
        let collections = take_within(&mut self.collections, then.until_ns, now.until_ns, completed + 1);
        let idle_ns = length_ns - exposed_ns - compute_ns;
        let gc_ns = between_0_and(idle_ns, total_ns(collections.iter().copied()));
        let both =
            fetches.iter().flat_map(|(begin, end)| collections.iter().map(|(a, b)| (*begin.max(a), *end.min(b))));
        let input_ns = between_0_and(idle_ns - gc_ns, total_ns(fetches.iter().copied()) - total_ns(both));
        let transfers = now.transfers - then.transfers;
        let is_one_way = 0 < transfers && transfers == (now.balance - then.balance).wrapping_abs();
        let whole = self.broken == 0;
        (self.mark, self.step, self.longest_ns, self.broken) = (Some(now), completed, 0, self.broken.saturating_sub(1));
        (
            completed.saturating_add(self.offset.unwrap_or(0)),
            completed - 1,
            then.until_ns,
            length_ns,
            input_ns,
            gc_ns,
            exposed_ns,
            compute_ns,
            (now.collectives_ns.0 - then.collectives_ns.0).min(i64::MAX.into()) as i64,
            now.calls - then.calls,
            if is_one_way { ONE_WAY } else { transfers / 2 / i64::try_from(self.peers.max(1)).unwrap_or(1) },
            now.pauses != then.pauses,
            whole,
        )
    }
}

pub fn add_stretch(stretches: &mut Vec<Stretch>, begin_ns: i64, end_ns: i64, completed: i64) {
    if end_ns > begin_ns {
        stretches.push((begin_ns, end_ns, completed));
    }
    if stretches.len() > MAX_STRETCHES {
        let (begin_ns, end_ns, _) = stretches.remove(0);
        stretches[0].0 = (stretches[0].0 - (end_ns - begin_ns)).max(0);
    }
}

/// Their parts in a step. Those that reach past it stay.
fn take_within(stretches: &mut Vec<Stretch>, begin_ns: i64, end_ns: i64, completed: i64) -> Vec<(i64, i64)> {
    let earlier = stretches.iter().filter(|(.., step)| *step < completed);
    let inside = earlier.map(|(a, b, _)| (begin_ns.max(*a), end_ns.min(*b))).filter(|(a, b)| a < b).collect();
    stretches.retain(|(_, until_ns, _)| *until_ns > end_ns);
    inside
}

fn total_ns(parts: impl Iterator<Item = (i64, i64)>) -> i128 {
    parts.map(|(begin_ns, end_ns)| i128::from(end_ns - begin_ns).max(0)).sum()
}

fn between_0_and(most: i64, value: i128) -> i64 {
    value.max(0).min(most.into()) as i64
}
