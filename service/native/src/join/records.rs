//! What the join holds between an event and its tree.
//!
//! Tasks and trees refer to each other, so they live in two arenas and are known by their places.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use crate::events::{Communication, Execution, Launch, OpInfo, Task, UNDESCRIBED};
use crate::names::Name;

pub type TaskId = u32;
pub type TreeId = u32;
pub type TaskIds = SmallVec<[TaskId; 4]>;
pub type Claims = SmallVec<[Claimed; 1]>;

pub struct Queued {
    pub task: Task,
    pub stamp_ns: i64,
    pub execution: Option<Execution>,
    pub settled: bool,
    pub compute: bool,
    pub kernel: Name,
    pub operator: Name,
    pub tree: Option<TreeId>,
    #[expect(clippy::box_collection, reason = "few tasks are captured, and all would pay for the room")]
    pub replays: Option<Box<VecDeque<Execution>>>,
}

impl Queued {
    pub fn new(task: Task, stamp_ns: i64) -> Self {
        let (kernel, operator) = (Name::NULL, Name::NULL);
        Self {
            task,
            stamp_ns,
            execution: None,
            settled: false,
            compute: false,
            kernel,
            operator,
            tree: None,
            replays: None,
        }
    }

    /// Of a captured task's executions that belong to no finished replay yet.
    pub fn replay(&self, at: usize) -> Option<&Execution> {
        self.replays.as_ref()?.get(at)
    }
}

/// It has at least one task.
#[derive(Clone)]
pub struct Claimed {
    pub span: Communication,
    pub tasks: TaskIds,
    pub stamp_ns: i64,
}

/// It has at least one communication.
pub struct OpenTree {
    pub launch: Launch,
    pub number: i64,
    pub info: Option<OpInfo>,
    pub communications: Claims,
    pub tasks: TaskIds,
    pub operator: Name,
    pub captured: bool,
    pub missing: i64,
    pub run: u64,
    pub gap_ns: i64,
    /// It waits, and has not been called overdue.
    pub unreported: bool,
    /// It is unfinished, and its group's first launch in a step.
    pub starts_step: bool,
}

impl OpenTree {
    pub fn new(launch: Launch, number: i64, info: Option<OpInfo>, communications: Claims) -> Self {
        let tasks = communications.iter().flat_map(|claimed| claimed.tasks.iter().copied()).collect();
        let (operator, captured, unreported, starts_step) = (Name::NULL, false, false, false);
        let (missing, run, gap_ns) = (0, 0, 0);
        Self {
            launch,
            number,
            info,
            communications,
            tasks,
            operator,
            captured,
            missing,
            run,
            gap_ns,
            unreported,
            starts_step,
        }
    }

    pub fn described(&self) -> &OpInfo {
        self.info.as_ref().unwrap_or(&UNDESCRIBED)
    }
}

/// It grows by chunks of one size. A job's ranks grow in step, so what one `Vec` each gave up would fit nobody.
pub struct Arena<T, const CHUNK: usize> {
    chunks: Vec<Vec<T>>,
    room: usize,
    free: Vec<u32>,
}

impl<T, const CHUNK: usize> Default for Arena<T, CHUNK> {
    fn default() -> Self {
        Self { chunks: Vec::new(), room: 0, free: Vec::new() }
    }
}

impl<T, const CHUNK: usize> Arena<T, CHUNK> {
    pub fn add(&mut self, record: T) -> u32 {
        if let Some(id) = self.free.pop() {
            self[id] = record;
            return id;
        }
        if self.room % CHUNK == 0 {
            self.chunks.push(Vec::with_capacity(CHUNK));
        }
        self.chunks[self.room / CHUNK].push(record);
        self.room += 1;
        self.room as u32 - 1
    }

    pub fn room(&self) -> usize {
        self.room
    }

    pub fn used(&self) -> usize {
        self.room - self.free.len()
    }

    /// Free ones too.
    pub fn all(&mut self) -> impl Iterator<Item = &mut T> {
        self.chunks.iter_mut().flatten()
    }

    pub fn keep(&mut self, kept: &[bool]) {
        self.free.clear();
        self.free.extend((0..self.room as u32).rev().filter(|id| !kept[*id as usize]));
    }

    /// Returns the new place for each old one.
    pub fn compact(&mut self, kept: &[bool]) -> Vec<u32> {
        let old = std::mem::take(self).chunks.into_iter().flatten().zip(kept);
        old.map(|(record, stays)| if *stays { self.add(record) } else { self.room as u32 }).collect()
    }
}

impl<T, const CHUNK: usize> Index<u32> for Arena<T, CHUNK> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.chunks[id as usize / CHUNK][id as usize % CHUNK]
    }
}

impl<T, const CHUNK: usize> IndexMut<u32> for Arena<T, CHUNK> {
    fn index_mut(&mut self, id: u32) -> &mut T {
        &mut self.chunks[id as usize / CHUNK][id as usize % CHUNK]
    }
}

pub type Tasks = Arena<Queued, 32>;
pub type Trees = Arena<OpenTree, 8>;

#[derive(Default)]
pub struct Records {
    pub tasks: Tasks,
    pub trees: Trees,
    /// How many were in use after the last sweep.
    pub kept: usize,
    /// Whether any task may be captured. It is never cleared.
    pub has_captured: bool,
}

impl Records {
    pub fn used(&self) -> usize {
        self.tasks.used() + self.trees.used()
    }
}
