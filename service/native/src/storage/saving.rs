//! The fields of the stored `Source` that a join has, each in MessagePack. Tuples become arrays.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use rmp_serde::encode::Error;
use serde::{Serialize, Serializer};

use crate::events::{Communication, Execution, Key, Launch, OpInfo, StepTag, Task};
use crate::join::records::{Claimed, OpenTree, Queued, Records, TaskId, TreeId};
use crate::join::rules::Join;
use crate::measure::busy::Busy;
use crate::measure::summarising::Summariser;
use crate::wide::Wide;

const NO_SHELVES: &[bool] = &[];

/// The entries of a map that stands for a struct, each value encoded.
pub type Fields = Vec<(&'static str, Vec<u8>)>;

macro_rules! fields {
    ($($name:ident: $value:expr),* $(,)?) => { vec![$((stringify!($name), rmp_serde::to_vec(&$value)?)),*] };
}

macro_rules! rows {
    ($($kind:ty: |$event:ident| $row:expr;)*) => {$(
        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $event = self;
                $row.serialize(serializer)
            }
        }
    )*};
}

struct Ran(Key, Execution);
struct Bytes(Vec<u8>);

rows! {
    Task: |e| (1, e.thread, e.time_ns, e.device, e.stream, e.task, &e.name, e.aging, e.batch, e.master);
    Communication: |e| (2, e.thread, e.begin_ns, e.end_ns, &e.name, e.synthetic);
    Launch: |e| (3, e.thread, e.begin_ns, e.end_ns, &e.name, e.correlation, e.synthetic);
    Ran: |e| (4, e.0.device, e.0.stream, e.0.task, e.1.begin_ns, e.1.end_ns, e.0.batch, e.1.run);
    OpInfo: |e| (
        5, e.thread, e.time_ns, &e.op, &e.group, e.group_size, e.seq, e.bytes, &e.dtype, e.uneven, e.peer,
        &e.algorithm, e.guessed,
    );
    StepTag: |e| (6, e.model, e.iteration, e.tag, e.stream, e.time_ns);
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// A map, in this order.
struct Entries<K, V>(Vec<(K, V)>);

impl<K: Serialize, V: Serialize> Serialize for Entries<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<K, V> FromIterator<(K, V)> for Entries<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

/// Gives each task and tree its position when it is first met.
struct Tables<'a> {
    records: &'a Records,
    tasks: IndexSet<TaskId, RandomState>,
    trees: IndexSet<TreeId, RandomState>,
}

type StoredClaims<'a> = Vec<(&'a Communication, Vec<usize>, i64)>;

impl<'a> Tables<'a> {
    fn tasks<'i>(&mut self, ids: impl IntoIterator<Item = &'i TaskId>) -> Vec<usize> {
        ids.into_iter().map(|id| self.tasks.insert_full(*id).0).collect()
    }

    fn tree(&mut self, id: TreeId) -> usize {
        let (place, is_new) = self.trees.insert_full(id);
        if is_new {
            self.tasks.extend(&self.records.trees[id].tasks);
        }
        place
    }

    fn claims(&mut self, all: impl IntoIterator<Item = &'a Claimed>) -> StoredClaims<'a> {
        all.into_iter().map(|claimed| (&claimed.span, self.tasks(&claimed.tasks), claimed.stamp_ns)).collect()
    }

    /// Last but one. It adds the trees that only a task knows of.
    fn all_tasks(&mut self) -> Vec<impl Serialize + use<'a>> {
        let mut rows = Vec::with_capacity(self.tasks.len());
        while let Some(id) = self.tasks.get_index(rows.len()) {
            let q: &'a Queued = &self.records.tasks[*id];
            let ran = |execution: &Execution| Ran(q.task.key(), *execution);
            let replays = q.replays.as_ref().map(|replays| replays.iter().map(ran).collect::<Vec<_>>());
            let (execution, kernel) = (q.execution.as_ref().map(ran), q.kernel.text().unwrap_or(""));
            let tree = q.tree.map(|id| self.tree(id));
            rows.push((&q.task, q.stamp_ns, execution, q.settled, q.compute, kernel, &q.operator, tree, replays));
        }
        rows
    }

    fn all_trees(&mut self) -> Vec<impl Serialize + use<'a>> {
        let ids = self.trees.clone();
        let row = |id: TreeId| {
            let t: &'a OpenTree = &self.records.trees[id];
            let claims = self.claims(&t.communications);
            (&t.launch, t.number, &t.info, claims, &t.operator, t.captured, t.starts_step, t.missing, t.run, t.gap_ns)
        };
        ids.into_iter().map(row).collect()
    }
}

