"""Every second of an attempt is in one part, and the ledger stays small."""

from collections import defaultdict
from itertools import count

import numpy as np
import pytest
from msgspec.structs import replace

from launchtree.core._limits import MAX_SAMPLED_STACKS
from launchtree.core.compare._table import EXPOSED, WINDOW
from launchtree.core.compare.ledger import _entries
from launchtree.importers._paths import read_paths
from launchtree.simulation._faults import Fault
from launchtree.simulation._scenario import Checkpoints
from launchtree.stream._embedded import Embedded
from launchtree.wire._endings import StackFrame
from launchtree.wire._samples import Sample
from tests.core.making import MS, SECOND
from tests.core.stages import Cluster, job
from tests.core.stepping import STACKS, piped, stepped
from tests.running import RECORDED, report


def consumed(frames):
    engine = Embedded()
    for one in frames:
        engine.consume(one, {}, 0)
    (attempt,) = engine.stage2.jobs.values()
    return engine, attempt.ledger


def uneven(step, rank):
    return {"input": 30, "gc": 40 * (rank == 1), "extra": 100 * (rank == 2)}


def test_a_step_is_a_table_of_parts_by_ranks():
    _, ledger = consumed(stepped(uneven, ranks=3, steps=WINDOW + 9))
    assert len(ledger.window) == WINDOW
    expected = [[30, 30, 30], [0, 40, 0], [400, 400, 500], [120, 80, 20]]
    assert ledger.window[-1].table[: EXPOSED + 1] / MS == pytest.approx(np.array(expected))


def test_goodput_is_the_share_of_work_and_transfer():
    (attempt,) = report(stepped(uneven, steps=101)).jobs
    per_step = {part: time_ns / 101 / MS for part, time_ns in attempt.time_ns.items() if part not in ("setup", "hang")}
    assert per_step == pytest.approx({"input": 30, "gc": 10, "work": 425, "transfer": 20, "wait": 65}, rel=0.02)
    assert attempt.goodput == pytest.approx(445 / 550, rel=0.01)


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize(
    ("faults", "options", "part", "seconds"),
    [
        ([], {"checkpoints": Checkpoints(15, 20)}, "checkpoint", 40),
        ([Fault("evaluation", 1, seconds=25)], {}, "evaluation", 25),
        ([Fault("hang", 1, seconds=30)], {}, "hang", 30),
        ([Fault("all_input", start=0, size=1)], {"lost_frames": 0.02}, "input", 20),
    ],
    ids=["checkpoint", "evaluation", "hang", "input with lost frames"],
)
def test_the_parts_add_up_to_the_wall_time_and_each_has_its_own(faults, options, part, seconds, attached):
    (attempt,) = Cluster(job(*faults, steps=40, attached=attached, **options)).attempts
    assert sum(attempt.time_ns.values()) == pytest.approx(attempt.ended_ns - attempt.started_ns, rel=0.02)
    assert attempt.time_ns[part] == pytest.approx(seconds * SECOND, rel=0.1)
    assert attempt.time_ns["work"] + attempt.time_ns["transfer"] == pytest.approx(40 * SECOND / 2, rel=0.1)


def test_a_checkpoint_that_only_the_witnesses_saw_is_no_hang():
    def witnessed(timed):
        for at, one in timed:
            if one.phase == "checkpoint" and not one.events:
                said = replace(one, source=f"{one.source}/witness", capabilities=("witness",), progress=[], note="GIL")
                yield at, said
            else:
                yield at, replace(one, phase=None) if one.phase == "checkpoint" else one

    def renumbered(timed):
        counts = defaultdict(count)
        return [(at, replace(one, seq=next(counts[one.source]))) for at, one in timed]

    timed = job(steps=40, attached=True, checkpoints=Checkpoints(15, 20, True))
    (attempt,) = Cluster(renumbered(witnessed(timed))).attempts
    assert attempt.time_ns["checkpoint"] == pytest.approx(40 * SECOND, rel=0.1)
    assert attempt.time_ns["hang"] == 0


@pytest.mark.parametrize("folder", sorted(path.name for path in RECORDED.iterdir() if path.is_dir()))
def test_a_recordings_parts_add_up(folder):
    (attempt,) = report(read_paths([RECORDED / folder])).jobs
    assert sum(attempt.time_ns.values()) == pytest.approx(attempt.ended_ns - attempt.started_ns, rel=0.02)
    assert attempt.time_ns.get("setup", 0) < 0.02 * (attempt.ended_ns - attempt.started_ns)


def test_a_pipelines_bubble_is_no_goodput():
    (attempt,) = report(piped(lambda *_: 50, stages=4, microbatches=3)).jobs
    assert attempt.goodput == pytest.approx(3 / (3 + 4 - 1), rel=0.02)


def test_a_recording_lasts_until_its_last_rank_stops():
    frames = [replace(one, sent_ns=None) for one in stepped(steps=30) if one.rank or one.seq < 10]
    (attempt,) = report(frames).jobs
    assert attempt.ended_ns - attempt.started_ns == pytest.approx(30 * 420 * MS, rel=0.02)


def test_steps_that_wait_for_a_missing_rank_are_bounded_and_counted(monkeypatch):
    monkeypatch.setattr(_entries, "MAX_OPEN_STEPS", 16)
    engine, ledger = consumed(one for one in stepped(steps=60) if one.rank)
    assert len(ledger.open) <= 16
    assert engine.tallies.dropped()["step_evicted"] == 59 - len(ledger.open)


def test_ever_new_stacks_are_bounded_and_the_heaviest_stays():
    def sampled(one):
        rare = [Sample((StackFrame("/app/made.py", 100 * one.seq + n, "f"),), MS) for n in range(9)]
        return replace(one, samples=(*one.samples, *rare))

    _, ledger = consumed(map(sampled, stepped()))
    assert len(ledger.profile.rows) <= MAX_SAMPLED_STACKS
    assert ledger.profile.total_ns[ledger.profile.rows[STACKS["work"]]] >= 4 * 46 * 400 * MS
