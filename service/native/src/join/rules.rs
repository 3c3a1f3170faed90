//! The tree rules for one source: a method for each kind of event.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::pairing::Pairing;
use super::records::{OpenTree, Queued, Records, TaskId, TreeId};
use super::results::{Batch, Held};
use super::threads::ThreadCache;
use super::trees::Header;
use crate::decoding::{Event, Events};
use crate::events::{Communication, Execution, Key, Launch, OpInfo, Operator, Task};
use crate::limits::{Buckets, Caches, Limits, SECOND_NS};
use crate::measure::summarising::Summariser;
use crate::measure::sums::Sums;
use crate::names::{EXECUTE, LAUNCH, Meaning};
use crate::ordered::Ordered;

const THREAD_SWEEP_NS: i64 = 30 * SECOND_NS;
const EXECUTIONS: usize = 3;
const MAX_UNNAMED: usize = 32;

/// What lasts from one frame to the next.
pub struct Join {
    pub header: Header,
    pub publishes: bool,
    pub timed: bool,
    pub has_operators: bool,
    pub records: Records,
    pub threads: IndexMap<i64, ThreadCache, RandomState>,
    pub pairing: Pairing,
    pub captured: Ordered<Key, TaskId>,
    pub unfinished: Ordered<TreeId, i64>,
    pub held: Ordered<TreeId, Held>,
    /// Within a frame, it also has trees whose flag has been cleared.
    pub unreported: Vec<TreeId>,
    pub first_number: i64,
    pub waiting_trees: i64,
    pub age_ns: i64,
    pub clock_ns: Option<i64>,
    pub summariser: Summariser,
}

impl Join {
    pub fn new(header: Header, publishes: bool, timed: bool) -> Self {
        Self {
            header,
            publishes,
            timed,
            has_operators: false,
            records: Records::default(),
            threads: IndexMap::default(),
            pairing: Pairing::default(),
            captured: Ordered::default(),
            unfinished: Ordered::default(),
            held: Ordered::default(),
            unreported: Vec::new(),
            first_number: 0,
            waiting_trees: 0,
            age_ns: 0,
            clock_ns: None,
            summariser: Summariser::new(),
        }
    }

    fn advance(&mut self, clock_ns: i64, limits: &Caches) {
        let step_ns = self.clock_ns.map_or(0, |before_ns| clock_ns - before_ns);
        if step_ns >= 0 || step_ns < -limits.max_clock_step_ns {
            self.clock_ns = Some(clock_ns);
            self.age_ns += step_ns.max(0).min(limits.max_clock_step_ns);
        }
    }
}

/// A join at work on one frame.
pub struct Rules<'a> {
    pub(super) join: &'a mut Join,
    pub(super) sums: &'a mut Sums,
    pub(super) limits: &'a Caches,
    pub(super) buckets: &'a Buckets,
    pub(super) beside_live: bool,
    pub(super) batch: Batch,
    /// The JSON of the trees that have come out, each followed by a comma.
    pub(super) trees: Vec<u8>,
    /// The last event's thread, and its place.
    thread: Option<(i64, usize)>,
}

impl<'a> Rules<'a> {
    pub fn new(join: &'a mut Join, sums: &'a mut Sums, limits: &'a Limits, beside_live: bool) -> Self {
        let (batch, trees) = (Batch::new(), Vec::with_capacity(1 << 15));
        Self { join, sums, limits: &limits.caches, buckets: &limits.buckets, beside_live, batch, trees, thread: None }
    }

