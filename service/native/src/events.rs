//! The events of `wire/_events.py`, with the fields that stage 1 uses. Their numbers are at least 0.

use pyo3::prelude::*;

use crate::names::Name;

#[derive(Clone, Copy, PartialEq, Eq, Hash, FromPyObject)]
pub struct Key {
    pub device: i64,
    pub stream: i64,
    pub batch: i64,
    pub task: i64,
}

#[derive(Clone, PartialEq, FromPyObject)]
pub struct Task {
    pub thread: i64,
    pub time_ns: i64,
    pub device: i64,
    pub stream: i64,
    pub task: i64,
    pub name: Name,
    pub aging: bool,
    pub batch: i64,
    pub master: bool,
}

impl Task {
    pub fn key(&self) -> Key {
        Key { device: self.device, stream: self.stream, batch: self.batch, task: self.task }
    }
}

#[derive(Clone, FromPyObject)]
pub struct Communication {
    pub thread: i64,
    pub begin_ns: i64,
    pub end_ns: i64,
    pub name: Name,
    pub synthetic: bool,
}

#[derive(FromPyObject)]
pub struct Launch {
    pub thread: i64,
    pub begin_ns: i64,
    pub end_ns: i64,
    pub name: Name,
    pub correlation: Option<i64>,
    pub synthetic: bool,
}

/// Without its key, which is its task's.
#[derive(Clone, Copy, FromPyObject)]
pub struct Execution {
    pub begin_ns: i64,
    pub end_ns: i64,
    pub run: Option<i64>,
}

impl Execution {
    pub fn span(&self) -> Span {
        Span { begin_ns: self.begin_ns, end_ns: self.end_ns }
    }

    /// 0 if it does not say.
    pub fn replay(&self) -> u64 {
        self.run.unwrap_or(0) as u64
    }
}

#[derive(Clone, Copy)]
pub struct Span {
    pub begin_ns: i64,
    pub end_ns: i64,
}

#[derive(Clone, FromPyObject)]
pub struct OpInfo {
    pub thread: i64,
    pub time_ns: i64,
    pub op: Name,
    pub group: Name,
    pub group_size: Option<i64>,
    pub seq: Option<i64>,
    pub bytes: Option<i64>,
    pub dtype: Name,
    pub uneven: bool,
    pub peer: Option<i64>,
    pub algorithm: Name,
    pub guessed: bool,
}

pub static UNDESCRIBED: OpInfo = OpInfo {
    thread: 0,
    time_ns: 0,
    op: Name::NULL,
    group: Name::NULL,
    group_size: None,
    seq: None,
    bytes: None,
    dtype: Name::NULL,
    uneven: false,
    peer: None,
    algorithm: Name::NULL,
    guessed: false,
};

impl OpInfo {
    pub fn is_point_to_point(&self) -> bool {
        self.peer.is_some() || self.op.meaning().is_point_to_point()
    }
}

#[derive(Clone, Copy, PartialEq, FromPyObject)]
pub struct StepTag {
    pub model: i64,
    pub iteration: i64,
    pub tag: i64,
    pub stream: i64,
    pub time_ns: i64,
}

pub struct Operator<'a> {
    pub begin_ns: i64,
    pub end_ns: i64,
    pub name: &'a Name,
    pub phase: &'a Name,
    pub cache_hit: Option<bool>,
}
