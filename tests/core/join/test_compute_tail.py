"""A thread keeps its latest compute tasks, since a span around them may still come."""

import pytest

from launchtree.core._limits import COMPUTE_TAIL
from launchtree.wire._events import Communication, Launch, Operator, Task
from tests.core.making import frame, ran
from tests.core.stages import Stages

START, APART = 1_767_225_600 * 10**9, 10**5


def kernels(numbers, apart=APART):
    events = []
    for n in numbers:
        at = START + n * apart
        events += [Task(7, at, 0, 3, n, "k", master=n != 1), Launch(7, at, at, "k"), ran(n, at + 1, at + 11)]
    return events


def around(first, last):
    begin, end = START + first * APART, START + last * APART
    return [Communication(7, begin, end), Launch(7, begin, end, "outer")]


def sent(*batches, restore=False):
    stages, trees = Stages(), []
    for seq, events in enumerate(batches):
        if restore and seq == len(batches) - 1:
            stages = Stages(stages.saved())
        trees += stages.consume(seq, frame(seq, events))[0]
    return stages, trees


@pytest.mark.parametrize("restore", [False, True])
def test_a_communication_still_claims_them(restore):
    _, (tree,) = sent(kernels(range(30)), kernels(range(30, 60)), around(0, 59), restore=restore)
    times = [START + n * APART for n in range(60)]
    assert tree["communications"][0]["tasks"] == [
        {"device": 0, "stream": 3, "task": n, "name": "k", "master": n != 1, "time_ns": at}
        | {"begin_ns": at + 1, "end_ns": at + 11}
        for n, at in enumerate(times)
    ]


def test_an_operator_still_gets_their_device_time_but_not_that_of_one_inside_it():
    inner, outer = (Operator(7, START, START + n * APART, name, "execute") for n, name in ((4, "in"), (59, "out")))
    stages, _ = sent([*kernels(range(30)), inner], kernels(range(30, 60)), [outer])
    figures = stages.tallies.jobs["job"].operators[None]["execute"]
    assert {name: each.device_ns for name, each in figures.items()} == {"in": 50, "out": 550}


@pytest.mark.parametrize(("apart", "most"), [(APART, 2 * COMPUTE_TAIL), (1, 1280)])
def test_they_are_bounded(apart, most):
    stages, _ = sent(*(kernels(range(at, at + 20), apart) for at in range(0, 3000, 20)))
    assert COMPUTE_TAIL <= stages.stages[0].cache_sizes()["unclaimed"] <= most


def test_a_communication_that_reaches_further_back_is_counted():
    stages, (tree,) = sent(*(kernels(range(at, at + 20)) for at in range(0, 400, 20)), around(0, 399))
    assert stages.tallies.dropped() == {"truncated_communication": 1}
    numbers = [task["task"] for task in tree["communications"][0]["tasks"]]
    assert numbers == list(range(numbers[0], 400))
    assert len(numbers) >= COMPUTE_TAIL


def test_they_are_bounded_also_if_spans_keep_bringing_them_back():
    batches = []
    for at in range(0, 3000, 30):
        span = Operator(7, START + at * APART, START + (at + 29) * APART, "op", "execute")
        batches += [kernels(range(at, at + 30)), [span]]
    stages, _ = sent(*batches)
    assert stages.stages[0].cache_sizes()["unclaimed"] <= 2 * COMPUTE_TAIL
    assert stages.tallies.jobs["job"].operators[None]["execute"]["op"].device_ns == 3000 * 10


def test_after_a_clock_was_set_back_they_are_bounded_and_whole_communications_count_as_whole():
    before = [kernels(range(at, at + 20)) for at in range(10**6, 10**6 + 400, 20)]
    after = [[*kernels(range(at, at + 20)), *around(at + 19, at + 19)] for at in range(0, 4000, 20)]
    stages, trees = sent(*before, *after)
    assert len(trees) == len(after)
    assert stages.stages[0].cache_sizes()["unclaimed"] <= 1200
    assert stages.tallies.dropped() == {}


def test_tasks_of_one_time_keep_their_order():
    first, launch, execution, *rest = kernels(range(20), 0)
    _, (tree,) = sent([first, launch, *rest, *kernels([50, 51])], [execution, *around(0, 0)])
    assert [task["task"] for task in tree["communications"][0]["tasks"]] == list(range(20))
