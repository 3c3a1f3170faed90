//! What some frames of one job add to its tally. It is handed over once for many frames.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pyo3::prelude::*;

use super::summarising::queue_delay_ns;
use crate::decoding::KINDS;
use crate::join::records::Records;
use crate::join::results::Finished;
use crate::limits::Buckets;
use crate::names::{Name, PHASES};

/// Keys stay in the order in which they came, as the tally's own do.
type Table<K, V> = IndexMap<K, V, RandomState>;

#[derive(Default)]
pub struct Figures {
    count: i64,
    total_ns: i128,
    pub device_ns: i128,
    pub cache_lookups: i64,
    pub cache_hits: i64,
}

impl Figures {
    pub fn add_call(&mut self, count: i64, length_ns: i64) {
        self.count += count;
        self.total_ns += i128::from(length_ns);
    }
}

#[derive(Default)]
struct Histogram {
    counts: Vec<u64>,
    total: i128,
}

impl Histogram {
    fn add(&mut self, bounds: &[i64], value: i64) {
        self.counts.resize(bounds.len() + 1, 0);
        self.counts[bounds.partition_point(|bound| *bound < value)] += 1;
        self.total += i128::from(value);
    }

    /// The buckets that are not empty, and the total.
    fn sparse(&self) -> Sparse {
        (self.counts.iter().copied().enumerate().filter(|(_, count)| *count > 0).collect(), self.total)
    }
}

#[derive(Default)]
struct Collective {
    /// One of its size class.
    size: Option<i64>,
    count: u64,
    bytes: i128,
    tasks: Histogram,
    launch: Histogram,
    device: Histogram,
    queue: Histogram,
}

type Sparse = (Vec<(usize, u64)>, i128);
type Reasons = Vec<(&'static str, usize)>;
type OperatorRow<'a> = (&'a Name, i64, i128, i128, i64, i64);
type CollectiveRow<'a> = (&'a Name, Option<i64>, u64, i128, [Sparse; 4]);

#[pyclass(module = "launchtree_native")]
#[derive(Default)]
pub struct Sums {
    #[pyo3(get)]
    events: [u64; KINDS],
    #[pyo3(get)]
    pub trees: usize,
    dropped: Table<&'static str, usize>,
    uncompared: Table<&'static str, usize>,
    operators: [Table<Name, Figures>; PHASES.len()],
    collectives: Table<(Name, Option<usize>), Collective>,
}

#[pymethods]
impl Sums {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// What was dropped, and what cannot be compared.
    fn reasons(&self) -> (Reasons, Reasons) {
        (self.dropped.clone().into_iter().collect(), self.uncompared.clone().into_iter().collect())
    }

    fn operators(&self) -> Vec<(&'static str, Vec<OperatorRow<'_>>)> {
        fn row<'a>((name, f): (&'a Name, &Figures)) -> OperatorRow<'a> {
            (name, f.count, f.total_ns, f.device_ns, f.cache_lookups, f.cache_hits)
        }
        let used = PHASES.into_iter().zip(&self.operators).filter(|(_, names)| !names.is_empty());
        used.map(|(phase, names)| (phase, names.iter().map(row).collect())).collect()
    }

    fn collectives(&self) -> Vec<CollectiveRow<'_>> {
        let histograms = |c: &Collective| [&c.tasks, &c.launch, &c.device, &c.queue].map(Histogram::sparse);
        self.collectives.iter().map(|((op, _), c)| (op, c.size, c.count, c.bytes, histograms(c))).collect()
    }
}

impl Sums {
    pub fn count_events(&mut self, by_kind: [u64; KINDS]) {
        for (sum, count) in self.events.iter_mut().zip(by_kind) {
            *sum += count;
        }
    }

    pub fn drop(&mut self, reason: &'static str, count: usize) {
        if count > 0 {
            *self.dropped.entry(reason).or_default() += count;
        }
    }

    pub fn operator(&mut self, phase: usize, name: &Name) -> &mut Figures {
        entry(&mut self.operators[phase], name)
    }

    pub fn count_collectives(&mut self, runs: &[Finished], records: &Records, buckets: &Buckets, timed: bool) {
        let durations = &buckets.duration_bounds_ns;
        self.trees += runs.len();
        for finished in runs {
            let tree = &records.trees[finished.tree];
            let (info, launch) = (tree.described(), &tree.launch);
            let class = info.bytes.map(|size| buckets.size_bounds.partition_point(|bound| *bound < size));
            let collective = self.collectives.entry((info.op.clone(), class)).or_default();
            collective.size = info.bytes;
            collective.count += 1;
            collective.bytes += i128::from(info.bytes.unwrap_or(0));
            collective.tasks.add(&buckets.task_bounds, tree.tasks.len() as i64);
            if finished.run == 1 && !launch.synthetic {
                collective.launch.add(durations, launch.end_ns - launch.begin_ns);
            }
            if let Some(span) = finished.span {
                collective.device.add(durations, span.end_ns - span.begin_ns);
                if let Some(delay_ns) = queue_delay_ns(tree, span, &records.tasks) {
                    collective.queue.add(durations, delay_ns);
                }
            } else {
                self.drop("unfinished_tree", timed.into());
            }
            let reason = match finished.span {
                None if timed => "no_device_times",
                Some(_) if info.is_point_to_point() => "point_to_point",
                Some(_) if info.group.is_null() => "no_group",
                Some(_) if info.seq.is_none() => "no_number",
                _ => continue,
            };
            *self.uncompared.entry(reason).or_default() += 1;
        }
    }
}

/// It copies the key only if that is new.
fn entry<'a, K: Clone + Eq + Hash, V: Default>(table: &'a mut Table<K, V>, key: &K) -> &'a mut V {
    let place = table.get_index_of(key).unwrap_or_else(|| table.insert_full(key.clone(), V::default()).0);
    &mut table[place]
}
