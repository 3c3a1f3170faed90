"""Both stages, driven as a replica drives them: with log times, partitions and watermarks."""

from heapq import merge

import msgspec

from launchtree.core._limits import MAX_OPEN_CALLS
from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Stage2
from launchtree.core.measure._tallies import Tallies
from launchtree.core.views._jobs import attempt_rows
from launchtree.core.views._recent import RecentFindings
from launchtree.simulation._job import timed_frames
from launchtree.simulation._scenario import Scenario
from launchtree.stream._checkpoints import from_records, to_records
from launchtree.wire._frames import Progress
from launchtree.wire._summaries import Forwarded
from tests.core.making import SECOND, frame

START = 1000 * SECOND


class Cluster:
    """Two partitions, of even and odd ranks. The odd one's summaries and watermarks come `lag` seconds late."""

    def __init__(
        self,
        timed,
        *,
        lag=0,
        speed=1,
        twice=False,
        after=20,
        outage=(0, 0),
        max_open_calls=MAX_OPEN_CALLS,
        **thresholds,
    ):
        self.tallies, self.recent, self.opened = Tallies(), RecentFindings(), {}
        self.stage2 = Stage2(self.tallies, thresholds, max_open_calls)
        self.most_open_calls = 0
        timed = [(START + int(at) // speed, one) for at, one in timed]
        ticks = [(at, None) for at in range(START, timed[-1][0] + after * SECOND, SECOND // 2)]
        ticks = [tick for tick in ticks if not outage[0] < (tick[0] - START) / SECOND < outage[1]]
        logs = [self._stage1(number, merge(timed, ticks, key=lambda pair: pair[0]), number * lag) for number in (0, 1)]
        for at, record in merge(*logs, key=lambda pair: pair[0]):
            for _ in range(1 + twice):
                self.stage2.consume(record)
            assert self.stage2.take_fault() is None
            self.most_open_calls = max(self.most_open_calls, *(job.open_calls for job in self.stage2.jobs.values()), 0)
            for finding in self.stage2.take_changes():
                self.recent.post(finding, at)
                self.opened.setdefault(finding.id, (at - START) / SECOND)
        self.findings = self.recent.findings()
        self.found = [(finding.kind, finding.ranks, finding.cause, finding.resolution) for finding in self.findings]

    @property
    def attempts(self):
        return attempt_rows([self.stage2])

    @property
    def states(self):
        return [attempt.state for attempt in self.attempts]

    def _stage1(self, partition, timed, lag):
        stage = Stage1(self.tallies, trees=False)
        for at, one in timed:
            if one is None:
                yield at + lag * SECOND, Forwarded(1, watermarks={partition: at}, partitions=2)
            elif one.rank % 2 == partition:
                stage.consume(one, {}, at)
                for job, summaries in stage.take_summaries().items():
                    yield at + lag * SECOND, Forwarded(1, job, partition, summaries)


class Stages:
    def __init__(self, saved=None):
        self.tallies = Tallies()
        self.stages = Stage1(self.tallies), Stage2(self.tallies, {})
        for stage, records in zip(self.stages, saved or (), strict=False):
            for piece, data in from_records("name", records):
                stage.restore(piece, data)

    def saved(self):
        return [dict(to_records("name", 0, stage.pieces())) for stage in self.stages]

    def consume(self, number, one):
        """What comes out of the frame with this number."""
        first, second = self.stages
        now_ns = SECOND + number * SECOND // 8
        first.consume(one, {}, now_ns)
        summaries = first.take_summaries()
        for job, batch in summaries.items():
            second.consume(Forwarded(1, job, 0, batch, {0: now_ns}, 1))
        assert second.take_fault() is None
        return msgspec.json.decode(msgspec.json.encode([first.take_trees(), second.take_changes(), summaries]))


def job(*faults, ranks=4, steps=12, **options):
    return timed_frames(Scenario(ranks, steps, faults, **options))


def beats(seconds, **ranks):
    """Heartbeats twice a second. Each of rank0=..., rank1=... gives its header at a time, or None for no frame."""
    return [
        (at, frame(seq, rank=int(name[4:]), sent_ns=at, world_size=len(ranks), **header))
        for seq, at in enumerate(range(0, seconds * SECOND, SECOND // 2))
        for name, state in ranks.items()
        if (header := state(at / SECOND)) is not None
    ]


def at(entered, finished, group="g", **more):
    return Progress(group, entered, finished, **{"op": "all_reduce", "group_size": 2} | more)
