//! A compact frame's events, read strictly. This decides no rejection: whatever is not plainly right gives None, and
//! then goes through `wire/_decoding.py`, which says what is wrong with it or hands back the events that can be used.
//!
//! It reads MessagePack itself, since this is the loop that sees every byte.

use pyo3::prelude::*;

use crate::events::{Communication, Execution, Key, Launch, OpInfo, StepTag, Task};
use crate::names::{Known, Name, known};

const MAX_EVENTS: usize = 100_000;
const MAX_TEXT: usize = 1024;
const MAX_RANK: i64 = (1 << 24) - 1;
const EVENTS_AT: usize = 5;
const NIL: u8 = 0xc0;
const EMPTY_ARRAY: u8 = 0x90;
/// A kind's tag is its place in `KINDS`, counted from 1.
pub const KINDS: usize = 9;

/// Where a text is. The frame's strings come after its events, so it is looked up later.
#[derive(Clone, Copy)]
pub enum Text {
    Null,
    Indexed(u32),
    InPlace(u32),
}

#[derive(Default)]
pub struct Texts {
    indexed: Vec<Name>,
    in_place: Vec<Name>,
}

impl Texts {
    pub fn get(&self, text: Text) -> &Name {
        static NULL: Name = Name::NULL;
        match text {
            Text::Null => None,
            Text::Indexed(at) => self.indexed.get(at as usize),
            Text::InPlace(at) => self.in_place.get(at as usize),
        }
        .unwrap_or(&NULL)
    }
}

/// Names are null, with their places beside them.
pub enum Event {
    Task(Task, Text),
    Communication(Communication, Text),
    Launch(Launch, Text),
    Execution(Key, Execution),
    /// The next of `Events::infos`, which are too large to stand here.
    OpInfo,
    StepTag(StepTag),
    Operator {
        thread: i64,
        begin_ns: i64,
        end_ns: i64,
        name: Text,
        phase: Text,
        cache_hit: Option<bool>,
    },
}

/// A frame's events, until a joiner has consumed them.
#[pyclass(module = "launchtree_native")]
#[derive(Default)]
pub struct Events {
    pub events: Vec<Event>,
    pub infos: Vec<(OpInfo, [Text; 4])>,
    pub texts: Texts,
    pub by_kind: [u64; KINDS],
}

#[pymethods]
impl Events {
    fn __len__(&self) -> usize {
        self.by_kind.iter().sum::<u64>() as usize
    }
}

/// Also returns the frame with only the events that Python needs: step tags, memberships and snapshots. Last
/// comes whether those have texts.
pub fn split(frame: &[u8]) -> Option<(Vec<u8>, Events, bool)> {
    let (mut reader, mut known) = (Reader(frame), known());
    let fields = reader.array().filter(|fields| *fields > EVENTS_AT)?;
    reader.skip(EVENTS_AT)?;
    let mut rest = Vec::with_capacity(1000);
    rest.extend(reader.since(frame));
    let mut parser = Parser::new(reader, &mut known, MAX_TEXT);
    parser.events(MAX_EVENTS)?;
    rest.push(0xdd);
    rest.extend(parser.others_count.to_be_bytes());
    rest.extend(&parser.others);
    if fields > EVENTS_AT + 1 {
        let strings = parser.reader.0;
        let count = parser.reader.array()?;
        parser.events.texts.indexed.reserve(count.min(1024));
        for _ in 0..count {
            let name = parser.string()?;
            parser.events.texts.indexed.push(name);
        }
        rest.extend(if parser.others_have_texts { parser.reader.since(strings) } else { &[EMPTY_ARRAY] });
    }
    rest.extend(parser.reader.0);
    let has_texts = parser.others_have_texts;
    Some((rest, parser.finish()?, has_texts))
}

/// An array of events that have been accepted, with their texts in place.
pub fn accepted(array: &[u8]) -> Option<Events> {
    let mut known = known();
    let mut parser = Parser::new(Reader(array), &mut known, usize::MAX);
    parser.events(usize::MAX)?;
    parser.finish()
}

struct Parser<'a> {
    reader: Reader<'a>,
    known: &'a mut Known,
    longest_text: usize,
    events: Events,
    /// The fields of this event that have not been read.
    left: usize,
    strings_needed: usize,
    others: Vec<u8>,
    others_count: u32,
    others_have_texts: bool,
}

