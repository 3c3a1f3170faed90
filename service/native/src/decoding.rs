//! A compact frame's events, read strictly. This decides no rejection: whatever is not plainly right gives None, and
//! then goes through `wire/_decoding.py`, which says what is wrong with it or hands back the events that can be used.

use pyo3::prelude::*;

use crate::events::{Communication, Execution, Key, Launch, OpInfo, StepTag, Task};
use crate::names::{Known, Name, known};
use crate::reading::{EMPTY_ARRAY, Fields, Reader};

const MAX_EVENTS: usize = 100_000;
pub const MAX_TEXT: usize = 1024;
pub const MAX_RANK: i64 = (1 << 24) - 1;
const EVENTS_AT: usize = 5;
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
        self.len()
    }
}

impl Events {
    pub fn len(&self) -> usize {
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
        let strings = parser.fields.reader.0;
        parser.strings()?;
        rest.extend(if parser.others_have_texts { parser.fields.reader.since(strings) } else { &[EMPTY_ARRAY] });
    }
    rest.extend(parser.fields.reader.0);
    let has_texts = parser.others_have_texts;
    Some((rest, parser.finish()?, has_texts))
}

/// Reads a frame's events and strings, unless it has memberships or snapshots.
pub fn without_others(reader: &mut Reader) -> Option<Events> {
    let mut known = known();
    let mut parser = Parser::new(Reader(reader.0), &mut known, MAX_TEXT);
    parser.events(MAX_EVENTS).filter(|()| !parser.others_have_texts)?;
    parser.strings()?;
    reader.0 = parser.fields.reader.0;
    parser.finish()
}

/// An array of events that have been accepted, with their texts in place.
pub fn accepted(array: &[u8]) -> Option<Events> {
    let mut known = known();
    let mut parser = Parser::new(Reader(array), &mut known, usize::MAX);
    parser.events(usize::MAX)?;
    parser.finish()
}

struct Parser<'a, 'k> {
    fields: Fields<'a>,
    known: &'k mut Known,
    longest_text: usize,
    events: Events,
    strings_needed: usize,
    others: Vec<u8>,
    others_count: u32,
    others_have_texts: bool,
}

impl<'a, 'k> Parser<'a, 'k> {
    fn new(reader: Reader<'a>, known: &'k mut Known, longest_text: usize) -> Self {
        let (events, others) = (Events::default(), Vec::with_capacity(512));
        let (fields, strings_needed, others_count, others_have_texts) = (Fields { reader, left: 0 }, 0, 0, false);
        Self { fields, known, longest_text, events, strings_needed, others, others_count, others_have_texts }
    }

    fn strings(&mut self) -> Option<()> {
        let count = self.fields.reader.array()?;
        self.events.texts.indexed.reserve(count.min(1024));
        for _ in 0..count {
            let name = self.string()?;
            self.events.texts.indexed.push(name);
        }
        Some(())
    }

    fn finish(self) -> Option<Events> {
        (self.strings_needed <= self.events.texts.indexed.len()).then_some(self.events)
    }

    fn events(&mut self, most: usize) -> Option<()> {
        let count = self.fields.reader.array().filter(|count| *count <= most.min(self.fields.reader.0.len()))?;
        self.events.events.reserve_exact(count);
        for _ in 0..count {
            let start = self.fields.reader.0;
            self.fields.begin()?;
            let tag = self.fields.natural()?;
            self.event(tag)?;
            if self.fields.left > 0 {
                return None;
            }
            if matches!(tag, 6 | 7 | 9) {
                self.others.extend(self.fields.reader.since(start));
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
                let [thread, time_ns, device, stream, task] = self.fields.naturals()?;
                let (text, aging, batch, master) =
                    (self.text()?, self.fields.flag(true)?, self.fields.count()?, self.fields.flag(true)?);
                Event::Task(
                    Task { thread, time_ns, device, stream, task, name: Name::NULL, aging, batch, master },
                    text,
                )
            }
            2 => {
                let ([thread, begin_ns, end_ns], text, synthetic) =
                    (self.fields.naturals()?, self.text()?, self.fields.flag(false)?);
                Event::Communication(Communication { thread, begin_ns, end_ns, name: Name::NULL, synthetic }, text)
            }
            3 => {
                let ([thread, begin_ns, end_ns], text) = (self.fields.naturals()?, self.required_text()?);
                let (correlation, synthetic) = (self.fields.optional(0, i64::MAX)?, self.fields.flag(false)?);
                Event::Launch(Launch { thread, begin_ns, end_ns, name: Name::NULL, correlation, synthetic }, text)
            }
            4 => {
                let [device, stream, task, begin_ns, end_ns] = self.fields.naturals()?;
                let (batch, run) = (self.fields.count()?, self.fields.optional(0, i64::MAX)?);
                Event::Execution(Key { device, stream, batch, task }, Execution { begin_ns, end_ns, run })
            }
            5 => self.op_info()?,
            6 => {
                let [model, iteration, tag, stream, time_ns] = self.fields.naturals()?;
                Event::StepTag(StepTag { model, iteration, tag, stream, time_ns })
            }
            8 => {
                let [thread, begin_ns, end_ns] = self.fields.naturals()?;
                let (name, phase) = (self.required_text()?, self.required_text()?);
                self.fields.optional(0, i64::MAX)?;
                let cache_hit = if self.fields.is_null() { None } else { Some(self.fields.flag(false)?) };
                for _ in 0..self.fields.left.min(3) {
                    self.text()?;
                }
                Event::Operator { thread, begin_ns, end_ns, name, phase, cache_hit }
            }
            7 | 9 => {
                self.others_have_texts = true;
                return self.fields.reader.skip(std::mem::take(&mut self.fields.left));
            }
            _ => return None,
        };
        self.events.events.push(event);
        Some(())
    }

    fn op_info(&mut self) -> Option<Event> {
        let [thread, time_ns] = self.fields.naturals()?;
        if self.fields.left == 0 {
            return None;
        }
        let (op, group, group_size) = (self.text()?, self.text()?, self.fields.optional(1, MAX_RANK + 1)?);
        let (seq, bytes, dtype) =
            (self.fields.optional(0, i64::MAX)?, self.fields.optional(0, i64::MAX)?, self.text()?);
        let (uneven, peer) = (self.fields.flag(false)?, self.fields.optional(0, MAX_RANK)?);
        let (algorithm, guessed) = (self.text()?, self.fields.flag(false)?);
        let blank = crate::events::UNDESCRIBED.clone();
        let info = OpInfo { thread, time_ns, group_size, seq, bytes, uneven, peer, guessed, ..blank };
        if self.events.infos.is_empty() {
            self.events.infos.reserve(32);
        }
        self.events.infos.push((info, [op, group, dtype, algorithm]));
        Some(Event::OpInfo)
    }

    #[inline(always)]
    fn text(&mut self) -> Option<Text> {
        if self.fields.is_null() { Some(Text::Null) } else { self.required_text() }
    }

    #[inline(always)]
    fn required_text(&mut self) -> Option<Text> {
        self.fields.left = self.fields.left.checked_sub(1)?;
        if let [0xa0..=0xbf | 0xd9..=0xdb, ..] = self.fields.reader.0 {
            return self.text_in_place();
        }
        let at = u32::try_from(self.fields.reader.natural()?).ok()?;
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
        let bytes = self.fields.reader.string()?;
        if bytes.len() > self.longest_text && std::str::from_utf8(bytes).ok()?.chars().count() > self.longest_text {
            return None;
        }
        self.known.name(bytes)
    }
}
