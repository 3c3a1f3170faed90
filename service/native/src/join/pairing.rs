//! Pairing tasks with executions: tree rule 4.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::records::{TaskId, Tasks};
use crate::events::{Execution, Key};
use crate::limits::Caches;
use crate::measure::sums::Sums;
use crate::ordered::Ordered;

/// An execution, and the source's age when it arrived.
pub type Stamped = (Execution, i64);

pub struct Ambiguity {
    pub tasks: Vec<TaskId>,
    pub executions: Vec<Stamped>,
    pub overtaken: bool,
}

impl Ambiguity {
    pub fn size(&self) -> usize {
        self.tasks.len() + self.executions.len()
    }
}

#[derive(Default)]
pub struct Pairing {
    pub queued: Ordered<Key, TaskId>,
    pub early: Ordered<Key, Stamped>,
    pub ambiguous: Ordered<Key, Ambiguity>,
    pub ambiguous_records: usize,
    pub latest: IndexMap<i64, TaskId, RandomState>,
    /// The results, until they are taken.
    pub settled: Vec<TaskId>,
}

impl Pairing {
    pub fn size(&self) -> usize {
        self.queued.len() + self.early.len() + self.ambiguous_records
    }

    pub fn awaits(&self, key: &Key) -> bool {
        self.queued.contains(key) || self.ambiguous.get(key).is_some_and(|ambiguity| !ambiguity.tasks.is_empty())
    }

    pub fn add_task(&mut self, key: Key, id: TaskId, tasks: &mut Tasks) {
        let early = self.early.get(&key).map(|(execution, _)| *execution);
        if early.is_none() && !self.ambiguous.contains(&key) && self.queued.add(key, id) {
            return;
        }
        if let Some(execution) = early.filter(|execution| tasks[id].task.time_ns <= execution.end_ns) {
            self.early.remove(&key);
            self.latest.insert(key.stream, id);
            return settle(&mut self.settled, id, Some(execution), tasks);
        }
        self.add_ambiguous(key, tasks, |ambiguity| ambiguity.tasks.push(id));
    }

    pub fn add_execution(&mut self, key: Key, execution: Execution, now_ns: i64, tasks: &mut Tasks) {
        let (mut overtaken, latest) = (false, self.latest.get_mut(&key.stream));
        let is_plain = |id: &TaskId| {
            let task = &tasks[*id].task;
            overtaken = latest.as_deref().map(|id| &tasks[*id]).is_some_and(|latest| {
                latest.task.time_ns > task.time_ns
                    && (latest.task.thread, latest.task.device) == (task.thread, task.device)
                    && latest.execution.is_some_and(|ran| ran.end_ns <= execution.begin_ns)
            });
            task.time_ns <= execution.end_ns && !overtaken
        };
        match self.queued.remove_if(key, is_plain) {
            Some((id, true)) => {
                match latest {
                    Some(latest) => *latest = id,
                    None => _ = self.latest.insert(key.stream, id),
                }
                return settle(&mut self.settled, id, Some(execution), tasks);
            }
            None if !self.ambiguous.contains(&key) && self.early.add(key, (execution, now_ns)) => return,
            _ => {}
        }
        self.add_ambiguous(key, tasks, |ambiguity| {
            ambiguity.overtaken |= overtaken;
            ambiguity.executions.push((execution, now_ns));
        });
    }

    pub fn take_executions(&mut self, key: &Key) -> Vec<Execution> {
        if let Some((execution, _)) = self.early.remove(key) {
            return vec![execution];
        }
        if self.ambiguous.get(key).is_some_and(|ambiguity| !ambiguity.tasks.is_empty()) {
            return Vec::new();
        }
        let executions = self.ambiguous.remove(key).map(|ambiguity| ambiguity.executions).unwrap_or_default();
        self.ambiguous_records -= executions.len();
        executions.into_iter().map(|(execution, _)| execution).collect()
    }

    pub fn is_overfull(&self, limits: &Caches) -> bool {
        self.queued.len().max(self.early.len()).max(self.ambiguous_records).max(self.latest.len()) > limits.max_unpaired
    }

