"""Runs a scenario from start to end, and gives its frames in order of true time. It holds about one step."""

import heapq
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf
from operator import itemgetter

from launchtree.simulation._cluster import Cluster, group_id
from launchtree.simulation._endings import TEARDOWN_NS, await_start, end_early, finish
from launchtree.simulation._endings import Timed as Timed
from launchtree.simulation._faults import ENDINGS, NOT_STARTED, Fault
from launchtree.simulation._plan import Plan
from launchtree.simulation._planning import make_plan
from launchtree.simulation._scenario import RANKS_PER_NODE, Scenario
from launchtree.simulation._source import Source
from launchtree.wire._events import Membership
from launchtree.wire._frames import PHASES, WITNESSED, Frame
from launchtree.wire._limits import VERSION

EPOCH_NS = 1_767_225_600 * 10**9
"""When a job starts unless told otherwise: 2026-01-01 UTC."""

_UNSTARTED_NS = 330e9
"""How long ranks are heard to wait in a job that never gets under way: past the default of --start-seconds."""


def simulate(scenario: Scenario) -> Iterator[Frame]:
    return (frame for _, frame in timed_frames(scenario))


def timed_frames(scenario: Scenario, *, run: str | None = None, epoch_ns: int = EPOCH_NS) -> Iterator[Timed]:
    """Each frame with the true nanoseconds since the start. `run` makes attempts and sources unique."""
    losses = random.Random(f"{scenario.seed}/losses")
    for timed in _Job(make_plan(scenario), run or f"seed{scenario.seed}", epoch_ns).run():
        if losses.random() >= scenario.lost_frames:
            yield timed


class _Job:
    def __init__(self, plan: Plan, run: str, epoch_ns: int) -> None:
        self._plan = plan
        self._scenario = scenario = plan.scenario
        self._run = run
        self._rng = random.Random(f"{scenario.seed}/publishers")
        skew = int(scenario.skew_seconds * 1e9)
        self._zeros = [epoch_ns + self._rng.randint(-skew, skew) for _ in range(0, scenario.ranks, RANKS_PER_NODE)]
        self._attempts = 0
        self._witnessed = any(fault.kind in (*ENDINGS, NOT_STARTED) for fault in scenario.faults)
        self._late = [fault for fault in scenario.faults if fault.kind == NOT_STARTED]
        self._start = max((fault.seconds * 1e9 for fault in self._late), default=0.0)
        self._start_attempt(0.0 if self._start == inf else self._start)

    def run(self) -> Iterator[Timed]:
        scenario, rng = self._scenario, self._rng
        restart, saving = scenario.restart, scenario.checkpoints
        if self._late:
            yield from self._await_start()
            if self._start == inf:
                return
        for step in range(scenario.steps):
            if restart and step == restart.step:
                killed = max(source.last_note() for source in self._sources)
                killed += rng.uniform(0.1, 0.9) * scenario.step_seconds * 1e9
                self._cluster.step(step)
                yield from _merged(s.close(killed + rng.uniform(0, 5e7), restart.ended, rng) for s in self._sources)
                self._start_attempt(killed + 5e7 + restart.seconds * 1e9, step)
            self._cluster.step(step)
            while fault := self._ending_in(step):
                yield from self._end_early(fault, step)
                if fault.restart is None:
                    return
                self._cluster.step(step)
            if saving and (step + 1) % saving.every == 0:
                self._cluster.checkpoint(saving.seconds, saving.declared_by_all)
            horizon = min(rank.host for rank in self._cluster.ranks)
            if horizon == inf:
                break
            yield from _merged(source.frames(horizon, rng) for source in self._sources)
        if any(rank.host == inf for rank in self._cluster.ranks):
            tail = max(scenario.tail_seconds * 1e9, 4 * scenario.step_seconds * 1e9, _UNSTARTED_NS * (step < 2))
            horizon = max(source.last_note() for source in self._sources) + tail
            yield from _merged(source.frames(horizon, rng) for source in self._sources)
        elif self._witnessed:
            yield from _merged(finish(s, s.last_note() + rng.uniform(1e6, 5e7), rng) for s in self._sources)
        else:
            yield from _merged(s.close(s.last_note() + rng.uniform(1e6, 5e7), "exit", rng) for s in self._sources)

    def _await_start(self) -> Iterator[Timed]:
        late, joins, interval = {f.rank for f in self._late}, self._start < inf, self._scenario.frame_seconds * 1e9
        until = self._start if joins else _UNSTARTED_NS
        return _merged(
            await_start(source, late=source.header.rank in late, until=until, joins=joins, interval=interval)
            for source in self._sources
        )

    def _ending_in(self, step: int) -> Fault | None:
        return next((p.fault for p in self._plan.planted if p.fault.kind in ENDINGS and step in p.steps), None)

    def _end_early(self, fault: Fault, step: int) -> Iterator[Timed]:
        stopped = self._cluster.ranks[fault.rank].stopped or inf
        if stopped == inf:  # Another fault holds it.
            stopped = max(source.last_note() for source in self._sources)
        time = stopped + fault.after * 1e9
        yield from _merged(
            end_early(source, fault, step - self._first_step, time, self._rng) for source in self._sources
        )
        if fault.restart is not None:
            self._plan = replace(self._plan, planted=tuple(p for p in self._plan.planted if p.fault is not fault))
            self._start_attempt(time + max(TEARDOWN_NS, fault.restart * 1e9), step)

    def _start_attempt(self, start: float, step: int = 0) -> None:
        self._first_step = step
        number, self._attempts = self._attempts, self._attempts + 1
        scenario, interval = self._scenario, self._scenario.frame_seconds * 1e9
        attempt = f"{self._run}-{number}"
        self._cluster = Cluster(self._plan, start)
        self._sources = []
        for rank in self._cluster.ranks:
            node, device = divmod(rank.number, RANKS_PER_NODE)
            pid = 4000 + 1000 * number + 100 * device
            header = Frame(
                VERSION,
                scenario.job,
                rank.number,
                f"node-{node}/{pid}/{attempt}",
                0,
                attempt=attempt,
                world_size=scenario.ranks,
                node=f"node-{node}",
                pid=pid,
                device=str(device),
                producer="launchtree simulate",
                capabilities=(PHASES, WITNESSED) if self._witnessed else (PHASES,),
            )
            groups = [
                self._membership(role, rank.number) for role in dict.fromkeys(key[0] for key in rank.communicators)
            ]
            due = start + self._rng.random() * interval
            rank.source = Source(header, groups, self._zeros[node], due, interval, attached=scenario.attached)
            self._sources.append(rank.source)
        self._cluster.set_up()

    def _membership(self, role: str, rank: int) -> Membership:
        scenario = self._scenario
        members = scenario.members(role, rank)
        runs = ((members.start, len(members), members.step),)
        return Membership(group_id(scenario, role, members), len(members), runs, role if scenario.has_roles else None)


def _merged(streams: Iterable[Iterator[Timed]]) -> Iterator[Timed]:
    return heapq.merge(*streams, key=itemgetter(0))
