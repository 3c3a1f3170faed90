//! The end of a steady frame, from its progress on: the fields of `Frame` in `wire/_frames.py` that may change.

use crate::decoding::{MAX_RANK, MAX_TEXT};
use crate::reading::{EMPTY_ARRAY, Fields, Reader};

const MAX_PROGRESS: usize = 1024;
const MAX_COLLECTIONS: usize = 256;
const MAX_SAMPLES: usize = 32;
pub const NO_STACK: &[u8] = &[EMPTY_ARRAY];

/// Its stacks have not been checked.
#[derive(Default)]
pub struct Heartbeat<'a> {
    pub progress: &'a [u8],
    /// As in `Heartbeats`.
    pub busiest: i64,
    /// When its oldest unfinished call was entered.
    pub since_ns: Option<i64>,
    pub local_rank: Option<i64>,
    pub started_ns: Option<i64>,
    pub stack: &'a [u8],
    pub collections: Vec<(i64, i64)>,
    pub samples: Vec<(&'a [u8], i64)>,
}

impl<'a> Heartbeat<'a> {
    /// None unless it is plainly right, and says nothing of an end.
    pub fn read(mut fields: Fields<'a>) -> Option<Self> {
        let mut beat = Self { progress: &[EMPTY_ARRAY], stack: NO_STACK, ..Self::default() };
        if let Some(reader) = fields.next() {
            beat.read_progress(reader)?;
        }
        fields.is_null().then_some(())?;
        (beat.local_rank, beat.started_ns) = (fields.optional(0, MAX_RANK)?, fields.optional(0, i64::MAX)?);
        if let Some(reader) = fields.next() {
            beat.stack = reader.raw(1)?;
        }
        (fields.is_null() && fields.is_null()).then_some(())?;
        if let Some(reader) = fields.next() {
            for _ in 0..reader.array().filter(|count| *count <= MAX_COLLECTIONS)? {
                reader.exactly(b"\x92")?;
                beat.collections.push((reader.natural()?, reader.natural()?));
            }
        }
        if let Some(reader) = fields.next() {
            for _ in 0..reader.array().filter(|count| *count <= MAX_SAMPLES)? {
                reader.exactly(b"\x82\xa5stack")?;
                let stack = reader.raw(1)?;
                reader.exactly(b"\xa7time_ns")?;
                beat.samples.push((stack, reader.natural()?));
            }
        }
        (fields.left == 0 && fields.reader.0.is_empty()).then_some(beat)
    }

    fn read_progress(&mut self, reader: &mut Reader<'a>) -> Option<()> {
        let (mut entry, mut busiest) = (Fields { reader: Reader(reader.0), left: 0 }, None);
        for _ in 0..entry.reader.array().filter(|count| *count <= MAX_PROGRESS)? {
            entry.begin()?;
            let (group, _entered) = (text(&mut entry)?, entry.natural()?);
            let (finished, since_ns) = (entry.optional(0, i64::MAX)?, entry.optional(0, i64::MAX)?);
            let (_op, _group_size) = (optional_text(&mut entry)?, entry.optional(1, MAX_RANK + 1)?);
            let (_bytes, _dtype) = (entry.optional(0, i64::MAX)?, optional_text(&mut entry)?);
            let (_uneven, peer) = (entry.flag(false)?, entry.optional(0, MAX_RANK)?);
            let _unreached = entry.optional(0, i64::MAX)?;
            (entry.left == 0).then_some(())?;
            self.since_ns = self.since_ns.into_iter().chain(since_ns).min();
            if peer.is_none() && finished > busiest.map(|(_, most)| most) {
                busiest = Some((group, finished?));
            }
        }
        self.busiest = busiest.map_or(0, |(group, most)| (i64::from(crc32(group) >> 1) << 32) + (most & 0xffff_ffff));
        self.progress = entry.reader.since(reader.0);
        *reader = entry.reader;
        Some(())
    }
}

fn text<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let is_text = |bytes: &&[u8]| bytes.is_ascii() || std::str::from_utf8(bytes).is_ok();
    fields.next()?.string().filter(|bytes| bytes.len() <= MAX_TEXT).filter(is_text)
}

fn optional_text(fields: &mut Fields) -> Option<()> {
    if fields.is_null() { Some(()) } else { text(fields).map(drop) }
}

/// zlib's.
fn crc32(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))
}
