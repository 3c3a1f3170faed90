//! Frees the tasks and trees that nothing leads to any more. Python's reference counts do that for the other join.

use super::records::{Arena, Claimed, TaskId, TreeId};
use super::rules::Join;

const FEW_SLOTS: usize = 32;

impl Join {
    /// Between frames. Only when `thorough` does it give back the room that a burst took.
    pub(super) fn sweep(&mut self, thorough: bool) {
        self.unreported.retain(|id| self.records.trees[*id].unreported);
        let records = &self.records;
        if !thorough && records.used() < records.kept + records.kept / 16 + 8 {
            return;
        }
        let (kept_tasks, kept_trees) = self.reachable();
        let records = &mut self.records;
        records.tasks.keep(&kept_tasks);
        records.trees.keep(&kept_trees);
        records.kept = records.used();
        if thorough && (is_sparse(&records.tasks) || is_sparse(&records.trees)) {
            let (tasks, trees) = (records.tasks.compact(&kept_tasks), records.trees.compact(&kept_trees));
            self.renumber(&tasks, &trees);
            self.unreported.shrink_to_fit();
        }
    }

    /// All that refers to a task or a tree from outside the arenas, but for the threads' own tasks and the keys
    /// of `unfinished` and `held`.
    fn each_other_root(&mut self, mut task: impl FnMut(&mut TaskId), mut tree: impl FnMut(&mut TreeId)) {
        for cache in self.threads.values_mut() {
            tasks_of(&mut cache.communications).for_each(&mut task);
            cache.unnamed.iter_mut().for_each(&mut tree);
        }
        let pairing = &mut self.pairing;
        pairing.queued.values_mut().chain(pairing.latest.values_mut()).for_each(&mut task);
        pairing.ambiguous.values_mut().flat_map(|ambiguity| &mut ambiguity.tasks).for_each(&mut task);
        self.captured.values_mut().for_each(task);
        self.unreported.iter_mut().for_each(tree);
    }

    /// For each place of a task, and of a tree.
    fn reachable(&mut self) -> (Vec<bool>, Vec<bool>) {
        let records = &self.records;
        let (mut kept_tasks, mut kept_trees) = (vec![false; records.tasks.room()], vec![false; records.trees.room()]);
        let (mut tasks, mut trees) = (Vec::with_capacity(128), self.unfinished.keys_where(|_| true));
        trees.extend(self.held.keys_where(|_| true));
        // Most are compute, and reading each would be a cache miss. Unless it is captured, it leads to no tree.
        for (_, id) in self.threads.values().flat_map(|cache| &cache.tasks) {
            if records.has_captured { tasks.push(*id) } else { kept_tasks[*id as usize] = true }
        }
        self.each_other_root(|id| tasks.push(*id), |id| trees.push(*id));
        let records = &self.records;
        while !(tasks.is_empty() && trees.is_empty()) {
            for id in tasks.drain(..) {
                if !std::mem::replace(&mut kept_tasks[id as usize], true) {
                    trees.extend(records.tasks[id].tree);
                }
            }
            for id in trees.drain(..) {
                if !std::mem::replace(&mut kept_trees[id as usize], true) {
                    tasks.extend(&records.trees[id].tasks);
                }
            }
        }
        (kept_tasks, kept_trees)
    }

    /// Each slice has the new place for each old one.
    fn renumber(&mut self, tasks: &[TaskId], trees: &[TreeId]) {
        let task = |id: &mut TaskId| *id = tasks[*id as usize];
        let tree = |id: &mut TreeId| *id = trees[*id as usize];
        self.threads.values_mut().flat_map(|cache| &mut cache.tasks).for_each(|(_, id)| task(id));
        self.each_other_root(task, tree);
        self.records.tasks.all().flat_map(|queued| &mut queued.tree).for_each(tree);
        for open in self.records.trees.all() {
            tasks_of(&mut open.communications).chain(&mut open.tasks).for_each(task);
        }
        self.unfinished.map_keys(|id| trees[id as usize]);
        self.held.map_keys(|id| trees[id as usize]);
    }
}

fn tasks_of<'a>(claims: impl IntoIterator<Item = &'a mut Claimed>) -> impl Iterator<Item = &'a mut TaskId> {
    claims.into_iter().flat_map(|claimed| &mut claimed.tasks)
}

fn is_sparse<T, const CHUNK: usize>(arena: &Arena<T, CHUNK>) -> bool {
    arena.room() > FEW_SLOTS + 4 * arena.used()
}
