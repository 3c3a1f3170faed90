"""Joins the files of one msprof export, which may be iterations, slices, or the same records exported again."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec.structs import astuple

from launchtree.importers.ascend._records import Op, Slice, Span, Timeline, Transfer

R = TypeVar("R", Span, Slice, Op, Transfer)


class Merger:
    def __init__(self) -> None:
        self.whole = Timeline(merged=True)
        self._seen: Counter[object] = Counter()
        self._launched: set[int | None] = set()
        self._devices: set[int] = set()
        self._parts = 0

    def add(self, part: Timeline) -> None:
        devices = {task.device for task in part.slices}
        if devices and self._devices and devices.isdisjoint(self._devices):
            raise ValueError("it is named as part of an export, but is of another device")
        self._devices |= devices
        self._parts += 1
        host, slices = list(self._new(part.host, astuple)), list(self._new(part.slices, astuple))
        # An op's ordinal and row depend on what else was exported with it.
        ops = list(self._new(part.ops, lambda op: (op.device, op.connection, op.begin_ns, op.end_ns)))
        launched = {span.connection for span in host if span.level == "node"}
        reused = launched & self._launched
        self._launched |= launched
        records: list[Span | Slice | Op] = [*host, *slices, *ops]
        for record in records:
            if record.connection is not None and record.connection in reused:
                record.connection = record.connection % 2**40 + (self._parts << 40)
        whole = self.whole
        whole.host += host
        whole.slices += slices
        whole.ops += ops
        whole.framework += self._new(part.framework, astuple)
        whole.transfers += self._new(part.transfers, lambda step: (step.device, step.end_ns, step.rank, step.peer))
        whole.pid = whole.pid or part.pid
        whole.warnings = whole.warnings or [f"{line} (in a file of this export)" for line in part.warnings]
        whole.dropped |= part.dropped

    def _new(self, records: list[R], identity: Callable[[R], object]) -> Iterator[R]:
        """A record counts as often as the one file that has it most."""
        here: Counter[object] = Counter()
        for record in records:
            key = (type(record), identity(record))
            here[key] += 1
            if here[key] > self._seen[key]:
                self._seen[key] = here[key]
                yield record
