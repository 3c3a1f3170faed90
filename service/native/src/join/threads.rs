//! The per-thread cache: tree rules 1 to 3.

use std::collections::VecDeque;
use std::ops::Range;

use super::records::{Claimed, Claims, OpenTree, Records, TaskId, TaskIds, Tasks, TreeId};
use crate::events::{Communication, Launch, OpInfo};
use crate::limits::Caches;
use crate::measure::sums::Sums;

pub struct ThreadCache {
    /// Each with the time when it was queued.
    pub tasks: Vec<(i64, TaskId)>,
    pub communications: VecDeque<Claimed>,
    pub infos: VecDeque<(OpInfo, i64)>,
    pub unnamed: Vec<TreeId>,
    pub trees: i64,
    pub trimmed_ns: i64,
    pub trim_at: usize,
}

impl ThreadCache {
    pub fn new(trees: i64, limits: &Caches) -> Self {
        let (tasks, communications, infos, unnamed) = Default::default();
        Self { tasks, communications, infos, unnamed, trees, trimmed_ns: -1, trim_at: limits.compute_tail * 5 / 4 }
    }

    pub fn add_task(&mut self, id: TaskId, tasks: &Tasks, limits: &Caches, sums: &mut Sums) {
        if self.tasks.len() >= self.trim_at {
            self.trim(tasks, limits, sums);
        }
        let time_ns = tasks[id].task.time_ns;
        let at = self.tasks_inside(i64::MAX, time_ns).end;
        self.tasks.insert(at, (time_ns, id));
    }

    pub fn withdraw(&mut self, id: TaskId, time_ns: i64) {
        for at in self.tasks_inside(time_ns, time_ns).rev() {
            if self.tasks[at].1 == id {
                self.tasks.remove(at);
            }
        }
        let at = self.communications.partition_point(|claimed| claimed.span.end_ns < time_ns);
        if self.communications.get(at).is_some_and(|claimed| claimed.tasks.contains(&id)) {
            self.communications.remove(at);
        }
    }

    pub fn add_info(&mut self, info: OpInfo, now_ns: i64, limits: &Caches, sums: &mut Sums) {
        if self.infos.len() >= limits.max_unclaimed {
            self.infos.pop_front();
            sums.drop("unclaimed_op_info", 1);
        }
        let at = self.infos.partition_point(|(other, _)| other.time_ns <= info.time_ns);
        self.infos.insert(at, (info, now_ns));
    }

    pub fn add_communication(
        &mut self,
        span: Communication,
        now_ns: i64,
        all: &Tasks,
        limits: &Caches,
        sums: &mut Sums,
    ) {
        if span.end_ns < span.begin_ns {
            return sums.drop("end_before_begin", 1);
        }
        let tasks: TaskIds =
            self.tasks.drain(self.tasks_inside(span.begin_ns, span.end_ns)).map(|(_, id)| id).collect();
        let Some(first) = tasks.first() else { return sums.drop("empty_communication", 1) };
        if (span.begin_ns..=span.end_ns).contains(&self.trimmed_ns) && all[*first].compute {
            sums.drop("truncated_communication", 1);
        }
        if self.communications.len() >= limits.max_unclaimed {
            self.communications.pop_front();
            sums.drop("unclaimed_communication", 1);
        }
        let at = self.communications.partition_point(|other| other.span.end_ns <= span.end_ns);
        self.communications.insert(at, Claimed { span, tasks, stamp_ns: now_ns });
    }

    /// Nearly always that is the last task alone, or none.
    pub fn tasks_inside(&self, begin_ns: i64, end_ns: i64) -> Range<usize> {
        let end = match self.tasks.last() {
            Some((last_ns, _)) if *last_ns > end_ns => self.tasks.partition_point(|(ns, _)| *ns <= end_ns),
            _ => self.tasks.len(),
        };
        match &self.tasks[..end] {
            [.., (last_ns, _)] if *last_ns < begin_ns => end..end,
            [.., (before_ns, _), _] if *before_ns < begin_ns => end - 1..end,
            tasks => tasks.partition_point(|(ns, _)| *ns < begin_ns)..end,
        }
    }

    /// The communications inside a launch. With none, the launch is compute.
    pub fn claim(&mut self, launch: &Launch) -> Claims {
        let mut inside = Claims::new();
        let mut at = self.communications.partition_point(|claimed| claimed.span.end_ns < launch.begin_ns);
        while let Some(claimed) = self.communications.get(at).filter(|claimed| claimed.span.end_ns <= launch.end_ns) {
            if claimed.span.begin_ns >= launch.begin_ns {
                inside.extend(self.communications.remove(at));
            } else {
                at += 1;
            }
        }
        inside
    }

    pub fn tree_of(&mut self, launch: Launch, inside: Claims, sums: &mut Sums) -> OpenTree {
        let first = self.infos.partition_point(|(info, _)| info.time_ns < launch.begin_ns);
        let last = self.infos.partition_point(|(info, _)| info.time_ns <= launch.end_ns).max(first);
        let info = self.infos.drain(first..last).next().map(|(info, _)| info);
        sums.drop("surplus_op_info", (last - first).saturating_sub(1));
        OpenTree::new(launch, self.trees, info, inside)
    }

    pub fn size(&self) -> usize {
        self.tasks.len() + self.communications.len() + self.infos.len()
    }

    pub fn expire(&mut self, before_ns: i64, records: &Records, sums: &mut Sums) {
        let queued = self.tasks.iter().map(|(_, id)| &records.tasks[*id]);
        sums.drop("unclaimed_task", queued.filter(|queued| queued.stamp_ns < before_ns && !queued.compute).count());
        self.tasks.retain(|(_, id)| records.tasks[*id].stamp_ns >= before_ns);
        let (communications, infos) = (self.communications.len(), self.infos.len());
        self.communications.retain(|claimed| claimed.stamp_ns >= before_ns);
        sums.drop("unclaimed_communication", communications - self.communications.len());
        self.unnamed.retain(|id| records.trees[*id].communications[0].stamp_ns >= before_ns);
        self.infos.retain(|(_, stamp_ns)| *stamp_ns >= before_ns);
        sums.drop("unclaimed_op_info", infos - self.infos.len());
        self.tasks.shrink_to(2 * self.trim_at);
        self.communications.shrink_to(2 * self.communications.len() + 4);
        self.infos.shrink_to(2 * self.infos.len() + 4);
    }

    fn trim(&mut self, all: &Tasks, limits: &Caches, sums: &mut Sums) {
        let Some((last_ns, _)) = self.tasks.last() else { return };
        let count = self.tasks.len();
        let recent = self.tasks.partition_point(|(ns, _)| *ns < last_ns - limits.compute_tail_ns);
        let old = recent.min(count.saturating_sub(limits.compute_tail));
        let old = old.max(count.saturating_sub(limits.max_unclaimed / 8));
        let unclaimed: Vec<_> = self.tasks[..old].iter().filter(|(_, id)| !all[*id].compute).copied().collect();
        if unclaimed.len() < old {
            self.trimmed_ns = self.tasks[old - 1].0;
        }
        let surplus = unclaimed.len().saturating_sub(limits.max_unclaimed);
        sums.drop("unclaimed_task", surplus);
        self.tasks.splice(..old, unclaimed.into_iter().skip(surplus));
        self.trim_at = self.tasks.len() + limits.compute_tail.max(self.tasks.len()) / 4;
    }
}
