//! What comes out of the join. Batches end where they do in Python, since the sums depend on that, and each is
//! measured as it ends.

use super::records::{Queued, TaskId, TreeId};
use super::rules::Rules;
use super::trees::{device_span, end_tree};
use crate::events::{Execution, Span};
use crate::names::LAUNCH;

const MAX_HELD: usize = 1024;
const MAX_FINISHED: usize = 1024;

/// One run of a tree, after its last execution.
pub struct Finished {
    pub tree: TreeId,
    pub run: u64,
    pub span: Option<Span>,
    /// Where its tasks' times begin in `Batch::executions`.
    executions_at: usize,
}

pub struct Batch {
    pub launched: Vec<TreeId>,
    pub overdue: Vec<TreeId>,
    finished: Vec<Finished>,
    executions: Vec<Option<Span>>,
}

impl Batch {
    pub fn new() -> Self {
        let (finished, executions) = (Vec::with_capacity(20), Vec::with_capacity(32));
        Self { launched: Vec::with_capacity(32), overdue: Vec::new(), finished, executions }
    }
}

/// A tree's JSON up to the value of `operator`, and the source's age when it finished.
pub type Held = (Vec<u8>, i64);

impl Rules<'_> {
    pub(super) fn end_batch_with_trees(&mut self) {
        if !(self.batch.launched.is_empty() && self.batch.finished.is_empty()) {
            self.end_batch();
        }
    }

    pub(super) fn finish(&mut self, id: TreeId, run: u64, ran: impl Fn(TaskId, &Queued) -> Option<Execution>) {
        let (tree, tasks, batch) = (&self.join.records.trees[id], &self.join.records.tasks, &mut self.batch);
        let executions_at = batch.executions.len();
        batch.executions.extend(tree.tasks.iter().map(|task| ran(*task, &tasks[*task]).map(|ran| ran.span())));
        let span = device_span(tree, run, &batch.executions[executions_at..], tasks);
        if tree.captured && span.is_some() {
            batch.launched.push(id);
        }
        batch.finished.push(Finished { tree: id, run, span, executions_at });
        if batch.finished.len() >= MAX_FINISHED {
            self.end_batch();
        }
    }

    pub(super) fn end_batch(&mut self) {
        if self.join.publishes {
            self.publish();
        }
        let (records, summariser, batch) = (&mut self.join.records, &mut self.join.summariser, &mut self.batch);
        for id in batch.launched.drain(..) {
            let tree = &mut records.trees[id];
            summariser.note_launch(tree, self.limits);
            if self.beside_live && !(tree.captured || tree.launch.synthetic) {
                self.sums.operator(LAUNCH, &tree.launch.name).add_call(-1, tree.launch.begin_ns - tree.launch.end_ns);
            }
        }
        for id in batch.overdue.drain(..) {
            summariser.note_overdue(&records.trees[id]);
        }
        if !batch.finished.is_empty() {
            summariser.note_finished(&batch.finished, records, self.limits);
            if !self.beside_live {
                self.sums.count_collectives(&batch.finished, records, self.buckets, self.join.timed);
            }
        }
        batch.finished.clear();
        batch.executions.clear();
    }

    pub(super) fn release(&mut self, trees: Vec<TreeId>) {
        for id in trees {
            if let Some((json, _)) = self.join.held.remove(&id) {
                self.trees.extend(json);
                end_tree(&self.join.records.trees[id], &mut self.trees);
            }
        }
    }

    fn publish(&mut self) {
        let join = &mut *self.join;
        for run in &self.batch.finished {
            let (tree, start) = (&join.records.trees[run.tree], self.trees.len());
            let executions = &self.batch.executions[run.executions_at..];
            join.header.begin_tree(tree, run, executions, &join.records.tasks, &mut self.trees);
            let may_be_named = tree.operator.is_null() && !(tree.captured || tree.launch.synthetic);
            if join.has_operators && may_be_named && join.held.len() < MAX_HELD {
                join.held.add(run.tree, (self.trees.split_off(start), join.age_ns));
            } else {
                end_tree(tree, &mut self.trees);
            }
        }
    }
}
