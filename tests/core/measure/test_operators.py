"""A job with more operator names than can be kept."""

import random
from itertools import count

import pytest

from launchtree.core._limits import MAX_OPERATORS, MAX_TRACKED_OPERATORS, OTHER
from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.metrics import _catalogue as catalogue
from launchtree.metrics._snapshot import Snapshot
from launchtree.wire._events import Launch, Operator, Task
from launchtree.wire._frames import BESIDE_LIVE
from tests.core.making import SECOND, collective, frame, ran
from tests.running import run_frames

COUNTERS = (
    catalogue.OPERATOR_CALLS,
    catalogue.OPERATOR_TIME,
    catalogue.OPERATOR_CACHE_LOOKUPS,
    catalogue.OPERATOR_CACHE_HITS,
)


def spans(costs, phase="execute", cache_hit=None):
    return [Operator(1, 0, cost, name, phase, cache_hit=cache_hit) for name, cost in costs]


def cheap(numbers, cost=10):
    return [(f"cheap-{number}", cost) for number in numbers]


class Replica:
    def __init__(self, *, detail=False):
        self.tallies, self._seqs = Tallies(detail=detail), count()
        self._stage = Stage1(self.tallies)

    def take(self, events, **header):
        for at in range(0, len(events), 500):
            self._stage.consume(frame(next(self._seqs), events[at : at + 500], **header), {}, 0)
            self._stage.take_summaries()

    def scrape(self, metric=None):
        series = Snapshot(self.tallies, [], [], 0).series
        return {labels[1]: value for labels, value in series[metric].items()} if metric else series

    def names(self, phase="execute"):
        (table,) = self.tallies.jobs["job"].operators.values()
        return table[phase]


@pytest.mark.parametrize("detail", [False, True])
def test_a_costly_operator_that_comes_between_thousands_of_cheap_ones_keeps_its_name_and_all_its_time(detail):
    replica = Replica(detail=detail)
    replica.take(spans(cheap(range(5000))))
    replica.scrape()
    replica.take(spans([("costly", 100), *cheap(range(5000, 10_000))]))
    times = replica.scrape(catalogue.OPERATOR_TIME)
    assert replica.names()["costly"].total_ns == times["costly"] == 100
    assert sum(tally.total_ns for tally in replica.names().values()) == sum(times.values()) == 100_100
    assert len(times) == MAX_OPERATORS + 1
    assert detail or len(replica.names()) <= MAX_TRACKED_OPERATORS


def test_one_that_is_costly_only_by_its_many_calls_gets_its_name_among_dearer_ones_that_never_return():
    replica = Replica()
    for number in range(300):
        replica.take(spans([("frequent", 10), *cheap(range(100 * number, 100 * number + 100), cost=200)]))
    for number in range(300, 400):
        replica.take(spans([("late", 10)] * 15 + cheap(range(100 * number, 100 * number + 100), cost=200)))
    times = replica.scrape(catalogue.OPERATOR_TIME)
    del times[OTHER]
    assert max(times, key=times.get) == "late"


def test_time_on_the_device_counts_as_cost():
    replica = Replica()
    replica.take([Launch(1, 0, 10, name) for name, _ in cheap(range(2000))])
    replica.take([Task(1, 101, 0, 3, 1), Launch(1, 100, 102, "gemm"), ran(1, 200, 200 + SECOND)])
    replica.take([Launch(1, 0, 10, name) for name, _ in cheap(range(2000, 4000))])
    assert replica.scrape(catalogue.OPERATOR_DEVICE_TIME) == {"gemm": SECOND}


@pytest.mark.parametrize("detail", [False, True])
def test_no_counter_falls_and_each_adds_up_however_the_costliest_change(detail):
    replica, rng, before, totals = Replica(detail=detail), random.Random(0), None, [0, 0, 0, 0]
    for turn in range(1, 25):
        names = [f"{'long' * 40 * rng.randrange(2)}{rng.randrange(3000)}" for _ in range(600)]
        costs, hit = [(name, rng.randrange(turn**3 + 1)) for name in [*names, OTHER]], turn % 3 == 0
        replica.take(spans(costs, rng.choice(["plan", "execute"]), hit), rank=turn % 2, source=str(turn % 2))
        added = (len(costs), sum(cost for _, cost in costs), len(costs), len(costs) * hit)
        totals = [total + more for total, more in zip(totals, added, strict=True)]
        now = replica.scrape()
        assert [sum(now[metric].values()) for metric in COUNTERS] == totals
        for metric in COUNTERS if before else ():
            assert all(value >= before[metric].get(labels, 0) for labels, value in now[metric].items())
            assert len(now[metric]) <= 2 * (MAX_OPERATORS + 1)
        before = now


def test_operators_that_cost_about_the_same_do_not_take_turns_in_the_metrics():
    replica, rng, seen = Replica(), random.Random(0), set()
    for _ in range(20):
        replica.take(spans((f"op-{number}", rng.randrange(1000, 1050)) for number in range(300)))
        seen |= replica.scrape(catalogue.OPERATOR_TIME).keys()
    assert len(seen) == MAX_OPERATORS + 1


def test_launches_that_the_live_hooks_have_counted_leave_nothing_behind_in_a_full_table():
    replica, info = Replica(), {"op": "all_reduce", "group": "g", "seq": 0}
    for number in range(10):
        kernels = [Launch(1, 0, 10, name) for name, _ in cheap(range(400 * number, 400 * number + 400))]
        replica.take([*collective(100 * number, number, info=info), *kernels], capabilities=(BESIDE_LIVE,))
    calls = replica.scrape(catalogue.OPERATOR_CALLS)
    assert (sum(calls.values()), min(tally.count for tally in replica.names("launch").values()) >= 0) == (4000, True)


def test_a_report_names_every_operator():
    report = run_frames([frame(0, spans([*cheap(range(3000)), ("costly", 100)]))])[0].report()
    assert (len(report.operators), max(report.operators, key=lambda row: row.total_ns).name) == (3001, "costly")
