//! The length of a union of intervals that arrive in the order of their ends.

use crate::events::Span;

const MAX_MARKS: usize = 64;

#[derive(Default)]
pub struct Busy {
    /// An end, and the union's length up to it.
    pub marks: Vec<(i64, i64)>,
    pub total_ns: i64,
}

impl Busy {
    pub fn add<'a>(&mut self, spans: impl IntoIterator<Item = &'a Span>) {
        let marks = &mut self.marks;
        for &Span { begin_ns, end_ns } in spans {
            let last_ns = marks.last().map_or(0, |(end_ns, _)| *end_ns);
            if begin_ns < last_ns {
                if end_ns < last_ns {
                    continue;
                }
                let at = marks.partition_point(|(end_ns, _)| *end_ns <= begin_ns);
                let before_ns = marks[..at].last().map_or(0, |(_, total_ns)| *total_ns);
                let cut_ns = marks.get(at).map_or(0, |(end_ns, total_ns)| total_ns - (end_ns - begin_ns));
                self.total_ns = cut_ns.max(before_ns);
                marks.truncate(at);
            }
            self.total_ns += end_ns - begin_ns;
            marks.push((end_ns, self.total_ns));
        }
        while marks.len() > MAX_MARKS {
            let (old, mut places) = (marks.len() - MAX_MARKS / 2, 0..);
            marks.retain(|_| places.next().is_some_and(|at: usize| at >= old || at % 2 == 0));
        }
        marks.shrink_to(4 * MAX_MARKS);
    }
}
