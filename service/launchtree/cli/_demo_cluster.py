"""The demo's cluster: a real recording, and simulated jobs that began a while ago and go on in real time."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from heapq import merge
from math import inf
from operator import itemgetter

from msgspec.structs import replace

from launchtree.core._limits import SECOND_NS
from launchtree.core.views._cluster import Cluster
from launchtree.simulation._faults import parse_fault
from launchtree.simulation._job import Timed, timed_frames
from launchtree.simulation._scenario import Checkpoints, Scenario
from launchtree.stream._embedded import Embedded
from launchtree.stream._settings import Settings
from launchtree.wire._frames import Frame

NOTE = "A demo. The job “demo” is a real NCCL recording. All jobs and nodes named “simulated-…” are made up."
_PAST_NS = 300 * SECOND_NS
_ENDLESS = 10**7
_RANKS, _RANKS_PER_NODE = 8, 4
_JOBS = {
    "healthy": ((1, 2), (), Checkpoints(40, 12)),
    "slow": ((4, 3), ("device:6:start=40,size=0.35",), None),
    "hang": ((3, 5), ("hang:2:start=70",), None),
    "crash": ((6, 3), ("signal:6:start=30,restart=45", "signal:6:start=70"), None),
}
"""Each one's nodes, faults and checkpoints. Every fault strikes device 2 of node 3."""


class DemoCluster(Embedded):
    def __init__(self, recording: Iterable[Frame]) -> None:
        super().__init__(Settings(series_expiry_seconds=10**7), detail=False)
        self._began_ns = self._ticked_ns = time.time_ns() - _PAST_NS
        deque(self.run_to_end(recording, self._began_ns), maxlen=0)
        self._timed = merge(*(_frames(name, self._began_ns) for name in _JOBS), key=itemgetter(0))
        self._next = next(self._timed, None)
        self.tick(time.time_ns())

    def tick(self, now_ns: int) -> None:
        while self._next is not None and (due_ns := self._began_ns + int(self._next[0])) <= now_ns:
            if due_ns - self._ticked_ns >= SECOND_NS:
                self._ticked_ns = due_ns
                super().tick(due_ns)
            self.consume(self._next[1], {}, due_ns)
            self._next = next(self._timed, None)
        super().tick(now_ns)

    def cluster(self, job: str | None = None, seconds: float = inf) -> Cluster:
        cluster = super().cluster(job, seconds)
        cluster.notes.append(NOTE)
        return cluster


def _frames(name: str, epoch_ns: int) -> Iterator[Timed]:
    nodes, faults, checkpoints = _JOBS[name]
    scenario = Scenario(
        _RANKS,
        _ENDLESS,
        tuple(map(parse_fault, faults)),
        job=f"simulated-{name}",
        step_seconds=3,
        frame_seconds=2,
        tail_seconds=_ENDLESS,
        checkpoints=checkpoints,
    )
    for due_ns, frame in timed_frames(scenario, epoch_ns=epoch_ns):
        node, device = divmod(frame.rank, _RANKS_PER_NODE)
        yield due_ns, replace(frame, node=f"simulated-node-{nodes[node]}", device=str(device))
