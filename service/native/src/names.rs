//! One copy of each text. Every rank says the same few again and again, so what they mean is worked out once.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use foldhash::HashSet;
use foldhash::fast::RandomState;
use pyo3::prelude::*;
use pyo3::types::PyString;
use serde::{Serialize, Serializer};

const MAX_KNOWN: usize = 8192;
pub const PHASES: [&str; 6] = ["plan", "execute", "l0", "infer_shape", "tiling", "launch"];
pub const EXECUTE: usize = 1;
pub const LAUNCH: usize = 5;
const GRAPH_LAUNCHES: [&str; 3] = ["cudaGraphLaunch", "cuGraphLaunch", "hipGraphLaunch"];

/// The words of `wire/_collectives.py`, and the phases of an operator.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Null,
    Send,
    Recv,
    BatchSendRecv,
    Reduction,
    Blocking,
    Awaited,
    FirstBucket,
    GraphLaunch,
    Phase(usize),
    Other,
}

impl Meaning {
    fn of(text: &str) -> Self {
        match text {
            "send" => Self::Send,
            "recv" => Self::Recv,
            "batch_send_recv" => Self::BatchSendRecv,
            "all_reduce" | "reduce_scatter" => Self::Reduction,
            "blocking" => Self::Blocking,
            "awaited" => Self::Awaited,
            "first_bucket" => Self::FirstBucket,
            _ if GRAPH_LAUNCHES.iter().any(|start| text.starts_with(start)) => Self::GraphLaunch,
            _ => PHASES.iter().position(|phase| *phase == text).map_or(Self::Other, Self::Phase),
        }
    }

    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::Send | Self::Recv | Self::BatchSendRecv)
    }
}

struct Text {
    text: Box<str>,
    hash: u64,
    meaning: Meaning,
    json: OnceLock<String>,
    object: OnceLock<Py<PyString>>,
}

/// A text, or null.
#[derive(Clone, Default)]
pub struct Name(Option<Arc<Text>>);

impl Name {
    pub const NULL: Self = Self(None);

    pub fn text(&self) -> Option<&str> {
        self.0.as_ref().map(|known| &*known.text)
    }

    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    pub fn meaning(&self) -> Meaning {
        self.0.as_ref().map_or(Meaning::Null, |known| known.meaning)
    }

    pub fn json(&self) -> &str {
        self.0.as_ref().map_or("null", |known| known.json.get_or_init(|| json_of(&known.text)))
    }
}

pub fn json_of(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Some(a), Some(b)) => Arc::ptr_eq(a, b) || (a.hash == b.hash && a.text == b.text),
            (a, b) => a.is_none() && b.is_none(),
        }
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.as_ref().map_or(0, |known| known.hash));
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text().serialize(serializer)
    }
}

impl<'py> FromPyObject<'_, 'py> for Name {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let text: Option<&str> = object.extract()?;
        Ok(text.and_then(|text| known().name(text.as_bytes())).unwrap_or_default())
    }
}

/// Python gets one copy of it too.
impl<'py> IntoPyObject<'py> for &Name {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = Infallible;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Infallible> {
        let Some(known) = &self.0 else { return Ok(py.None().into_bound(py)) };
        Ok(known.object.get_or_init(|| PyString::new(py, &known.text).unbind()).bind(py).clone().into_any())
    }
}

struct Entry(Arc<Text>);

impl Borrow<[u8]> for Entry {
    fn borrow(&self) -> &[u8] {
        self.0.text.as_bytes()
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.text.as_bytes().hash(state);
    }
}

#[derive(Default)]
pub struct Known {
    entries: HashSet<Entry>,
    hasher: RandomState,
}

pub fn known() -> MutexGuard<'static, Known> {
    static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Known {
    /// None unless the bytes are UTF-8.
    pub fn name(&mut self, bytes: &[u8]) -> Option<Name> {
        if let Some(entry) = self.entries.get(bytes) {
            return Some(Name(Some(entry.0.clone())));
        }
        let text = std::str::from_utf8(bytes).ok()?;
        if self.entries.len() >= MAX_KNOWN {
            self.entries.clear();
        }
        let (hash, meaning) = (self.hasher.hash_one(text), Meaning::of(text));
        let new = Arc::new(Text { text: text.into(), hash, meaning, json: OnceLock::new(), object: OnceLock::new() });
        self.entries.insert(Entry(new.clone()));
        Some(Name(Some(new)))
    }
}
