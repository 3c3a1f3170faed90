"""Compares each snapshot of a watched tensor with the one before it.

Two snapshots in a row bound a stretch of time. A change belongs to the innermost call that was open during that
stretch, or to none. So each change is seen once, however deeply calls nest.
"""

from collections.abc import Sequence

from msgspec import Struct

from launchtree.core._counts import Counts
from launchtree.wire._events import Snapshot
from launchtree.wire._summaries import BETWEEN_OPERATORS, NON_FINITE, STRAY_WRITE, TensorChange

MAX_WATCHES = 1024
MAX_OPEN_CALLS = 32
"""Per watch, over all threads."""
_MAX_NAME = 200
_INTERRUPTED = -2
"""In place of a watch's number: no snapshot follows on from it."""


class OperatorCall(Struct, array_like=True, frozen=True, gc=False):
    thread: int
    operator: str
    number: int

    def __str__(self) -> str:
        return f"call {self.number} of {self.operator}" if self.number else f"a call of {self.operator}"


class Watch(Struct, array_like=True):
    """The latest snapshot of one tensor, and the calls that are open around it."""

    checksum: int
    finite: bool | None
    number: int | None
    call: OperatorCall
    open: list[OperatorCall] = []
    was_non_finite: bool = False


class Tensors(Struct):
    """One source's watched tensors, the one longest unheard of first."""

    watches: dict[int, Watch] = {}
    news: dict[int, Snapshot] = {}
    """By watch, its last snapshot in this frame."""

    def add(self, snapshot: Snapshot, counts: Counts) -> Sequence[TensorChange]:
        call = OperatorCall(snapshot.thread, snapshot.operator[:_MAX_NAME], snapshot.call)
        watch = self.watches.pop(snapshot.watch, None)
        changes: Sequence[TensorChange] = ()
        if watch is None:
            watch = Watch(snapshot.checksum, snapshot.finite, snapshot.number, call)
        elif watch.number is not None and snapshot.number != watch.number + 1:
            watch.open = []
            if sentence := _turned_non_finite(watch, snapshot, f"at some time between {watch.call} and {call}."):
                changes = [_change(snapshot, call, NON_FINITE, sentence)]
        elif snapshot.checksum != watch.checksum:
            changes = _changes(watch, snapshot, call)
        watch.checksum, watch.finite, watch.number = snapshot.checksum, snapshot.finite, snapshot.number
        watch.call = call

        if not snapshot.after:
            watch.open.append(call)
            if len(watch.open) > MAX_OPEN_CALLS:
                del watch.open[0]
                counts.drop("snapshot_without_after")
        elif call in watch.open:
            at = watch.open.index(call)
            elsewhere = [later for later in watch.open[at:] if later.thread != call.thread]
            counts.drop("snapshot_without_after", len(watch.open) - at - len(elsewhere) - 1)
            watch.open[at:] = elsewhere

        self.watches[snapshot.watch], self.news[snapshot.watch] = watch, snapshot
        if len(self.watches) > MAX_WATCHES:
            oldest = next(iter(self.watches))
            del self.watches[oldest]
            self.news.pop(oldest, None)
            counts.drop("watch_evicted")
        return changes

    def interrupt(self) -> None:
        """Snapshots may be missing. No call is blamed for a change that shows next."""
        for watch in self.watches.values():
            watch.number = _INTERRUPTED

    def take_finite(self) -> dict[str, bool]:
        """A name that several tensors share is finite if all are."""
        finite: dict[str, bool] = {}
        for snapshot in self.news.values():
            if snapshot.finite is not None:
                name = snapshot.tensor[:_MAX_NAME]
                finite[name] = snapshot.finite and finite.get(name, True)
        self.news.clear()
        return finite


def _changes(watch: Watch, snapshot: Snapshot, call: OperatorCall) -> list[TensorChange]:
    innermost = {each.thread: each for each in watch.open}
    if snapshot.after:
        innermost[call.thread] = call
    if innermost:
        blamed = innermost.pop(call.thread, None) or innermost.popitem()[1]
        cause, where = STRAY_WRITE, f"inside {blamed}"
        also = f" Another thread was in {innermost.popitem()[1]}, which may have done it." if innermost else ""
        sentence = f"changed {where}, which declares no write to it.{also}"
    else:
        blamed, also = call, ""
        cause, where = BETWEEN_OPERATORS, f"between {watch.call} and {call}"
        sentence = f"changed {where}: look for a write by other code, another stream or a transfer."

    sentences = {} if snapshot.declared else {cause: sentence}
    if turned := _turned_non_finite(watch, snapshot, f"{where}.{also}"):
        sentences[NON_FINITE] = turned
    return [_change(snapshot, blamed, cause, sentence) for cause, sentence in sentences.items()]


def _turned_non_finite(watch: Watch, snapshot: Snapshot, where: str) -> str | None:
    if not watch.finite or snapshot.finite is not False:
        return None
    again, watch.was_non_finite = watch.was_non_finite, True
    return f"got a NaN or Inf again {where}" if again else f"got its first NaN or Inf {where}"


def _change(snapshot: Snapshot, call: OperatorCall, cause: str, sentence: str) -> TensorChange:
    tensor = snapshot.tensor[:_MAX_NAME]
    return TensorChange(tensor, call.operator, call.number, cause, f"Tensor {tensor} {sentence}")