impl<'a> Parser<'a> {
    fn new(reader: Reader<'a>, known: &'a mut Known, longest_text: usize) -> Self {
        let (events, others) = (Events::default(), Vec::with_capacity(512));
        let (left, strings_needed, others_count, others_have_texts) = (0, 0, 0, false);
        Self { reader, known, longest_text, events, left, strings_needed, others, others_count, others_have_texts }
    }

    fn finish(self) -> Option<Events> {
        (self.strings_needed <= self.events.texts.indexed.len()).then_some(self.events)
    }

    fn events(&mut self, most: usize) -> Option<()> {
        let count = self.reader.array().filter(|count| *count <= most.min(self.reader.0.len()))?;
        self.events.events.reserve_exact(count);
        for _ in 0..count {
            let start = self.reader.0;
            self.left = self.reader.array()?;
            let tag = self.natural()?;
            self.event(tag)?;
            if self.left > 0 {
                return None;
            }
            if matches!(tag, 6 | 7 | 9) {
                self.others.extend(self.reader.since(start));
                self.others_count += 1;
            }
            *self.events.by_kind.get_mut(tag as usize - 1)? += 1;
        }
        Some(())
    }

    #[inline(always)]
    fn event(&mut self, tag: i64) -> Option<()> {
        let event = match tag {
            1 => {
                let [thread, time_ns, device, stream, task] = self.naturals()?;
                let (text, aging, batch, master) = (self.text()?, self.flag(true)?, self.count()?, self.flag(true)?);
                Event::Task(
                    Task { thread, time_ns, device, stream, task, name: Name::NULL, aging, batch, master },
                    text,
                )
            }
            2 => {
                let ([thread, begin_ns, end_ns], text, synthetic) = (self.naturals()?, self.text()?, self.flag(false)?);
                Event::Communication(Communication { thread, begin_ns, end_ns, name: Name::NULL, synthetic }, text)
            }
            3 => {
                let ([thread, begin_ns, end_ns], text) = (self.naturals()?, self.required_text()?);
                let (correlation, synthetic) = (self.optional(0, i64::MAX)?, self.flag(false)?);
                Event::Launch(Launch { thread, begin_ns, end_ns, name: Name::NULL, correlation, synthetic }, text)
            }
            4 => {
                let [device, stream, task, begin_ns, end_ns] = self.naturals()?;
                let (batch, run) = (self.count()?, self.optional(0, i64::MAX)?);
                Event::Execution(Key { device, stream, batch, task }, Execution { begin_ns, end_ns, run })
            }
            5 => self.op_info()?,
            6 => {
                let [model, iteration, tag, stream, time_ns] = self.naturals()?;
                Event::StepTag(StepTag { model, iteration, tag, stream, time_ns })
            }
            8 => {
                let [thread, begin_ns, end_ns] = self.naturals()?;
                let (name, phase) = (self.required_text()?, self.required_text()?);
                self.optional(0, i64::MAX)?;
                let cache_hit = if self.is_null() { None } else { Some(self.flag(false)?) };
                for _ in 0..self.left.min(3) {
                    self.text()?;
                }
                Event::Operator { thread, begin_ns, end_ns, name, phase, cache_hit }
            }
            7 | 9 => {
                self.others_have_texts = true;
                return self.reader.skip(std::mem::take(&mut self.left));
            }
            _ => return None,
        };
        self.events.events.push(event);
        Some(())
    }

    fn op_info(&mut self) -> Option<Event> {
        let [thread, time_ns] = self.naturals()?;
        if self.left == 0 {
            return None;
        }
        let (op, group, group_size) = (self.text()?, self.text()?, self.optional(1, MAX_RANK + 1)?);
        let (seq, bytes, dtype) = (self.optional(0, i64::MAX)?, self.optional(0, i64::MAX)?, self.text()?);
        let (uneven, peer) = (self.flag(false)?, self.optional(0, MAX_RANK)?);
        let (algorithm, guessed) = (self.text()?, self.flag(false)?);
        let blank = crate::events::UNDESCRIBED.clone();
        let info = OpInfo { thread, time_ns, group_size, seq, bytes, uneven, peer, guessed, ..blank };
        if self.events.infos.is_empty() {
            self.events.infos.reserve(32);
        }
        self.events.infos.push((info, [op, group, dtype, algorithm]));
        Some(Event::OpInfo)
    }

    #[inline(always)]
    fn natural(&mut self) -> Option<i64> {
        self.left = self.left.checked_sub(1)?;
        self.reader.natural()
    }

    #[inline(always)]
    fn naturals<const N: usize>(&mut self) -> Option<[i64; N]> {
        self.left = self.left.checked_sub(N)?;
        let mut numbers = [0; N];
        for number in &mut numbers {
            *number = self.reader.natural()?;
        }
        Some(numbers)
    }

