//! Captured graphs: tree rule 5.

use foldhash::{HashMap, HashSet};

use super::records::{OpenTree, Queued, TaskId, Tasks, TreeId};
use super::rules::Rules;
use crate::events::{Execution, Key, Task};

impl Rules<'_> {
    pub(super) fn describe(&mut self, task: Task) -> TaskId {
        let (key, now_ns) = (task.key(), self.join.age_ns);
        let early = self.join.pairing.take_executions(&key);
        if let Some(id) = self.join.captured.get(&key).copied() {
            let known = &mut self.join.records.tasks[id];
            if known.task == task {
                known.stamp_ns = now_ns;
                return id;
            }
            self.retire(key);
        }
        if self.join.captured.len() >= self.limits.max_unpaired {
            let (tasks, all) = (&self.join.records.tasks, self.join.captured.items());
            let mut oldest: Vec<_> = all.into_iter().map(|(key, id)| (tasks[*id].stamp_ns, key)).collect();
            oldest.sort_by_key(|(stamp_ns, _)| *stamp_ns);
            for (_, key) in oldest.into_iter().take(self.limits.max_unpaired / 8) {
                self.retire(key);
                self.sums.drop("captured_task_evicted", 1);
            }
        }
        let id =
            self.join.records.tasks.add(Queued { replays: Some(Box::new(early.into())), ..Queued::new(task, now_ns) });
        self.join.captured.add(key, id);
        self.join.records.has_captured = true;
        id
    }

    pub(super) fn amend(&mut self, id: TreeId, again: OpenTree) {
        let (known, tasks) = (&mut self.join.records.trees[id], &mut self.join.records.tasks);
        known.info = known.info.take().or(again.info);
        let fits = |queued: &Queued| queued.replays.is_some() && queued.tree.is_none_or(|tree| tree == id);
        let (before, now): (HashSet<_>, HashSet<_>) = (known.tasks.iter().collect(), again.tasks.iter().collect());
        if again.tasks.iter().all(|task| fits(&tasks[*task])) && before.len() < now.len() && before.is_subset(&now) {
            (known.communications, known.tasks) = (again.communications, again.tasks);
            for task in &known.tasks {
                let queued = &mut tasks[*task];
                if queued.tree.replace(id).is_none() {
                    queued.replays = Some(Box::default());
                }
                queued.compute = false;
            }
        }
    }

    pub(super) fn add_replayed(&mut self, id: TaskId, execution: Execution) {
        let (queued, trees) = (&mut self.join.records.tasks[id], &self.join.records.trees);
        let (tree, now_ns) = (queued.tree, self.join.age_ns);
        queued.stamp_ns = now_ns;
        if tree.is_some_and(|tree| execution.replay() != 0 && execution.replay() == trees[tree].run) {
            return self.sums.drop("execution_without_task", 1);
        }
        let replays = queued.replays.get_or_insert_default();
        match tree {
            None if queued.compute => replays.clear(),
            _ if replays.len() < self.limits.max_replays_ahead => {}
            Some(tree) => self.finish_oldest(tree),
            None => {
                replays.pop_front();
                self.sums.drop("execution_without_task", 1);
            }
        }
        let replays = self.join.records.tasks[id].replays.get_or_insert_default();
        replays.push_back(execution);
        if let Some(tree) = tree.filter(|tree| replays.len() <= 2 || !self.join.unfinished.contains(tree)) {
            self.advance(tree, now_ns, true);
        }
    }

    pub(super) fn advance(&mut self, id: TreeId, now_ns: i64, patient: bool) {
        loop {
            let (tree, tasks) = (&mut self.join.records.trees[id], &self.join.records.tasks);
            let lacks = |task: &TaskId| tasks[*task].replays.as_ref().is_some_and(|replays| replays.is_empty());
            if tree.missing != 0 || tree.tasks.iter().rev().any(lacks) {
                break;
            }
            let heads = heads_of(tree, tasks);
            let Some(stale) = stale(tree, &heads, patient) else { break };
            self.finish_replay(id, if stale.is_empty() { heads.iter().map(|head| head.id).collect() } else { stale });
            self.join.unfinished.remove(&id);
        }
        if !self.join.unfinished.contains(&id) && self.is_under_way(id) {
            self.join.unfinished.add(id, now_ns);
        }
    }

    pub(super) fn expire_replays(&mut self) {
        let now_ns = self.join.age_ns;
        for id in self.join.unfinished.keys_where(|since_ns| *since_ns <= now_ns - self.limits.settle_ns) {
            self.advance(id, now_ns, false);
            if self.join.unfinished.get(&id).is_some_and(|since_ns| *since_ns < now_ns - self.limits.max_age_ns) {
                self.flush(id);
            }
        }
    }

    pub(super) fn retire_idle(&mut self) {
        let (tasks, before_ns) = (&self.join.records.tasks, self.join.age_ns - self.limits.max_graph_idle_ns);
        for key in self.join.captured.keys_where(|id| tasks[*id].stamp_ns < before_ns) {
            self.retire(key);
        }
        self.join.captured.shrink();
    }

    fn is_under_way(&self, id: TreeId) -> bool {
        let records = &self.join.records;
        records.trees[id].tasks.iter().any(|task| records.tasks[*task].replay(0).is_some())
    }

    fn flush(&mut self, id: TreeId) {
        self.advance(id, 0, false);
        while self.is_under_way(id) {
            self.finish_oldest(id);
        }
        self.join.unfinished.remove(&id);
    }

    fn retire(&mut self, key: Key) {
        let Some(id) = self.join.captured.remove(&key) else { return };
        let queued = &self.join.records.tasks[id];
        let Some(tree) = queued.tree else {
            let replays = queued.replays.as_ref().filter(|_| !queued.compute);
            return self.sums.drop("execution_without_task", replays.map_or(0, |replays| replays.len()));
        };
        self.flush(tree);
        if self.join.records.trees[tree].run == 0 {
            self.finish_replay(tree, Vec::new());
        }
        for member in &self.join.records.trees[tree].tasks {
            self.join.records.tasks[*member].tree = None;
        }
    }

    fn finish_oldest(&mut self, id: TreeId) {
        let heads = heads_of(&self.join.records.trees[id], &self.join.records.tasks);
        let next_ns = heads.iter().filter_map(|head| head.next_ns).min();
        let is_old = |head: &&Head| next_ns.is_none_or(|next_ns| head.first.begin_ns < next_ns);
        let oldest: Vec<_> = heads.iter().filter(is_old).map(|head| head.id).collect();
        self.finish_replay(id, if oldest.is_empty() { heads.iter().map(|head| head.id).collect() } else { oldest });
    }

    fn finish_replay(&mut self, id: TreeId, ran: Vec<TaskId>) {
        let (tree, tasks) = (&mut self.join.records.trees[id], &mut self.join.records.tasks);
        let taken: HashMap<_, _> =
            ran.into_iter().filter_map(|task| Some((task, tasks[task].replays.as_mut()?.pop_front()?))).collect();
        let run = taken.values().map(Execution::replay).max().filter(|run| *run != 0).unwrap_or(tree.run + 1);
        tree.run = run;
        self.finish(id, run, |task, queued| taken.get(&task).copied().or(queued.execution));
    }
}

