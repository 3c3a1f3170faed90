//! One source's side of the comparison of ranks: its calls, and where its time went between them.

use std::collections::BTreeSet;

use foldhash::HashMap;
use pyo3::prelude::*;

use super::busy::Busy;
use super::calls::{Call, HostSide, Totals};
use super::step_count::{GET_NEXT, ITERATION_END, MODEL_BEGIN, STEP_BEGIN, StepCount};
use super::step_times::{StepTime, StepTimes, add_stretch};
use crate::events::{Span, StepTag};
use crate::join::records::{OpenTree, Records, Tasks};
use crate::join::results::Finished;
use crate::limits::Caches;
use crate::names::{Meaning, Name};
use crate::wide::Wide;

const MAX_AHEAD: usize = 1024;
const MAX_GRAPH_LAUNCHES: usize = 32;

#[derive(Default, FromPyObject)]
pub struct GroupTime {
    pub step: i64,
    pub busy_ns: Wide,
    pub busy_until_ns: i64,
}

/// What has not been taken for a summary yet.
#[derive(Default)]
pub struct News {
    pub calls: Vec<Call>,
    pub peers: Vec<i64>,
    pub step_times: Vec<StepTime>,
    /// These two are set as it is taken.
    pub step: Option<i64>,
    pub step_ns: i64,
}

#[derive(Default)]
pub struct Summariser {
    pub news: News,
    pub computed: Vec<Span>,
    pub groups: HashMap<Name, GroupTime>,
    pub peers: BTreeSet<i64>,
    pub busy: Busy,
    pub compute: Busy,
    pub communication_ns: Wide,
    pub input_ns: Wide,
    pub fetch_since_ns: Option<i64>,
    pub disturbances: i64,
    pub steps: i64,
    pub has_step_edges: bool,
    pub count: StepCount,
    pub times: Option<StepTimes>,
    pub is_live: bool,
    pub graph_launches: Vec<i64>,
}

impl Summariser {
    pub fn new() -> Self {
        Self { times: Some(StepTimes::default()), ..Self::default() }
    }

    pub fn add_graph_launch(&mut self, begin_ns: i64) {
        self.graph_launches.drain(..self.graph_launches.len().saturating_sub(MAX_GRAPH_LAUNCHES - 1));
        self.graph_launches.push(begin_ns);
    }

    pub fn add_tag(&mut self, tag: StepTag) {
        let (ends, completed) = (self.count.add(tag), self.count.completed.unwrap_or(0));
        if let Some(times) = &mut self.times {
            if times.mark.is_none() {
                times.begin(tag.time_ns, self.is_live);
            }
            if ends {
                times.add_end(tag.time_ns, completed, tag.iteration, &mut self.news.step_times);
            } else if times.begun_ns == 0 {
                times.begun_ns = tag.time_ns;
            }
        }
        if matches!(tag.tag, MODEL_BEGIN | ITERATION_END | STEP_BEGIN) {
            (self.steps, self.has_step_edges) = (self.steps + 1, true);
        } else if (GET_NEXT..STEP_BEGIN).contains(&tag.tag) {
            if tag.tag % 2 == 0 {
                self.fetch_since_ns = Some(tag.time_ns);
                self.steps += i64::from(!self.has_step_edges);
            } else if let Some(since_ns) = self.fetch_since_ns.take() {
                self.input_ns += (tag.time_ns - since_ns).max(0);
                if let Some(times) = &mut self.times {
                    add_stretch(&mut times.fetches, since_ns, tag.time_ns, completed);
                }
            }
        }
    }

    pub fn note_frame(&mut self, is_live: bool, is_paused: bool, follows_loss: bool, collections: &[(i64, i64)]) {
        if follows_loss {
            self.fetch_since_ns = None;
        }
        self.disturbances += i64::from(follows_loss || is_paused);
        self.is_live = is_live;
        if let Some(times) = &mut self.times {
            if follows_loss {
                times.note_loss();
            }
            times.pauses += i64::from(is_paused);
            for (begin_ns, end_ns) in collections {
                add_stretch(&mut times.collections, *begin_ns, *end_ns, 0);
            }
        }
    }

    pub fn note_launch(&mut self, tree: &mut OpenTree, limits: &Caches) {
        let Some(info) = &tree.info else { return };
        if info.is_point_to_point() {
            let peer = info.peer.unwrap_or(-1);
            if self.peers.len() < limits.max_groups && self.peers.insert(peer) {
                self.news.peers.push(peer);
                if let Some(times) = &mut self.times {
                    times.peers = self.peers.len();
                }
            }
        } else if !info.group.is_null() {
            let steps = self.steps;
            tree.starts_step |=
                self.with_group(&info.group, limits, |group| std::mem::replace(&mut group.step, steps)) != steps;
        }
    }

    pub fn note_overdue(&mut self, tree: &OpenTree) {
        self.news.calls.extend(Call::of(tree, 1, tree.starts_step && !tree.captured));
    }