    /// 0 if it is left out.
    #[inline(always)]
    fn count(&mut self) -> Option<i64> {
        if self.left == 0 { Some(0) } else { self.natural() }
    }

    #[inline(always)]
    fn flag(&mut self, default: bool) -> Option<bool> {
        if self.left == 0 {
            return Some(default);
        }
        self.left -= 1;
        match self.reader.bytes()? {
            [0xc2] => Some(false),
            [0xc3] => Some(true),
            _ => None,
        }
    }

    /// Takes the field if it is null or left out.
    #[inline(always)]
    fn is_null(&mut self) -> bool {
        match self.reader.0 {
            _ if self.left == 0 => true,
            [NIL, rest @ ..] => {
                (self.reader.0, self.left) = (rest, self.left - 1);
                true
            }
            _ => false,
        }
    }

    #[inline(always)]
    fn optional(&mut self, least: i64, most: i64) -> Option<Option<i64>> {
        if self.is_null() { Some(None) } else { self.natural().filter(|n| (least..=most).contains(n)).map(Some) }
    }

    #[inline(always)]
    fn text(&mut self) -> Option<Text> {
        if self.is_null() { Some(Text::Null) } else { self.required_text() }
    }

    #[inline(always)]
    fn required_text(&mut self) -> Option<Text> {
        self.left = self.left.checked_sub(1)?;
        if let [0xa0..=0xbf | 0xd9..=0xdb, ..] = self.reader.0 {
            return self.text_in_place();
        }
        let at = u32::try_from(self.reader.natural()?).ok()?;
        self.strings_needed = self.strings_needed.max(at as usize + 1);
        Some(Text::Indexed(at))
    }

    fn text_in_place(&mut self) -> Option<Text> {
        let name = self.string()?;
        let names = &mut self.events.texts.in_place;
        names.push(name);
        Some(Text::InPlace(u32::try_from(names.len() - 1).ok()?))
    }

    fn string(&mut self) -> Option<Name> {
        let bytes = self.reader.string()?;
        if bytes.len() > self.longest_text && std::str::from_utf8(bytes).ok()?.chars().count() > self.longest_text {
            return None;
        }
        self.known.name(bytes)
    }
}

/// What has not been read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn since(&self, earlier: &'a [u8]) -> &'a [u8] {
        &earlier[..earlier.len() - self.0.len()]
    }

    #[inline(always)]
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(taken)
    }

    fn length(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |length, byte| (length << 8) | usize::from(*byte)))
    }

    #[inline(always)]
    fn natural(&mut self) -> Option<i64> {
        let [marker] = self.bytes()?;
        if marker < 0x80 {
            return Some(marker.into());
        }
        let number: i64 = match marker {
            0xcf | 0xd3 => i64::from_be_bytes(self.bytes()?),
            0xce => u32::from_be_bytes(self.bytes()?).into(),
            0xcd => u16::from_be_bytes(self.bytes()?).into(),
            0xcc => u8::from_be_bytes(self.bytes()?).into(),
            0xd2 => i32::from_be_bytes(self.bytes()?).into(),
            0xd1 => i16::from_be_bytes(self.bytes()?).into(),
            0xd0 => i8::from_be_bytes(self.bytes()?).into(),
            _ => return None,
        };
        (number >= 0).then_some(number)
    }

    #[inline(always)]
    fn array(&mut self) -> Option<usize> {
        match self.bytes()? {
            [marker @ 0x90..=0x9f] => Some(usize::from(marker & 0x0f)),
            [0xdc] => self.length(2),
            [0xdd] => self.length(4),
            _ => None,
        }
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = match self.bytes()? {
            [marker @ 0xa0..=0xbf] => usize::from(marker & 0x1f),
            [marker @ 0xd9..=0xdb] => self.length(1 << (marker - 0xd9))?,
            _ => return None,
        };
        self.take(length)
    }

    /// Passes over values of the types that events have.
    fn skip(&mut self, mut values: usize) -> Option<()> {
        while values > 0 {
            values -= 1;
            match self.0.first()? {
                0x90..=0x9f | 0xdc | 0xdd => values = values.checked_add(self.array()?)?,
                0xa0..=0xbf | 0xd9..=0xdb => _ = self.string()?,
                &NIL | 0xc2 | 0xc3 => _ = self.take(1)?,
                _ => _ = self.natural()?,
            }
        }
        Some(())
    }
}
