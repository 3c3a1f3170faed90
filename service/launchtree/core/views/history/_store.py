"""The latest record for each key, from this process and from the history topic.

Records are held packed. Of attempts and findings, what a list of them needs is at hand as well.
"""

import zlib
from collections import Counter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from launchtree.core._limits import HISTORY_NS, HOUR_NS
from launchtree.wire._findings import Evidence, Finding
from launchtree.wire._history import Attempt, HeatGrid, Key, Record, Resolved, Share, key_of

_decode = msgspec.json.Decoder(Record).decode
_decode_key = msgspec.json.Decoder(Key).decode
_NO_EVIDENCE = Evidence()
_DETAIL_AGEING = 5
"""When there is no room, heat maps and counts go this many times sooner than the rest."""
_MAX_WITHDRAWN = 100_000


class Kept(NamedTuple):
    kind: type[Record]
    job: str
    clock_ns: int
    posted_ns: int
    is_own: bool
    packed: bytes
    head: Attempt | Finding | None
    size: int
    """About what it takes in memory."""

    def record(self) -> Record:
        record: Record = _decode(zlib.decompress(self.packed))
        return record


class History:
    def __init__(self, most_bytes: int, *, shared: bool = False) -> None:
        """If it is `shared`, it notes what has to be written to the topic."""
        self.dropped: Counter[str] = Counter(evicted=0, unreadable=0, too_large=0)
        self._most_bytes = most_bytes
        self._shared = shared
        self._kept: dict[Key, Kept] = {}
        self._bytes = 0
        self._unsent: dict[Key, None] = {}
        self._swept_ns = 0

    def __len__(self) -> int:
        return len(self._kept)

    def frozen(self) -> dict[Key, Kept]:
        """A copy that another thread may read."""
        return self._kept.copy()

    def post(self, record: Record, now_ns: int, *, is_own: bool = True) -> None:
        self._keep(record, msgspec.json.encode(record), now_ns, is_own=is_own)

    def withdraw(self, key: Key) -> None:
        if self._remove(key) and self._shared and len(self._unsent) < _MAX_WITHDRAWN:
            self._unsent[key] = None

    def read(self, key: bytes | None, value: bytes | None, posted_ns: int) -> None:
        """Take a record of the topic."""
        try:
            if value is None:
                self._remove(_decode_key(key or b""))
            else:
                self._keep(_decode(value), value, posted_ns, is_own=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            self.dropped["unreadable"] += 1

    def take_unsent(self, most: int) -> dict[Key, bytes | None]:
        """None stands for a record that was withdrawn."""
        keys = [key for key, _ in zip(self._unsent, range(most), strict=False)]
        for key in keys:
            del self._unsent[key]
        return {key: zlib.decompress(self._kept[key].packed) if key in self._kept else None for key in keys}

    def send_again(self, keys: dict[Key, bytes | None]) -> None:
        self._unsent.update({key: None for key, value in keys.items() if value is None or key in self._kept})

    def expire(self, now_ns: int) -> None:
        if abs(now_ns - self._swept_ns) >= HOUR_NS:
            self._swept_ns = now_ns
            for key in [key for key, kept in self._kept.items() if now_ns - kept.posted_ns > HISTORY_NS]:
                self._remove(key)

    def _keep(self, record: Record, value: bytes, posted_ns: int, *, is_own: bool) -> None:
        key = key_of(record)
        known = self._kept.get(key)
        if known is not None and record.clock_ns < known.clock_ns:
            # Compaction keeps the last record, which a paused replica may have written after ours.
            if known.is_own and self._shared and not is_own:
                self._unsent[key] = None
            return
        if known is not None and not is_own and record.clock_ns == known.clock_ns and key in self._unsent:
            return
        head, size = _head_of(record)
        packed = zlib.compress(value, 1)
        was_own = known is not None and known.is_own and known.clock_ns == record.clock_ns
        self._remove(key)
        kept = Kept(
            type(record), record.job, record.clock_ns, posted_ns, is_own or was_own, packed, head, size + len(packed)
        )
        self._kept[key], self._bytes = kept, self._bytes + kept.size
        if is_own and self._shared:
            self._unsent[key] = None
        if self._bytes > self._most_bytes:
            self._make_room()

    def _remove(self, key: Key) -> bool:
        self._unsent.pop(key, None)
        kept = self._kept.pop(key, None)
        self._bytes -= kept.size if kept else 0
        return kept is not None

    def _make_room(self) -> None:
        newest_ns = max(kept.posted_ns for kept in self._kept.values())

        def age_ns(key: Key) -> int:
            kept = self._kept[key]
            return (newest_ns - kept.posted_ns) * (_DETAIL_AGEING if kept.kind in (HeatGrid, Share) else 1)

        for key in sorted(self._kept, key=age_ns, reverse=True):
            if self._bytes <= 0.9 * self._most_bytes:
                break
            self._remove(key)
            self.dropped["evicted"] += 1


def _head_of(record: Record) -> tuple[Attempt | Finding | None, int]:
    if isinstance(record, Attempt):
        return record, 2500 + len(record.job) + len(record.attempt) + sum(60 + len(node) for node in record.nodes)
    if isinstance(record, Resolved):
        finding = replace(record.finding, evidence=_NO_EVIDENCE, stacks=[])
        return finding, 2000 + len(finding.summary) + 400 * len(finding.processes)
    return None, 600