    pub fn consume(mut self, Events { events, infos, texts, by_kind }: Events, sent_ns: Option<i64>) -> Vec<u8> {
        let before_ns = self.join.age_ns;
        let queued_ns = |event: &Event| if let Event::Task(task, _) = event { Some(task.time_ns) } else { None };
        if let Some(clock_ns) = sent_ns.or_else(|| events.iter().rev().find_map(queued_ns)) {
            self.join.advance(clock_ns, self.limits);
        }
        self.sums.count_events(by_kind);
        self.join.summariser.computed.reserve(by_kind[EXECUTIONS] as usize);
        let mut infos = infos.into_iter();
        let named = |text| texts.get(text).clone();
        for event in events {
            match event {
                Event::Task(task, text) => self.add_task(Task { name: named(text), ..task }),
                Event::Execution(key, execution) => self.add_execution(key, execution),
                Event::Launch(launch, text) => self.add_launch(Launch { name: named(text), ..launch }),
                Event::Operator { thread, begin_ns, end_ns, name, phase, cache_hit } => {
                    let (name, phase, thread) = (texts.get(name), texts.get(phase), self.thread(thread));
                    self.add_operator(Operator { begin_ns, end_ns, name, phase, cache_hit }, thread);
                }
                Event::Communication(span, text) => {
                    let (thread, span) = (self.thread(span.thread), Communication { name: named(text), ..span });
                    let (now_ns, tasks) = (self.join.age_ns, &self.join.records.tasks);
                    self.join.threads[thread].add_communication(span, now_ns, tasks, self.limits, self.sums);
                }
                Event::OpInfo => {
                    let Some((info, texts)) = infos.next() else { continue };
                    let [op, group, dtype, algorithm] = texts.map(named);
                    let (thread, info) = (self.thread(info.thread), OpInfo { op, group, dtype, algorithm, ..info });
                    self.join.threads[thread].add_info(info, self.join.age_ns, self.limits, self.sums);
                }
                Event::StepTag(tag) => {
                    self.end_batch_with_trees();
                    self.join.summariser.add_tag(tag);
                }
            }
        }
        self.end_batch();
        let age_ns = self.join.age_ns;
        let is_thorough = age_ns / THREAD_SWEEP_NS > before_ns / THREAD_SWEEP_NS;
        if age_ns / SECOND_NS > before_ns / SECOND_NS || self.join.pairing.is_overfull(self.limits) {
            self.expire(is_thorough);
        }
        self.join.sweep(is_thorough);
        self.trees
    }

    pub fn close(mut self) -> Vec<u8> {
        self.join.age_ns += self.limits.max_graph_idle_ns + 1;
        self.expire(true);
        self.release(self.join.held.keys_where(|_| true));
        self.trees
    }

    #[inline(always)]
    fn thread(&mut self, thread: i64) -> usize {
        match self.thread {
            Some((last, place)) if last == thread => place,
            _ => self.other_thread(thread),
        }
    }

    fn other_thread(&mut self, thread: i64) -> usize {
        let place = self.join.threads.get_index_of(&thread).unwrap_or_else(|| {
            if self.join.threads.len() >= self.limits.max_threads {
                self.evict_threads();
            }
            self.join.threads.insert_full(thread, ThreadCache::new(self.join.first_number, self.limits)).0
        });
        self.thread = Some((thread, place));
        place
    }

    fn add_task(&mut self, task: Task) {
        let (thread, key, time_ns) = (self.thread(task.thread), task.key(), task.time_ns);
        let id;
        if task.aging {
            id = self.join.records.tasks.add(Queued::new(task, self.join.age_ns));
            self.join.pairing.add_task(key, id, &mut self.join.records.tasks);
            self.take_settled();
        } else {
            id = self.describe(task);
            self.join.threads[thread].withdraw(id, time_ns);
        }
        self.join.threads[thread].add_task(id, &self.join.records.tasks, self.limits, self.sums);
    }

    fn add_execution(&mut self, key: Key, execution: Execution) {
        if execution.end_ns < execution.begin_ns {
            return self.sums.drop("end_before_begin", 1);
        }
        if let Some(id) = self.join.captured.get(&key).copied().filter(|_| !self.join.pairing.awaits(&key)) {
            if self.join.records.tasks[id].compute {
                self.count_compute(id, execution);
            }
            self.add_replayed(id, execution);
        } else {
            self.join.pairing.add_execution(key, execution, self.join.age_ns, &mut self.join.records.tasks);
            self.take_settled();
        }
    }

    fn add_launch(&mut self, launch: Launch) {
        let thread = self.thread(launch.thread);
        if launch.end_ns < launch.begin_ns {
            return self.sums.drop("end_before_begin", 1);
        }
        if !launch.synthetic {
            self.sums.operator(LAUNCH, &launch.name).add_call(1, launch.end_ns - launch.begin_ns);
        }
        let cache = &mut self.join.threads[thread];
        let inside = cache.claim(&launch);
        if inside.is_empty() {
            return self.add_compute(&launch, thread);
        }
        let (tree, tasks) = (cache.tree_of(launch, inside, self.sums), &self.join.records.tasks);
        match tree.tasks.iter().find_map(|id| tasks[*id].tree).filter(|_| !self.join.captured.is_empty()) {
            Some(known) => {
                self.end_batch();
                self.amend(known, tree);
            }
            None => self.open(tree, thread),
        }
    }

    fn add_compute(&mut self, launch: &Launch, thread: usize) {
        if launch.name.meaning() == Meaning::GraphLaunch {
            self.end_batch_with_trees();
            self.join.summariser.add_graph_launch(launch.begin_ns);
        }
        for at in self.join.threads[thread].tasks_inside(launch.begin_ns, launch.end_ns) {
            let id = self.join.threads[thread].tasks[at].1;
            let queued = &mut self.join.records.tasks[id];
            if !queued.compute {
                (queued.compute, queued.kernel) = (true, launch.name.clone());
                if let Some(execution) = queued.execution {
                    self.count_compute(id, execution);
                }
            }
        }
    }