    pub fn note_finished(&mut self, runs: &[Finished], records: &mut Records, limits: &Caches) {
        self.computed.sort_by_key(|span| span.end_ns);
        self.news.calls.reserve(if self.news.calls.is_empty() { runs.len().max(24) } else { runs.len() });
        let mut done = 0;
        for finished in runs {
            let tree = &mut records.trees[finished.tree];
            let starts_step = tree.starts_step && (finished.span.is_some() || !tree.captured);
            tree.starts_step &= !starts_step;
            let mut call = Call::of(tree, finished.run, starts_step);
            if let Some(span) = finished.span {
                let later = &self.computed[done..];
                let earlier = &later[..later.iter().take_while(|other| other.end_ns <= span.end_ns).count()];
                self.compute.add(earlier);
                self.busy.add(earlier.iter().chain([&span]));
                done += earlier.len();
                self.add_ran(tree, span, call.as_mut(), &records.tasks, limits);
            }
            self.news.calls.extend(call);
        }
        let until = self.computed.len().saturating_sub(MAX_AHEAD).max(done);
        self.busy.add(&self.computed[done..until]);
        self.compute.add(&self.computed[done..until]);
        self.computed.drain(..until);
    }

    /// `idle_since_ns` is given the first end tag that waits, and says up to when such steps are over.
    pub fn take(&mut self, idle_since_ns: impl FnOnce(i64) -> PyResult<i64>) -> PyResult<News> {
        let mut computed = std::mem::take(&mut self.computed);
        computed.sort_by_key(|span| span.end_ns);
        self.busy.add(&computed);
        self.compute.add(&computed);
        let mut news = std::mem::take(&mut self.news);
        if let Some(times) = &mut self.times {
            if let Some((first_ns, ..)) = times.ends.first() {
                times.cut_until(idle_since_ns(*first_ns)?, &mut news.step_times);
            }
        }
        (news.step, news.step_ns) = (self.count.completed, std::mem::take(&mut self.count.longest_ns));
        Ok(news)
    }

    fn add_ran(&mut self, tree: &OpenTree, span: Span, call: Option<&mut Call>, tasks: &Tasks, limits: &Caches) {
        let Span { begin_ns, end_ns } = span;
        let null = Name::NULL;
        let (added_ns, own_ns) = self.with_group(call.as_ref().map_or(&null, |call| &call.group), limits, |group| {
            let added_ns =
                end_ns - if begin_ns > group.busy_until_ns { begin_ns } else { end_ns.min(group.busy_until_ns) };
            group.busy_ns += added_ns;
            group.busy_until_ns = end_ns;
            (added_ns, group.busy_ns)
        });
        self.communication_ns += added_ns;
        let (exposed_ns, compute_ns) = (self.busy.total_ns - self.compute.total_ns, self.compute.total_ns);
        if let Some(times) = &mut self.times {
            let launched_ns = if tree.captured || tree.launch.synthetic { begin_ns } else { tree.launch.begin_ns };
            times.cut_until(launched_ns, &mut self.news.step_times);
            times.add_call(tree, span, exposed_ns, compute_ns, added_ns);
        }
        let Some(call) = call else { return };
        let fitting = i64::try_from(self.input_ns.0).ok().zip(i64::try_from(self.communication_ns.0 - own_ns.0).ok());
        let (input_ns, elsewhere_ns) = fitting.unwrap_or_default();
        let replay_delay_ns = || self.graph_launches.iter().rev().find(|ns| **ns <= begin_ns).map(|ns| begin_ns - ns);
        let delay_ns = if tree.captured { replay_delay_ns() } else { queue_delay_ns(tree, span, tasks) };
        (call.begin_ns, call.duration_ns) = (begin_ns, end_ns - begin_ns);
        call.awaited = tree.communications[0].span.name.meaning() == Meaning::Awaited;
        call.totals = Some(Totals { exposed_ns, elsewhere_ns, compute_ns, input_ns, disturbances: self.disturbances });
        call.host = Some(HostSide::of(tree, begin_ns, delay_ns));
        call.step =
            self.times.as_ref().filter(|times| times.mark.is_some()).map(|times| times.step).or(self.count.completed);
    }

    fn with_group<T>(&mut self, name: &Name, limits: &Caches, change: impl FnOnce(&mut GroupTime) -> T) -> T {
        if let Some(group) = self.groups.get_mut(name) {
            return change(group);
        }
        if self.groups.len() >= limits.max_groups {
            self.groups.clear();
            self.disturbances += 1;
        }
        change(self.groups.entry(name.clone()).or_default())
    }
}

pub fn queue_delay_ns(tree: &OpenTree, span: Span, tasks: &Tasks) -> Option<i64> {
    let is_invented = tree.launch.synthetic && tree.communications[0].span.synthetic;
    (!tree.captured && !is_invented).then(|| (span.begin_ns - tasks[tree.tasks[0]].task.time_ns).max(0))
}
