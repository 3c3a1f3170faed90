//! Takes a fetch's frames from bytes to columns, while they only carry on. `core/_steady.py` explains it.

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::columns::{Columns, Sender};
use crate::decoding::{Event, Events, without_others};
use crate::heartbeat::Heartbeat;
use crate::join::rules::Rules;
use crate::joiner::{Joiner, caught, idle_by, listed};
use crate::measure::calls::Call;
use crate::reading::{Fields, NIL, Reader};

const LARGEST_BYTES: usize = 1 << 17;
/// A frame's fields before `seq`, and before `dropped`.
const SEQ_AT: usize = 4;
const DROPPED_AT: usize = 16;
/// What stands for those that are left out.
const NO_DROPS_OR_PHASE: [u8; 2] = [0x80, NIL];

/// A source's next frame. Its bytes are those of the fields from `attempt` to `capabilities`, and of the two after
/// `sent_ns`.
#[derive(FromPyObject)]
struct Expected {
    source: Py<PyAny>,
    joiner: Py<Joiner>,
    columns: Py<Columns>,
    process: Py<PyBytes>,
    header: Py<PyBytes>,
    drops_and_phase: Py<PyBytes>,
    rank: i64,
    is_paused: bool,
}

struct Frame<'a> {
    expected: &'a Expected,
    seq: i64,
    events: Events,
    sent_ns: i64,
    beat: Heartbeat<'a>,
}

#[pyclass(module = "launchtree_native")]
pub struct Steady {
    /// By the bytes of their frames' fields before `seq`.
    sources: HashMap<Box<[u8]>, Expected>,
    step_tag: Py<PyAny>,
}

#[pymethods]
impl Steady {
    #[new]
    fn new(step_tag: Py<PyAny>) -> Self {
        Self { sources: HashMap::default(), step_tag }
    }

    fn __len__(&self) -> usize {
        self.sources.len()
    }

    /// After the frame with this `seq`.
    fn expect(&mut self, py: Python, key: &[u8], seq: i64, expected: Expected) -> PyResult<()> {
        expected.joiner.try_borrow_mut(py)?.steady_seq = seq.checked_add(1);
        self.sources.insert(key.into(), expected);
        Ok(())
    }

    fn forget(&mut self, key: &[u8]) {
        self.sources.remove(key);
    }

    /// Takes frames and their times of arrival up to the first that is not steady.
    ///
    /// For each, `taken` gets its source, its columns, its time, its trees, their count and its step tags. The last may
    /// have news that columns cannot hold. That is then still in its joiner, and its bytes are returned.
    fn consume<'py>(&self, frames: &Bound<'py, PyAny>, taken: &Bound<PyList>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let py = frames.py();
        for pair in frames.try_iter()? {
            let (data, arrived_ns): (Bound<PyBytes>, i64) = pair?.extract()?;
            let Some(Frame { expected, seq, events, sent_ns, beat }) = self.read(py, data.as_bytes()) else { break };
            let (mut joiner, mut columns) = (expected.joiner.try_borrow_mut(py)?, expected.columns.try_borrow_mut(py)?);
            let Some(places) = columns.admit(py, &beat, arrived_ns)?.filter(|_| arrived_ns > 0) else { break };
            let (tags, before) = (self.tags_of(py, &events)?, columns.sums.trees);
            let (process, rank) = (&expected.process, expected.rank);
            let sender = Sender { process, rank, seq, arrived_ns, sent_ns, events: events.len() };
            let Joiner { join, limits, steady_seq } = &mut *joiner;
            *steady_seq = None;
            join.summariser.note_frame(true, expected.is_paused, false, &beat.collections);
            let rules = Rules::new(join, &mut columns.sums, limits.get(), false);
            let trees = listed(py, &caught(|| rules.consume(events, Some(sent_ns)))?);
            let news = &join.summariser.news;
            let is_plain = news.peers.is_empty() && news.calls.iter().all(Call::fits_a_row);
            if is_plain {
                let idle_ns = idle_by(sent_ns, beat.since_ns);
                columns.add(py, sender, &beat, places, &join.summariser.take(|_| Ok(idle_ns))?)?;
            }
            *steady_seq = seq.checked_add(1);
            let counted = columns.sums.trees - before;
            taken.append((&expected.source, &expected.columns, arrived_ns, trees, counted, tags))?;
            if !is_plain {
                return Ok(Some(data.clone()));
            }
        }
        Ok(None)
    }
}

impl Steady {
    fn read<'a>(&'a self, py: Python<'a>, data: &'a [u8]) -> Option<Frame<'a>> {
        let mut reader = Reader(data);
        let left = reader.array()?.checked_sub(DROPPED_AT).filter(|_| data.len() <= LARGEST_BYTES)?;
        let expected = self.sources.get(reader.raw(SEQ_AT)?)?;
        let steady_seq = expected.joiner.try_borrow(py).ok()?.steady_seq;
        let seq = reader.natural().filter(|seq| Some(*seq) == steady_seq)?;
        let events = without_others(&mut reader)?;
        reader.exactly(expected.header.as_bytes(py))?;
        let sent_ns = reader.natural()?;
        let stated = left.min(NO_DROPS_OR_PHASE.len());
        let defaults = expected.drops_and_phase.as_bytes(py).strip_prefix(reader.raw(stated)?)?;
        (defaults == &NO_DROPS_OR_PHASE[stated..]).then_some(())?;
        let left = left - stated;
        Some(Frame { expected, seq, events, sent_ns, beat: Heartbeat::read(Fields { reader, left })? })
    }

    fn tags_of<'py>(&self, py: Python<'py>, events: &Events) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let tags = events.events.iter().filter_map(|event| if let Event::StepTag(t) = event { Some(t) } else { None });
        tags.map(|t| self.step_tag.bind(py).call1((t.model, t.iteration, t.tag, t.stream, t.time_ns))).collect()
    }
}