/// A task that has executions waiting.
struct Head {
    id: TaskId,
    stream: i64,
    first: Execution,
    /// When the second began.
    next_ns: Option<i64>,
}

fn heads_of(tree: &OpenTree, tasks: &Tasks) -> Vec<Head> {
    let head = |id: &TaskId| {
        let queued = &tasks[*id];
        let next_ns = queued.replay(1).map(|next| next.begin_ns);
        Some(Head { id: *id, stream: queued.task.stream, first: *queued.replay(0)?, next_ns })
    };
    tree.tasks.iter().filter_map(head).collect()
}

fn stale(tree: &mut OpenTree, heads: &[Head], patient: bool) -> Option<Vec<TaskId>> {
    if heads.len() == 1 {
        return Some(Vec::new());
    }
    let runs = heads.iter().map(|head| head.first.replay());
    let (oldest, newest) = (runs.clone().min()?, runs.max()?);
    if oldest != 0 {
        let is_stale = |head: &&Head| head.first.replay() == oldest && oldest != newest;
        return Some(heads.iter().filter(is_stale).map(|head| head.id).collect());
    }
    let (latest_at, latest) = heads.iter().enumerate().rev().max_by_key(|(_, head)| head.first.begin_ns)?;
    let (mut stale, mut longest_ns, twice_usual_ns) = (Vec::new(), 0, tree.gap_ns.saturating_mul(2));
    for (at, head) in heads.iter().enumerate() {
        let gap_ns = latest.first.begin_ns - head.first.end_ns;
        if gap_ns < 0 || at == latest_at {
            continue;
        }
        longest_ns = longest_ns.max(gap_ns);
        let (one_stream, described_later) = (head.stream == latest.stream, at > latest_at);
        if one_stream && described_later {
            stale.push(head.id);
        } else if let Some(next_ns) = head.next_ns {
            let after_ns = next_ns - latest.first.end_ns;
            let unusual = !one_stream && gap_ns > twice_usual_ns.max(after_ns.saturating_mul(4));
            if after_ns < 0 || (described_later && after_ns < gap_ns) || unusual {
                stale.push(head.id);
            }
        } else if patient && !one_stream && gap_ns > twice_usual_ns {
            return None;
        }
    }
    if stale.is_empty() {
        tree.gap_ns = longest_ns;
    }
    Some(stale)
}