    fn count_compute(&mut self, id: TaskId, execution: Execution) {
        let (queued, device_ns) = (&self.join.records.tasks[id], i128::from(execution.end_ns - execution.begin_ns));
        self.join.summariser.computed.push(execution.span());
        self.sums.operator(LAUNCH, &queued.kernel).device_ns += device_ns;
        if !queued.operator.is_null() {
            self.sums.operator(EXECUTE, &queued.operator).device_ns += device_ns;
        }
    }

    fn open(&mut self, tree: OpenTree, thread: usize) {
        let join = &mut *self.join;
        let id = join.records.trees.add(tree);
        let (tree, cache) = (&mut join.records.trees[id], &mut join.threads[thread]);
        for task in &tree.tasks {
            let queued = &mut join.records.tasks[*task];
            queued.compute = false;
            if !queued.task.aging {
                (tree.captured, queued.tree) = (true, Some(id));
            } else if !queued.settled {
                (tree.missing, queued.tree) = (tree.missing + 1, Some(id));
            }
        }
        cache.trees += 1;
        let staying = if join.has_operators { MAX_UNNAMED - 1 } else { 0 };
        cache.unnamed.drain(..cache.unnamed.len().saturating_sub(staying));
        cache.unnamed.push(id);
        if !tree.captured {
            self.batch.launched.push(id);
        }
        if tree.missing == 0 {
            return self.complete(id);
        }
        join.waiting_trees += 1;
        tree.unreported = true;
        join.unreported.push(id);
    }

    #[inline(always)]
    fn take_settled(&mut self) {
        for at in 0..self.join.pairing.settled.len() {
            self.settle(self.join.pairing.settled[at]);
        }
        self.join.pairing.settled.clear();
    }

    fn settle(&mut self, id: TaskId) {
        let queued = &mut self.join.records.tasks[id];
        let waiter = queued.tree.take();
        match queued.execution {
            None => self.sums.drop("task_without_execution", self.join.timed.into()),
            Some(execution) if queued.compute => self.count_compute(id, execution),
            Some(_) => {}
        }
        let Some(waiter) = waiter else { return };
        let tree = &mut self.join.records.trees[waiter];
        tree.missing -= 1;
        if tree.missing == 0 {
            self.join.waiting_trees -= 1;
            tree.unreported = false;
            self.complete(waiter);
        }
    }

    fn complete(&mut self, id: TreeId) {
        if self.join.records.trees[id].captured {
            self.advance(id, self.join.age_ns, true);
        } else {
            self.finish(id, 1, |_, queued| queued.execution);
        }
    }

    fn evict_threads(&mut self) {
        let join = &mut *self.join;
        let mut places: Vec<usize> = (0..join.threads.len()).collect();
        places.sort_by_cached_key(|place| {
            let cache = &join.threads[*place];
            (cache.trees, cache.tasks.last().map_or(0, |(_, id)| join.records.tasks[*id].stamp_ns))
        });
        let mut stays = vec![true; places.len()];
        for place in places.into_iter().take(self.limits.max_threads / 4) {
            let cache = &mut join.threads[place];
            cache.expire(join.age_ns + 1, &join.records, self.sums);
            join.first_number = join.first_number.max(cache.trees);
            self.sums.drop("thread_evicted", 1);
            stays[place] = false;
        }
        let mut stays = stays.into_iter();
        join.threads.retain(|_, _| stays.next() == Some(true));
    }

    fn expire(&mut self, threads: bool) {
        let (age_ns, overdue_ns) = (self.join.age_ns, self.join.age_ns - SECOND_NS);
        self.join.pairing.expire(age_ns, &mut self.join.records.tasks, self.limits, self.sums);
        self.take_settled();
        self.join.pairing.settled.shrink_to(16);
        self.expire_replays();
        self.end_batch();
        for id in &self.join.unreported {
            let tree = &mut self.join.records.trees[*id];
            if tree.unreported && tree.communications[0].stamp_ns <= overdue_ns {
                tree.unreported = false;
                self.batch.overdue.push(*id);
            }
        }
        self.release(self.join.held.keys_where(|(_, since_ns)| *since_ns <= overdue_ns));
        if threads {
            for cache in self.join.threads.values_mut() {
                cache.expire(age_ns - self.limits.max_age_ns, &self.join.records, self.sums);
            }
            self.retire_idle();
        }
        self.end_batch();
    }
}
