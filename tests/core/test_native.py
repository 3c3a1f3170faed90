"""The native stage 1 gives exactly what the one in Python gives."""

import random
from collections import Counter

import msgspec
import pytest

from launchtree.core import _native
from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.importers._paths import read_paths
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.wire._encoding import encode_compact, encode_readable
from launchtree.wire._events import Launch, Task
from tests.core.making import SECOND, collective, frame, ran, spans
from tests.core.storage.test_restoring import INPUTS
from tests.fuzz.mutations import spoil_bytes, spoil_document
from tests.fuzz.twins import compare, small_limits, tangled
from tests.running import RECORDED
from tests.wire.examples import FRAMES

pytestmark = pytest.mark.usefixtures("native")


def test_on_tangled_events():
    for seed in range(150):
        rng = random.Random(seed)
        compare(rng, map(encode_compact, tangled(rng)))


def test_at_every_bound():
    dropped = Counter()
    with small_limits():
        for seed in range(150):
            rng = random.Random(-seed)
            dropped += compare(rng, tangled(rng)).dropped()
    bounds = {"captured_task_evicted", "thread_evicted", "truncated_communication", "unclaimed_task"}
    assert bounds | {"unclaimed_op_info", "unclaimed_communication", "execution_without_task"} <= dropped.keys()


@pytest.mark.parametrize("name", INPUTS)
def test_on_jobs(name):
    assert compare(random.Random(1), map(encode_compact, INPUTS[name]()), swaps=0.02).jobs


@pytest.mark.parametrize("attached", [False, True])
def test_on_a_job_whose_calls_are_packed(attached):
    frames = [one for one in simulate(Scenario(128, 4, tensor_parallel=8, attached=attached)) if one.rank < 4]
    assert all(job.trees for job in compare(random.Random(1), map(encode_compact, frames)).jobs.values())


@pytest.mark.parametrize("folder", sorted(each for each in RECORDED.iterdir() if each.is_dir()), ids=lambda p: p.name)
def test_on_recorded_traces(folder):
    assert compare(random.Random(1), map(encode_compact, read_paths([folder]))).jobs


def test_on_third_party_traces(shared_data):
    for folder in [*shared_data.glob("kineto/*/"), shared_data / "ascend/text", shared_data / "ascend/db"]:
        assert compare(random.Random(1), map(encode_compact, read_paths([folder])), swaps=0.02).jobs


def test_on_spoilt_frames():
    rng = random.Random(0)
    for one in FRAMES.values():
        data = encode_compact(one)
        compare(rng, [encode_readable(one)])
        for _ in range(300):
            compare(rng, [spoil_bytes(rng, data)], swaps=0)
            compare(rng, [msgspec.msgpack.encode(spoil_document(rng, msgspec.msgpack.decode(data)))], swaps=0)


@pytest.mark.parametrize("name", FRAMES)
def test_it_decodes_a_good_frame_itself(name):
    events = FRAMES[name].events
    assert len(Stage1(Tallies()).decode(encode_compact(FRAMES[name]))[2] or ()) == len(events)


def test_an_event_that_no_frame_could_carry_costs_only_itself():
    stage = Stage1(tallies := Tallies())
    odd = [Task(7, 5, 0, 3, 2**70), Task(7, -5, 0, 3, 2), Launch(7, 1, 2, "\udcff")]
    stage.consume(frame(0, [*odd, *collective(10, 1), ran(1, 20, 30)]), {}, 1)
    assert len(stage.take_trees()) == 1
    assert tallies.dropped() == {"bad_event": 3}


def test_a_spoilt_checkpoint_is_an_error_or_a_state_and_never_a_panic():
    """A panic is no `Exception`."""
    outcomes = Counter()
    for seed in range(300):
        rng = random.Random(seed)
        frames, stage = tangled(rng)[:12], Stage1(Tallies())
        for one in frames[: len(frames) // 2 + 1]:
            stage.consume(one, {}, 1)
        for name, data in stage.pieces():
            later = Stage1(Tallies())
            try:
                later.restore(name, spoil_bytes(rng, data, keep_length=True))
                for one in frames:
                    later.consume(one, {}, 2)
                later.close_all(3)
                outcomes["read"] += 1
            except Exception:
                outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 10


def test_an_extension_that_is_missing_or_unwanted_is_not_used(monkeypatch):
    assert type(_native.joiners(publishes=True, native=False)) is _native.Joiners
    monkeypatch.setattr(_native, "WHY_MISSING", "it is not installed")
    assert type(_native.joiners(publishes=True, native=True)) is _native.Joiners


def test_calls_share_their_names():
    stage, info = Stage1(Tallies()), {"op": "all_reduce", "group": "a group", "seq": 0}
    stage.consume(frame(0, [*collective(10, 0, aging=False, info=info), ran(0, 20, 30), ran(0, 40, 50)]), {}, 1)
    ((summary,),) = stage.take_summaries().values()
    first, second = summary.calls
    assert first.group is second.group


def test_the_room_that_a_burst_took_is_given_back_while_some_of_it_is_still_needed():
    """The executions of the last two trees come after their tasks have moved."""
    burst = [e for n in range(3000) for e in (*collective(10 * n, n), ran(n, 10 * n + 5, 10 * n + 6))]
    burst += [*collective(10**5, (4, 1)), *collective(10**6, (5, 1), aging=False)]
    stage = Stage1(Tallies())
    stage.consume(frame(0, burst, sent_ns=0), {}, 1)
    stage.take_trees()
    (source,) = stage.sources.values()
    assert source.joiner.compiled.room() > 6000
    stage.consume(frame(1, sent_ns=40 * SECOND), {}, 2)
    assert source.joiner.compiled.room() < 10
    stage.consume(frame(2, [ran(1, 10**7, 10**8, stream=4), ran(1, 10**8, 10**9, stream=5)]), {}, 3)
    assert spans(stage.take_trees()) == [(10**7, 10**8), (10**8, 10**9)]
