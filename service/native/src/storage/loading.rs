//! A join from the stored `Source`, which Python has decoded and migrated. Positions are checked here, once.

use std::collections::BTreeSet;

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::events::{Communication, Execution, Key, Launch, OpInfo, StepTag, Task};
use crate::join::pairing::Ambiguity;
use crate::join::records::{Claimed, OpenTree, Queued, Records, TaskIds};
use crate::join::rules::Join;
use crate::join::threads::ThreadCache;
use crate::measure::busy::Busy;
use crate::measure::step_count::StepCount;
use crate::measure::step_times::StepTimes;
use crate::measure::summarising::{GroupTime, Summariser};
use crate::names::Name;
use crate::wide::Wide;

/// A dict, in its order.
struct Entries<K, V>(Vec<(K, V)>);

impl<'py, K: FromPyObjectOwned<'py>, V: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for Entries<K, V> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        object.cast::<PyDict>()?.items().extract().map(Self)
    }
}

type StoredClaimed = (Communication, Vec<u32>, i64);
type Contest = (Vec<u32>, Vec<(Execution, i64)>, bool);

#[derive(FromPyObject)]
struct StoredTask {
    task: Task,
    stamp_ns: i64,
    execution: Option<Execution>,
    settled: bool,
    compute: bool,
    kernel: Name,
    operator: Name,
    tree: Option<u32>,
    replays: Option<Vec<Execution>>,
}

#[derive(FromPyObject)]
struct StoredTree {
    launch: Launch,
    number: i64,
    info: Option<OpInfo>,
    communications: Vec<StoredClaimed>,
    operator: Name,
    captured: bool,
    starts_step: bool,
    missing: i64,
    run: u64,
    gap_ns: i64,
}

#[derive(FromPyObject)]
struct StoredThread {
    tasks: Vec<u32>,
    communications: Vec<StoredClaimed>,
    infos: Vec<(OpInfo, i64)>,
    unnamed: Vec<u32>,
    trees: i64,
    trimmed_ns: i64,
    trim_at: u32,
}

#[derive(FromPyObject)]
struct StoredBusy {
    ends: Vec<i64>,
    totals: Vec<i64>,
    total_ns: i64,
}

#[derive(FromPyObject)]
struct StoredSummariser {
    groups: Entries<Name, GroupTime>,
    peers: BTreeSet<i64>,
    busy: StoredBusy,
    compute: StoredBusy,
    communication_ns: Wide,
    input_ns: Wide,
    fetch_since_ns: Option<i64>,
    disturbances: i64,
    steps: i64,
    has_step_edges: bool,
    completed_steps: Option<i64>,
    step_since_ns: i64,
    last_step_end: Option<StepTag>,
    times: Option<StepTimes>,
    is_live: bool,
    graph_launches: Vec<i64>,
}

#[derive(FromPyObject)]
pub struct StoredSource<'py> {
    age_ns: i64,
    clock_ns: Option<i64>,
    has_operators: bool,
    waiting_trees: i64,
    threads: Entries<i64, StoredThread>,
    queued: Vec<u32>,
    early: Vec<(Bound<'py, PyAny>, i64)>,
    contests: Entries<(i64, i64, i64, i64), Contest>,
    latest: Vec<(Task, i64)>,
    captured: Vec<u32>,
    unfinished: Entries<u32, i64>,
    unreported: Vec<u32>,
    held: Entries<u32, (PyBackedBytes, i64)>,
    summariser: StoredSummariser,
    tasks: Vec<StoredTask>,
    trees: Vec<StoredTree>,
}

/// How many tasks, or trees, there are.
#[derive(Clone, Copy)]
struct Count(usize);

impl Count {
    fn one(self, position: u32) -> PyResult<u32> {
        if (position as usize) < self.0 {
            Ok(position)
        } else {
            Err(PyIndexError::new_err("a position is out of range"))
        }
    }

    fn all(self, positions: Vec<u32>) -> PyResult<Vec<u32>> {
        positions.into_iter().map(|position| self.one(position)).collect()
    }

    fn claims<T: FromIterator<Claimed>>(self, stored: Vec<StoredClaimed>) -> PyResult<T> {
        let claimed = |(span, positions, stamp_ns): StoredClaimed| {
            self.one(*positions.first().ok_or(PyValueError::new_err("a communication has no task"))?)?;
            Ok(Claimed { span, tasks: TaskIds::from_vec(self.all(positions)?), stamp_ns })
        };
        stored.into_iter().map(claimed).collect()
    }
}

