"""All of stage 1 that is done for each event and each tree: the join, and the sums over what it finds.

`service/native` does the same in Rust. This is the plain statement of it, and runs wherever that is missing.
"""

from collections.abc import Mapping, Sized
from typing import Protocol

from launchtree.core.join._results import Batch, Results
from launchtree.core.join._rules import Join
from launchtree.core.join._threads import ThreadCache
from launchtree.core.measure._collectives import count_collectives, queue_delays
from launchtree.core.measure._operators import discount_launches
from launchtree.core.measure._summarising import News, Summariser
from launchtree.core.measure._tallies import JobTally
from launchtree.wire._dumps import DUMP
from launchtree.wire._events import Launch
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree

Trees = list[Tree] | bytes
"""As objects, or as their JSON with commas between them."""
Sizes = tuple[int, int, int, int, int]
"""Threads, unclaimed records, unpaired records, waiting trees and captured tasks."""
Decoded = tuple[Frame, Mapping[str, int], Sized | None]
"""A frame, what was skipped in it, and its events if a joiner is to take them in its own form. The frame then has
only those that are no part of any tree."""


class Joiner(Protocol):
    @property
    def clock_ns(self) -> int | None: ...

    @property
    def is_live(self) -> bool: ...

    def count_from(self, counters: dict[int, int], first_number: int) -> None:
        """Go on from the trees so far of each thread, and from this number in any other."""

    def counters(self) -> tuple[dict[int, int], int]: ...

    def number_from(self, first_seq: int) -> None: ...

    def sizes(self) -> Sizes: ...

    def consume(
        self, frame: Frame, events: Sized | None, tally: JobTally, follows_loss: bool, beside_live: bool
    ) -> tuple[Trees, int]:
        """Also returns how many trees it has counted. `beside_live` says that a live source counts the same calls."""

    def close(self, tally: JobTally, beside_live: bool) -> Trees:
        """Bring out or count everything that is held."""

    def take_news(self, frame: Frame, packs: bool) -> News: ...


class PythonJoiner:
    def __init__(self, header: Frame, tally: JobTally, *, publishes: bool) -> None:
        self.join = Join(Results(header, publishes=publishes), tally, tally.operators_of(header.rank))
        self.join.timed = DUMP not in header.capabilities
        self.summariser = Summariser()
        self._rank = header.rank

    @property
    def clock_ns(self) -> int | None:
        return self.join.clock_ns

    @property
    def is_live(self) -> bool:
        return self.summariser.is_live

    def count_from(self, counters: dict[int, int], first_number: int) -> None:
        self.join.threads = {thread: ThreadCache(count) for thread, count in counters.items()}
        self.join.first_number = first_number

    def counters(self) -> tuple[dict[int, int], int]:
        join = self.join
        return {thread: cache.trees for thread, cache in join.threads.items() if cache.trees}, join.first_number

    def number_from(self, first_seq: int) -> None:
        self.join.results.first_seq = first_seq

    def sizes(self) -> Sizes:
        join, unclaimed = self.join, sum(cache.size() for cache in self.join.threads.values())
        return len(join.threads), unclaimed, join.pairing.size(), join.waiting_trees, len(join.graphs.tasks)

    def consume(
        self, frame: Frame, events: Sized | None, tally: JobTally, follows_loss: bool, beside_live: bool
    ) -> tuple[Trees, int]:
        before = tally.trees
        self._count_into(tally)
        self.summariser.note_frame(frame, follows_loss)
        self.join.consume(frame)
        return self._hand_on(tally, beside_live), tally.trees - before

    def close(self, tally: JobTally, beside_live: bool) -> Trees:
        self._count_into(tally)
        self.join.close()
        return self._hand_on(tally, beside_live)

    def take_news(self, frame: Frame, packs: bool) -> News:
        return self.summariser.take_news(frame, packs=packs)

    def _count_into(self, tally: JobTally) -> None:
        self.join.counts, self.join.operators = tally, tally.operators_of(self._rank)

    def _hand_on(self, tally: JobTally, beside_live: bool) -> list[Tree]:
        trees, batches = self.join.results.take()
        for batch in batches:
            self._measure(batch, tally, beside_live)
        for names in self.join.operators.values():
            names.trim()
        return trees

    def _measure(self, batch: Batch, tally: JobTally, beside_live: bool) -> None:
        summariser = self.summariser
        for event in batch.marks:
            if isinstance(event, Launch):
                summariser.add_graph_launch(event)
            else:
                summariser.add_tag(event)
        for tree in batch.launched:
            summariser.note_launch(tree)
        if beside_live:
            discount_launches(batch.launched, self.join.operators)
        for tree in batch.overdue:
            summariser.note_overdue(tree)
        summariser.computed += batch.computed
        if runs := batch.finished:
            delays = queue_delays(runs)
            summariser.note_finished(runs, delays)
            if not beside_live:
                count_collectives(runs, delays, tally, timed=self.join.timed)
