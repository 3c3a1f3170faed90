"""Takes frames through all that the service and `report` do with them, beside a healthy job that must not notice."""

import contextlib
import io
from functools import cache

import msgspec

from launchtree.cli._tables import print_report
from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Stage2
from launchtree.metrics._exposition import render
from launchtree.stream._embedded import Embedded
from launchtree.web._page import saved_page
from launchtree.wire._decoding import decode_forwarded
from launchtree.wire._summaries import Forwarded
from launchtree.wire._trees import TreeBatch
from tests.core.making import SECOND, collective, frame, ran

EPOCH_NS = 1_767_225_600 * SECOND
HEALTHY = "the healthy job"


class Service(Embedded):
    """The embedded engine, with what passes between its stages encoded as it is for Kafka."""

    def __init__(self, *, detail=True):
        super().__init__(trees=True, detail=detail)
        self.trees = []

    def _forward(self):
        for job, summaries in self.stage1.take_summaries().items():
            record = msgspec.msgpack.encode(Forwarded(1, job, 0, summaries))
            self.stage2.consume(decode_forwarded(record))
        super()._forward()
        if trees := self.stage1.take_trees():
            self.trees += msgspec.json.decode(msgspec.json.encode(TreeBatch(1, trees)), type=TreeBatch).trees

    def hand_over(self):
        stages = Stage1(self.tallies), Stage2(self.tallies, self.process.settings.thresholds)
        for old, new in zip((self.stage1, self.stage2), stages, strict=True):
            for piece in old.pieces():
                new.restore(*piece)
        assert self.stage2.take_fault() is None
        self.stage1, self.stage2 = stages

    def show(self, *, rendered):
        snapshot, report = self.snapshot(), self.report()
        msgspec.json.encode(report)
        assert not self.tallies.unattributed.dropped["internal_error"]
        if rendered:
            render(snapshot)
            saved_page(self.cluster())
            with contextlib.redirect_stdout(io.StringIO()) as tables:
                print_report(report)
            assert all(line.isprintable() for line in tables.getvalue().split("\n"))


def _healthy(seq):
    """Each frame has a launch and the execution of the one before."""
    info = {"op": "all_reduce", "group": "0", "group_size": 1, "seq": seq}
    events = [ran(seq - 1, 100 * seq - 50, 100 * seq - 10)] * (seq > 0) + collective(100 * seq, seq, info=info)
    return frame(seq, events, job=HEALTHY)


@cache
def _undisturbed(frames):
    return list(Embedded(trees=True).run_to_end(map(_healthy, range(frames))))


def run(rng, timed, *, rendered=0.05):
    """`timed` has times since the start, and frames. `rendered` is the chance that all is also drawn."""
    service, live = Service(detail=rng.random() < 0.5), rng.random() < 0.7
    now_ns = count = 0
    for count, (at, received) in enumerate(timed, 1):
        now_ns = EPOCH_NS + at + (rng.random() < 0.02) * rng.randrange(-60, 60) * SECOND if live else 0
        service.consume(_healthy(count - 1), {}, now_ns)
        service.consume(received, {}, now_ns)
        if live:
            service.tick(now_ns)
        if rng.random() < 0.04:
            service.hand_over()
            service.show(rendered=rng.random() < rendered)
    for seconds in rng.choice([(), (20,), (20, 400, 1000), (1000, 5000, 90_000)]) if live else ():
        service.tick(now_ns + seconds * SECOND)
    service.hand_over()
    list(service.run_to_end([], now_ns))
    service.show(rendered=rng.random() < rendered)
    assert [tree for tree in service.trees if tree.job == HEALTHY] == _undisturbed(count)
    assert [finding for finding in service.findings() if finding.job == HEALTHY] == []
    return service