/// Into a new join, whose arenas so get the stored positions.
pub fn load(state: StoredSource, join: &mut Join) -> PyResult<()> {
    let (of_tasks, of_trees) = (Count(state.tasks.len()), Count(state.trees.len()));
    let Records { tasks, trees, has_captured, .. } = &mut join.records;
    for StoredTask { task, stamp_ns, execution, settled, compute, kernel, operator, tree, replays } in state.tasks {
        let (tree, replays) = (tree.map(|at| of_trees.one(at)).transpose()?, replays.map(|all| Box::new(all.into())));
        *has_captured |= !task.aging;
        tasks.add(Queued { task, stamp_ns, execution, settled, compute, kernel, operator, tree, replays });
    }
    for t in state.trees {
        if t.communications.is_empty() {
            return Err(PyValueError::new_err("a tree has no communication"));
        }
        let StoredTree { operator, captured, missing, run, gap_ns, .. } = t;
        let starts_step = t.starts_step && missing != 0 && !captured;
        let new = OpenTree::new(t.launch, t.number, t.info, of_tasks.claims(t.communications)?);
        trees.add(OpenTree { operator, captured, missing, run, gap_ns, starts_step, ..new });
    }
    for (number, thread) in state.threads.0 {
        let cache = ThreadCache {
            tasks: of_tasks.all(thread.tasks)?.into_iter().map(|id| (tasks[id].task.time_ns, id)).collect(),
            communications: of_tasks.claims(thread.communications)?,
            infos: thread.infos.into(),
            unnamed: of_trees.all(thread.unnamed)?,
            trees: thread.trees,
            trimmed_ns: thread.trimmed_ns,
            trim_at: thread.trim_at as usize,
        };
        join.threads.insert(number, cache);
    }
    let pairing = &mut join.pairing;
    pairing.queued = of_tasks.all(state.queued)?.into_iter().map(|id| (tasks[id].task.key(), id)).collect();
    join.captured = of_tasks.all(state.captured)?.into_iter().map(|id| (tasks[id].task.key(), id)).collect();
    for (execution, stamp_ns) in state.early {
        pairing.early.add(execution.extract()?, (execution.extract()?, stamp_ns));
    }
    for ((device, stream, batch, task), (positions, executions, overtaken)) in state.contests.0 {
        let ambiguity = Ambiguity { tasks: of_tasks.all(positions)?, executions, overtaken };
        pairing.ambiguous_records += ambiguity.size();
        pairing.ambiguous.add(Key { device, stream, batch, task }, ambiguity);
    }
    for (task, end_ns) in state.latest {
        let (stream, execution) = (task.stream, Some(Execution { begin_ns: end_ns, end_ns, run: None }));
        pairing.latest.insert(stream, tasks.add(Queued { execution, ..Queued::new(task, 0) }));
    }
    for (at, since_ns) in state.unfinished.0 {
        join.unfinished.add(of_trees.one(at)?, since_ns);
    }
    join.unreported = of_trees.all(state.unreported)?;
    for id in &join.unreported {
        trees[*id].unreported = true;
    }
    for (at, (json, since_ns)) in state.held.0.into_iter().filter(|_| join.publishes) {
        let unnamed = json.strip_suffix(b"null}").ok_or(PyValueError::new_err("a held tree has an operator"))?;
        join.held.add(of_trees.one(at)?, (unnamed.to_vec(), since_ns));
    }
    (join.age_ns, join.clock_ns, join.waiting_trees) = (state.age_ns, state.clock_ns, state.waiting_trees);
    (join.has_operators, join.summariser) = (state.has_operators, load_summariser(state.summariser));
    Ok(())
}

fn load_summariser(saved: StoredSummariser) -> Summariser {
    let busy = |b: StoredBusy| Busy { marks: b.ends.into_iter().zip(b.totals).collect(), total_ns: b.total_ns };
    let (completed, since_ns, last_end) = (saved.completed_steps, saved.step_since_ns, saved.last_step_end);
    Summariser {
        groups: saved.groups.0.into_iter().collect(),
        peers: saved.peers,
        busy: busy(saved.busy),
        compute: busy(saved.compute),
        communication_ns: saved.communication_ns,
        input_ns: saved.input_ns,
        fetch_since_ns: saved.fetch_since_ns,
        disturbances: saved.disturbances,
        steps: saved.steps,
        has_step_edges: saved.has_step_edges,
        count: StepCount { completed, since_ns, last_end, longest_ns: 0 },
        times: saved.times,
        is_live: saved.is_live,
        graph_launches: saved.graph_launches,
        ..Summariser::default()
    }
}
