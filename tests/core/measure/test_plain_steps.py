"""A plain step is cut on the spot, with the same result and the same state as by the general rules."""

import random
from unittest import mock

from launchtree.core._counts import Counts
from launchtree.core.measure._steps import ModelSteps, Steps
from launchtree.wire import _tags as tags
from launchtree.wire._events import StepTag

_INSIDE = (tags.GET_NEXT, tags.GET_NEXT + 1, tags.FORWARD_BEGIN, tags.BACKWARD_END)


def nearly_plain(rng):
    begin, end = rng.choice([(tags.STEP_BEGIN, tags.STEP_END), (tags.MODEL_BEGIN, tags.MODEL_END)])
    rare, found = rng.choice([0.01, 0.05]), []
    for step in range(30):
        for at, tag in enumerate((begin, *_INSIDE, end)):
            number = max(0, step + (rng.random() < rare) * rng.randint(-2, 2))
            time_ns = 1000 + 100 * step + 10 * at + (rng.random() < rare) * rng.randint(-12, 12) * 10
            one = StepTag(0, number, tags.ITERATION_END if rng.random() < rare / 4 else tag, 0, time_ns)
            for _ in range(rng.randrange(3) if rng.random() < rare else 1):
                found.insert(len(found) - (rng.random() < rare) * rng.randrange(4), one)
    return found


def outcome(all_tags):
    steps, counts = Steps(), Counts()
    return [(list(steps.add(tag, counts)), repr(steps)) for tag in all_tags], counts.dropped


def test_on_tags_that_are_nearly_plain():
    inputs = [nearly_plain(random.Random(seed)) for seed in range(60)]
    with mock.patch.object(ModelSteps, "_cut", autospec=True, side_effect=ModelSteps._cut) as cut:
        found = list(map(outcome, inputs))
        general_cuts = cut.call_count
        with mock.patch.object(ModelSteps, "_ends_plainly", return_value=False):
            assert found == list(map(outcome, inputs))
    assert general_cuts < 0.8 * (cut.call_count - general_cuts)