    pub fn expire(&mut self, now_ns: i64, tasks: &mut Tasks, limits: &Caches, sums: &mut Sums) {
        let (before_ns, overfull) = (now_ns - limits.max_age_ns, self.ambiguous_records > limits.max_unpaired);
        for key in self.ambiguous.keys_where(|_| true) {
            let Some(ambiguity) = self.ambiguous.get_mut(&key) else { continue };
            let size = ambiguity.size();
            guess(ambiguity, if overfull { now_ns } else { now_ns - limits.settle_ns }, &mut self.settled, tasks, sums);
            let crowded = overfull && self.ambiguous_records > roomy(limits);
            for id in &ambiguity.tasks {
                if crowded || tasks[*id].stamp_ns < before_ns {
                    settle(&mut self.settled, *id, None, tasks);
                }
            }
            ambiguity.tasks.retain(|id| !tasks[*id].settled);
            let executions = ambiguity.executions.len();
            ambiguity.executions.retain(|(_, stamp_ns)| !crowded && *stamp_ns >= before_ns);
            sums.drop("execution_without_task", executions - ambiguity.executions.len());
            self.ambiguous_records -= size - ambiguity.size();
            self.pair_if_plain(key, tasks);
        }
        for id in take_oldest(&mut self.queued, limits, |id| tasks[*id].stamp_ns < before_ns) {
            settle(&mut self.settled, id, None, tasks);
        }
        let early = take_oldest(&mut self.early, limits, |(_, stamp_ns)| *stamp_ns < before_ns);
        sums.drop("execution_without_task", early.len());
        if self.latest.len() > limits.max_threads {
            self.latest = IndexMap::default();
        }
        self.ambiguous.shrink();
    }

    /// `add` puts one more record among the key's.
    fn add_ambiguous(&mut self, key: Key, tasks: &mut Tasks, add: impl FnOnce(&mut Ambiguity)) {
        if !self.ambiguous.contains(&key) {
            let tasks = self.queued.remove(&key).into_iter().collect();
            let first =
                Ambiguity { tasks, executions: self.early.remove(&key).into_iter().collect(), overtaken: false };
            self.ambiguous_records += first.size();
            self.ambiguous.add(key, first);
        }
        self.ambiguous_records += 1;
        self.ambiguous.get_mut(&key).map(add);
        self.pair_if_plain(key, tasks);
    }

    fn pair_if_plain(&mut self, key: Key, tasks: &mut Tasks) {
        let Some(ambiguity) = self.ambiguous.get_mut(&key) else { return };
        if ambiguity.tasks.len() != ambiguity.executions.len() || (ambiguity.overtaken && !ambiguity.tasks.is_empty()) {
            return;
        }
        let pairs = ambiguity.tasks.iter().zip(&ambiguity.executions);
        if pairs.clone().all(|(id, (execution, _))| tasks[*id].task.time_ns <= execution.end_ns) {
            for (id, (execution, _)) in pairs {
                self.latest.insert(key.stream, *id);
                settle(&mut self.settled, *id, Some(*execution), tasks);
            }
            self.ambiguous_records -= ambiguity.size();
            self.ambiguous.remove(&key);
        } else {
            ambiguity.overtaken = true;
        }
    }
}

fn guess(ambiguity: &mut Ambiguity, by_ns: i64, settled: &mut Vec<TaskId>, tasks: &mut Tasks, sums: &mut Sums) {
    let (Some(first), Some((last, _))) = (ambiguity.tasks.first(), ambiguity.executions.last()) else { return };
    let arrived = ambiguity.executions.iter().filter(|(_, stamp_ns)| *stamp_ns <= by_ns);
    let mut executions: Vec<Execution> = arrived.map(|(execution, _)| *execution).collect();
    if tasks[*first].stamp_ns > by_ns || executions.is_empty() {
        return;
    }
    let mut chosen = vec![None; ambiguity.tasks.len()];
    let mut candidates = ambiguity.tasks.iter().enumerate().rev();
    for execution in executions.iter().rev() {
        if let Some((at, _)) = candidates.find(|(_, id)| tasks[**id].task.time_ns <= execution.end_ns) {
            chosen[at] = Some(*execution);
        }
    }
    if chosen.iter().all(Option::is_none) && last.end_ns < tasks[*first].task.time_ns {
        executions.truncate(chosen.len());
        chosen = executions.iter().copied().map(Some).collect();
    }
    sums.drop("execution_without_task", executions.len() - chosen.iter().flatten().count());
    ambiguity.executions.drain(..executions.len());
    ambiguity.overtaken = false;
    let placed = chosen.iter().rposition(Option::is_some).map_or(0, |at| at + 1);
    for (id, execution) in ambiguity.tasks.drain(..placed).zip(chosen) {
        settle(settled, id, execution, tasks);
    }
}

fn settle(settled: &mut Vec<TaskId>, id: TaskId, execution: Option<Execution>, tasks: &mut Tasks) {
    let queued = &mut tasks[id];
    (queued.settled, queued.execution) = (true, execution);
    settled.push(id);
}

fn roomy(limits: &Caches) -> usize {
    limits.max_unpaired * 7 / 8
}

fn take_oldest<K: Copy + Eq + Hash, V>(
    records: &mut Ordered<K, V>,
    limits: &Caches,
    expired: impl Fn(&V) -> bool,
) -> Vec<V> {
    let surplus = if records.len() > limits.max_unpaired { records.len() - roomy(limits) } else { 0 };
    let mut taken = Vec::new();
    while let Some(record) = records.remove_oldest_if(|record| taken.len() < surplus || expired(record)) {
        taken.push(record);
    }
    records.shrink();
    taken
}