pub fn save_join(join: &Join) -> Result<Fields, Error> {
    let mut tables = Tables { records: &join.records, tasks: IndexSet::default(), trees: IndexSet::default() };
    tables.tasks.reserve(256);
    let mut threads = Entries(Vec::new());
    for (number, c) in &join.threads {
        let unnamed: Vec<_> = c.unnamed.iter().map(|id| tables.tree(*id)).collect();
        let (tasks, claims) = (tables.tasks(c.tasks.iter().map(|(_, id)| id)), tables.claims(&c.communications));
        threads.0.push((number, (tasks, claims, &c.infos, unnamed, c.trees, c.trimmed_ns, c.trim_at, NO_SHELVES)));
    }
    let (pairing, tasks) = (&join.pairing, &join.records.tasks);
    let stamped = |key: Key, (execution, stamp_ns): &(Execution, i64)| (Ran(key, *execution), *stamp_ns);
    let latest = pairing.latest.values().map(|id| &tasks[*id]);
    Ok(fields! {
        age_ns: join.age_ns,
        clock_ns: join.clock_ns,
        has_operators: join.has_operators,
        waiting_trees: join.waiting_trees,
        threads: threads,
        queued: tables.tasks(pairing.queued.items().into_iter().map(|(_, id)| id)),
        early: Vec::from_iter(pairing.early.items().into_iter().map(|(key, entry)| stamped(key, entry))),
        contests: Entries::from_iter(pairing.ambiguous.items().into_iter().map(|(key, a)| {
            let executions: Vec<_> = a.executions.iter().map(|entry| stamped(key, entry)).collect();
            ((key.device, key.stream, key.batch, key.task), (tables.tasks(&a.tasks), executions, a.overtaken))
        })),
        latest: Vec::from_iter(latest.filter_map(|queued| Some((&queued.task, queued.execution?.end_ns)))),
        captured: tables.tasks(join.captured.items().into_iter().map(|(_, id)| id)),
        unfinished: Entries::from_iter(join.unfinished.items().into_iter().map(|(id, ns)| (tables.tree(id), ns))),
        unreported: Vec::from_iter(join.unreported.iter().map(|id| tables.tree(*id))),
        held: Entries::from_iter(join.held.items().into_iter().map(|(id, (json, since_ns))| {
            (tables.tree(id), (Bytes([json, &b"null}"[..]].concat()), since_ns))
        })),
        tasks: tables.all_tasks(),
        trees: tables.all_trees(),
    })
}

pub fn save_summariser(live: &Summariser) -> Result<Fields, Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Part {
        Marks(Vec<i64>),
        Total(i64),
    }
    let busy = |busy: &Busy| {
        let (ends, totals) = busy.marks.iter().copied().unzip();
        Entries(vec![
            ("ends", Part::Marks(ends)),
            ("totals", Part::Marks(totals)),
            ("total_ns", Part::Total(busy.total_ns)),
        ])
    };
    let groups = live.groups.iter().map(|(name, group)| {
        let (step, until_ns) = (Wide(group.step.into()), Wide(group.busy_until_ns.into()));
        (name, Entries(vec![("step", step), ("busy_ns", group.busy_ns), ("busy_until_ns", until_ns)]))
    });
    Ok(fields! {
        groups: HashMap::from_iter(groups),
        peers: live.peers,
        busy: busy(&live.busy),
        compute: busy(&live.compute),
        communication_ns: live.communication_ns,
        input_ns: live.input_ns,
        fetch_since_ns: live.fetch_since_ns,
        disturbances: live.disturbances,
        steps: live.steps,
        has_step_edges: live.has_step_edges,
        completed_steps: live.count.completed,
        step_since_ns: live.count.since_ns,
        last_step_end: live.count.last_end,
        times: live.times,
        is_live: live.is_live,
        graph_launches: live.graph_launches,
    })
}
