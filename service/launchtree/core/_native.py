"""The joiner of `service/native`, and the choice between it and the one in Python.

It counts into sums of its own, which are added to the jobs' tallies once for many frames. Its decoder takes only
frames that are plainly right, so every rejection and every skipped event is decided by `wire/_decoding.py`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sized
from contextlib import suppress

import msgspec

from launchtree.core import _limits
from launchtree.core._counts import Operators
from launchtree.core._joiner import Decoded, Joiner, PythonJoiner, Sizes, Trees
from launchtree.core.measure import _histograms
from launchtree.core.measure._summarising import WORKING, News
from launchtree.core.measure._tallies import JobTally
from launchtree.wire._decoding import decode_frame
from launchtree.wire._dumps import DUMP
from launchtree.wire._events import KINDS, Event
from launchtree.wire._frames import Frame
from launchtree.wire._limits import MAX_FRAME_BYTES, VERSION
from launchtree.wire._summaries import Call, HostSide, StepTime, Totals

_REVISION = 2
_NOTHING: Mapping[str, int] = {}
_decode_header = msgspec.msgpack.Decoder(Frame).decode
_NEWS_CLASSES = (News, Call, Totals, HostSide, StepTime)

try:
    import launchtree_native as native
except ImportError:
    WHY_MISSING: str | None = "launchtree-native is not installed"
else:
    WHY_MISSING = None if getattr(native, "REVISION", 0) == _REVISION else "launchtree-native is of another release"


class Joiners:
    """Makes one partition's joiners, and decodes frames for them."""

    def __init__(self, *, publishes: bool) -> None:
        self._publishes = publishes

    def decode(self, data: bytes) -> Decoded:
        return *decode_frame(data), None

    def new(self, header: Frame, tally: JobTally) -> Joiner:
        return PythonJoiner(header, tally, publishes=self._publishes)

    def settle_counts(self) -> None:
        """After this, the tallies have all that has been consumed."""


class NativeJoiners(Joiners):
    def __init__(self, *, publishes: bool) -> None:
        super().__init__(publishes=publishes)
        self._limits = native.Limits(_limits, _histograms)
        self._sums: dict[tuple[JobTally, int], native.Sums] = {}
        """By rank only where the tally's operators are."""

    def decode(self, data: bytes) -> Decoded:
        if len(data) <= MAX_FRAME_BYTES and (parts := native.split(data)):
            rest, events, has_texts = parts
            try:
                frame, skipped = decode_frame(rest) if has_texts else (_decode_header(rest), _NOTHING)
                if not skipped and frame.version == VERSION:
                    return frame, skipped, events
            except (ValueError, msgspec.DecodeError, RecursionError, OverflowError, TypeError):
                pass
        return super().decode(data)

    def new(self, header: Frame, tally: JobTally) -> Joiner:
        source = (header.job, header.attempt, header.rank, header.source)
        compiled = native.Joiner(self._limits, source, self._publishes, DUMP not in header.capabilities)
        return NativeJoiner(compiled, header.rank, self)

    def sums_of(self, tally: JobTally, rank: int) -> native.Sums:
        key = (tally, rank if tally.detail else 0)
        if (sums := self._sums.get(key)) is None:
            sums = self._sums[key] = native.Sums()
        return sums

    def settle_counts(self) -> None:
        all_sums, self._sums = self._sums, {}
        for (tally, rank), sums in all_sums.items():
            add_sums(sums, tally, rank)


class NativeJoiner:
    __slots__ = ("_joiners", "_rank", "compiled")

    def __init__(self, compiled: native.Joiner, rank: int, joiners: NativeJoiners) -> None:
        self.compiled, self._rank, self._joiners = compiled, rank, joiners

    @property
    def clock_ns(self) -> int | None:
        return self.compiled.clock_ns

    @property
    def is_live(self) -> bool:
        return self.compiled.is_live

    def count_from(self, counters: dict[int, int], first_number: int) -> None:
        self.compiled.count_from(list(counters.items()), first_number)

    def counters(self) -> tuple[dict[int, int], int]:
        return dict(self.compiled.counters()), self.compiled.first_number

    def number_from(self, first_seq: int) -> None:
        self.compiled.number_from(first_seq)

    def sizes(self) -> Sizes:
        return self.compiled.sizes()

    def consume(
        self, frame: Frame, events: Sized | None, tally: JobTally, follows_loss: bool, beside_live: bool
    ) -> tuple[Trees, int]:
        if events is None and frame.events:
            events = _converted(frame.events, tally)
        flags = ("operators" in frame.capabilities, frame.phase not in WORKING, follows_loss, beside_live)
        return self.compiled.consume(frame, events, self._joiners.sums_of(tally, self._rank), flags)

    def close(self, tally: JobTally, beside_live: bool) -> Trees:
        return self.compiled.close(self._joiners.sums_of(tally, self._rank), beside_live)

    def take_news(self, frame: Frame, packs: bool) -> News:
        return self.compiled.take_news(frame, packs, _NEWS_CLASSES)


def why_not_native(*, wanted: bool) -> str | None:
    return WHY_MISSING if wanted else "the native one is switched off"


def joiners(*, publishes: bool, native: bool) -> Joiners:
    return (Joiners if why_not_native(wanted=native) else NativeJoiners)(publishes=publishes)


def add_sums(sums: native.Sums, tally: JobTally, rank: int) -> None:
    _add_counts(sums, tally)
    _add_operators(sums, tally.operators_of(rank))


def _converted(events: list[Event], tally: JobTally) -> Sized | None:
    """An importer's events have passed no decoder. One that no frame could carry is skipped, as it would be there."""
    if (converted := _accepted(events)) is None:
        usable = [event for event in events if _accepted([event])]
        tally.drop("bad_event", len(events) - len(usable))
        return _accepted(usable)
    return converted


def _accepted(events: list[Event]) -> Sized | None:
    with suppress(OverflowError, UnicodeError):
        return native.accepted(msgspec.msgpack.encode(events))
    return None


def _add_counts(sums: native.Sums, tally: JobTally) -> None:
    dropped, uncompared = sums.reasons()
    tally.events.update({kind: count for kind, count in zip(KINDS.values(), sums.events, strict=True) if count})
    tally.dropped.update(dict(dropped))
    tally.uncompared.update(dict(uncompared))
    tally.trees += sums.trees
    for op, size, count, size_sum, histograms in sums.collectives():
        own = tally.by_size.get((op, size)) or tally.collective(op, size)
        own.count += count
        own.bytes += size_sum
        for histogram, (buckets, total) in zip((own.tasks, own.launch, own.device, own.queue), histograms, strict=True):
            histogram.total += total
            for bucket, count in buckets:
                histogram.counts[bucket] += count


def _add_operators(sums: native.Sums, operators: Operators) -> None:
    for phase, rows in sums.operators():
        names = operators[phase]
        for name, count, total_ns, device_ns, cache_lookups, cache_hits in rows:
            figures = names[name]
            figures.count += count
            figures.total_ns += total_ns
            figures.device_ns += device_ns
            if cache_lookups:
                figures.cache_lookups += cache_lookups
                figures.cache_hits += cache_hits
        names.trim()
