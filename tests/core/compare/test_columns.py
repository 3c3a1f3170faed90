"""A large job's heartbeats are applied and its calls are matched as columns, with the results of the general rules."""

import random
from functools import cache

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Stage2
from launchtree.core.compare import _lost_time, _matching, _members, _steps
from launchtree.core.compare._observations import Reported
from launchtree.core.compare.columns import _batches
from launchtree.core.compare.columns._sorting import order_of
from launchtree.core.detect._tensor_changed import TensorChanged
from launchtree.core.measure._tallies import Tallies
from launchtree.simulation._faults import Fault
from launchtree.simulation._scenario import Checkpoints, Restart
from launchtree.wire import _heartbeats, _packing
from launchtree.wire._decoding import FrameError, decode_forwarded
from launchtree.wire._encoding import encode_summaries
from launchtree.wire._endings import StackFrame
from launchtree.wire._frames import Progress
from launchtree.wire._heartbeats import contents_of, summaries_in
from launchtree.wire._samples import Sample
from launchtree.wire._summaries import Forwarded, Heartbeats
from tests.core.making import SECOND
from tests.core.reading import Reader
from tests.core.stages import START, Cluster, Stages, job

SPLIT = {"ranks": 8, "tensor_parallel": 2, "pipeline_parallel": 2}
JOBS = {
    "healthy": ((), SPLIT),
    "attached": ((Fault("host", 1),), {"attached": True}),
    "graphs": ((Fault("device", 2),), {"graphs": True}),
    "sharded": ((Fault("input", 3),), {"sharded": True}),
    "uneven": ((Fault("host", 0),), {"all_to_all": True}),
    "short steps": ((Fault("host", 1),), {"step_seconds": 0.05, "steps": 150}),
    "several steps a frame": ((Fault("host", 1),), {"step_seconds": 0.1, "steps": 80, "ranks": 24}),
    "hang": ((Fault("hang", 5, start=10, seconds=15),), SPLIT),
    "silent": ((Fault("silent", 2, start=10, seconds=15),), {}),
    "mismatch": ((Fault("mismatch", 1, start=10, seconds=15),), {}),
    "network": ((Fault("network", 1, start=14, size=4),), {"steps": 40}),
    "crash": ((Fault("signal", 1, start=10, restart=3),), {}),
    "lost frames": ((Fault("host", 1),), SPLIT | {"lost_frames": 0.03, "steps": 40}),
    "checkpoints": ((), {"checkpoints": Checkpoints(8, 12, False)}),
    "restart": ((), {"restart": Restart(10)}),
    "long steps": ((Fault("host", 1),), {"step_seconds": 3, "steps": 12}),
}


@cache
def frames_of(name):
    faults, options = JOBS[name]
    return list(job(*faults, **{"steps": 24} | options))


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(_packing, "LARGE_JOB_RANKS", 2)
    monkeypatch.setattr(_heartbeats, "_FEWEST", 1)


def as_columns(monkeypatch, timed, **options):
    """The cluster, and the share of its finished calls that took the general rules."""
    general, add_calls = [], _matching.add_calls
    with monkeypatch.context() as patch:
        patch.setattr(_packing, "LARGE_JOB_RANKS", 2)
        patch.setattr(_matching, "add_calls", lambda *a: general.extend(a[2]) or add_calls(*a))
        cluster = Cluster(timed, **options)
    return cluster, sum(call.totals is not None for call in general) / cluster.tallies.job("simulated").compared_calls


def counts_of(cluster):
    return [{key: (g.counts, g.reached) for key, g in each.groups.items()} for each in cluster.stage2.jobs.values()]


def verdicts(cluster):
    return sorted((f.id, f.kind, f.cause, f.ranks, f.step, f.severity, f.resolution) for f in cluster.findings)


@pytest.mark.parametrize("name", JOBS)
def test_columns_give_the_findings_and_figures_of_the_general_rules(name, monkeypatch):
    plain, (columns, general_share) = Cluster(frames_of(name)), as_columns(monkeypatch, frames_of(name))
    assert general_share < (0.9 if name == "lost frames" else 0.3)
    assert bool(plain.findings) == bool(JOBS[name][0])
    assert verdicts(columns) == verdicts(plain)
    assert {f.id: f.evidence for f in columns.findings} == {f.id: f.evidence for f in plain.findings}
    assert columns.attempts == plain.attempts
    assert counts_of(columns) == counts_of(plain)
    ours, theirs = (each.tallies.job("simulated") for each in (columns, plain))
    for figure in ("matches", "compared_calls", "missing_calls", "uncompared", "caused_ns", "dropped"):
        assert getattr(ours, figure) == getattr(theirs, figure), figure
    assert ours.waited_ns == pytest.approx(theirs.waited_ns, rel=0.01)
    for key, tally in theirs.collectives.items():
        for figure in ("transfer", "algorithm_bandwidth", "bus_bandwidth"):
            found, wanted = getattr(ours.collectives[key], figure), getattr(tally, figure)
            assert (found.counts, found.total) == (wanted.counts, pytest.approx(wanted.total))
    for attempt, heat in theirs.heats.items():
        found, wanted = (
            np.array(each.columns)[:, [each.slots.by_rank[rank] for rank in heat.slots.by_rank]]
            for each in (ours.heats[attempt], heat)
        )
        assert found.sum(axis=0) == pytest.approx(wanted.sum(axis=0), rel=0.02)
        if name != "lost frames":  # There, ranks take their origins from other collectives.
            assert np.abs(found - wanted).sum() < 0.05 * wanted.sum()


def test_a_partition_that_lags_changes_no_finding(monkeypatch):
    assert verdicts(as_columns(monkeypatch, frames_of("hang"), lag=8)[0]) == verdicts(Cluster(frames_of("hang"), lag=8))


def test_the_calls_that_wait_for_a_rank_that_never_reports_are_bounded(all_are_large):
    stages, most = Stages(), 0
    stages.stages[1]._max_open_calls = 40
    for _, one in frames_of("healthy"):
        if one.rank:
            stages.consume(0, one)
            (attempt,) = stages.stages[1].jobs.values()
            most = max(most, len(attempt.unmatched or ()))
            assert attempt.open_calls <= 40
    assert 0 < most <= 40


def steps_of(stages):
    return [(group.marks, group.step) for each in stages.stages[1].jobs.values() for group in each.groups.values()]


@pytest.mark.parametrize("name", ["hang", "graphs", "network"])
def test_restored_in_the_middle_of_a_batch_it_goes_on_as_it_would_have(name, all_are_large):
    whole, broken, waiting = Stages(), Stages(), 0
    for number, (_, one) in enumerate(frames_of(name)):
        assert broken.consume(number, one) == whole.consume(number, one)
        if number % 23 == 0:
            waiting += any(each.unmatched for each in broken.stages[1].jobs.values())
            broken = Stages(broken.saved())
            assert steps_of(broken) == steps_of(whole)
    assert waiting > 2


def summaries_of(name):
    stage = Stages().stages[0]
    for _, one in frames_of(name):
        stage.consume(one, {}, 1)
    return stage.take_summaries()["simulated"]


@pytest.mark.parametrize("name", ["attached", "graphs", "uneven"])
def test_packed_calls_come_back_from_the_topic_as_they_were(name, all_are_large):
    summaries = list(map(_packing.unpacked, summaries_of(name)))
    read = list(summaries_in(contents_of(decode_forwarded(encode_summaries("job", 0, summaries)))))
    assert sum(len(each.calls) for each in read) < sum(len(each.calls) for each in summaries) / 10
    for before, after in zip(summaries, map(_packing.unpacked, read), strict=True):
        assert after == replace(before, calls=sorted(before.calls, key=lambda call: call.totals is None))


def test_a_call_with_a_time_that_no_row_can_hold_stays_as_it_is():
    summary = next(each for each in summaries_of("healthy") if len(each.calls) > 1)
    odd = summary.calls[0] = replace(summary.calls[0], begin_ns=2**63)
    assert _packing.packed(summary).calls == [odd]


@pytest.mark.parametrize("seed", range(12))
def test_nonsense_in_calls_is_no_fault_and_leaves_no_call_waiting(seed, all_are_large):
    rng, stage = random.Random(seed), Stage2(Tallies(), {})
    extremes = [0, 1, 2**41, 2**42, 2**61, 2**62, 2**63 - 1]
    for number, summary in enumerate(summaries_of("healthy")):
        now_ns, calls = START + number * SECOND // 16, []
        for call in summary.calls:
            field = rng.choice(["begin_ns", "duration_ns", "bytes", "step", *["seq", "run"] * (seed % 2)])
            odd = replace(call, **{field: rng.choice(extremes)})
            calls += rng.choices([[call], [odd], [call, odd], []], [100, 4, seed % 3, seed % 3])[0]
        stage.consume(Forwarded(1, "job", 0, [replace(summary, calls=calls, arrived_ns=now_ns)], {0: now_ns}, 1))
        if number % 50 == 0:
            Stage2(Tallies(), {}).restore(*list(stage.pieces())[-1])
    assert stage.take_fault() is None
    assert [(each.open_calls, each.unmatched) for each in stage.jobs.values()] == [(0, None)]


def test_rows_that_are_cut_short_are_refused():
    summary = _packing.packed(next(each for each in summaries_of("healthy") if each.calls))
    with pytest.raises(FrameError, match="cut short"):
        decode_forwarded(encode_summaries("job", 0, [replace(summary, rows=summary.rows[:-1])]))


def test_a_job_with_ever_new_kinds_of_call_keeps_few(monkeypatch):
    monkeypatch.setattr(_batches, "_MOST_KINDS", 2)
    cluster, _ = as_columns(monkeypatch, frames_of("sharded"))
    assert verdicts(cluster) == verdicts(Cluster(frames_of("sharded")))


@pytest.mark.parametrize("span", [10, 2**40])
def test_columns_sort_alike_whether_or_not_they_fit_one_integer(span):
    keys = np.random.default_rng(0).integers(-2, 3, (3, 200)) * span
    assert keys.T[order_of(*keys)].tolist() == sorted(keys.T.tolist())


def turns_of(timed, partitions=1):
    """For each half second and partition: the watermark, the partition, and what stage 1 has to forward."""
    stages, waiting = [Stage1(Tallies(), trees=False) for _ in range(partitions)], timed[::-1]
    for now_ns in range(0, int(timed[-1][0]) + 40 * SECOND, SECOND // 2):
        while waiting and waiting[-1][0] <= now_ns:
            at_ns, one = waiting.pop()
            stages[one.rank % partitions].consume(one, {}, START + int(at_ns))
        for partition, stage in enumerate(stages):
            yield START + now_ns, partition, stage.take_summaries().get("simulated", [])


def topic_of(turns, partitions=1):
    return [
        record
        for now_ns, partition, summaries in turns
        for record in (
            encode_summaries("simulated", partition, summaries),
            Forwarded(1, watermarks={partition: now_ns}, partitions=partitions),
        )
    ]


def disturbed(summaries, rng):
    """With what real producers add now and then, and with repeats, gaps and clocks that are set."""
    for s in summaries:
        stack = (StackFrame("train.py", rng.randrange(3), "main"),)
        changes = [
            {"stack": stack, "local_rank": rng.randrange(2), "started_ns": s.sent_ns - rng.randrange(99) * SECOND},
            {"samples": (Sample(stack, SECOND),)},
            {"sent_ns": s.sent_ns + rng.choice([-5, 100]) * SECOND},
            {"arrived_ns": s.arrived_ns - 6 * SECOND},
            {"progress": [replace(entry, unreached=entry.entered) for entry in s.progress[::-1]]},
            {"progress": s.progress[1:]},
            {"progress": []},
            {"node": rng.choice([None, "another"])},
            {"phase": "evaluation"},
            {"step": None},
            {"events": 1},
            {"world_size": 2},
        ]
        odd = replace(s, **rng.choice(changes))
        yield from rng.choices([[s], [odd], [s, s], []], [20, 5, 1, 0.2])[0]


def with_a_side_group(summaries, _):
    """It is the busiest in every other frame."""
    return [replace(s, progress=s.progress + [Progress("side", 10**6, 10**6)] * (s.seq % 2)) for s in summaries]


CHANGES = {
    "none": lambda summaries, _: summaries,
    "disturbed": disturbed,
    "side group": with_a_side_group,
    "no progress": lambda summaries, _: [replace(s, progress=[]) for s in summaries],
    "replayed": lambda summaries, _: [replace(s, arrived_ns=START + s.arrived_ns // 100) for s in summaries],
}
CASES = [(name, change) for name in JOBS if name != "short steps" for change in ("none", "disturbed")]
CASES += [(name, change) for name in ("hang", "long steps") for change in ("side group", "no progress", "replayed")]


@pytest.mark.parametrize(("name", "change"), CASES)
def test_heartbeats_as_columns_leave_the_state_that_they_leave_one_by_one(name, change, all_are_large, monkeypatch):
    columns, plain, rng = Stage2(Tallies(), {}), Stage2(Tallies(), {}), random.Random(name)
    applied, apply = [], _members.apply
    monkeypatch.setattr(_members, "apply", lambda *a: applied.append(a[3].watermarks is plain.watermarks) or apply(*a))
    for number, (now_ns, _, summaries) in enumerate(turns_of(frames_of(name))):
        summaries = list(CHANGES[change](summaries, rng))
        columns.consume(replace(decode_forwarded(encode_summaries("job", 0, summaries)), watermarks={0: now_ns}))
        plain.consume(Forwarded(1, "job", 0, summaries, {0: now_ns}))
        assert columns.take_changes() == plain.take_changes()
        assert (columns.take_fault(), plain.take_fault()) == (None, None)
        if number % 3 == 0:  # Saving reads every rank's progress, which must not be all that keeps it right.
            assert list(columns.pieces()) == list(plain.pieces())
    assert columns._tallies.job("job").dropped == plain._tallies.job("job").dropped
    assert applied.count(False) < (0.7 if change == "none" else 0.9) * applied.count(True)


@pytest.mark.parametrize("name", ["healthy", "sharded", "uneven", "short steps", "graphs", "network", "lost frames"])
def test_collectives_that_are_added_a_stretch_at_a_time_leave_the_same_state(name, all_are_large, monkeypatch):
    turns, stretched, single = list(turns_of(frames_of(name))), Stage2(Tallies(), {}), Stage2(Tallies(), {})
    counts, add_to_step = [], _steps.add_to_step
    monkeypatch.setattr(_steps, "add_to_step", lambda *a: counts.append(a[5]) or add_to_step(*a))
    for now_ns, _, summaries in turns:
        with monkeypatch.context() as patch:
            patch.setattr(_lost_time, "_MANY_RANKS", 2)
            stretched.consume(Forwarded(1, "job", 0, summaries, {0: now_ns}))
        with monkeypatch.context() as patch:
            patch.setattr(_steps, "ends_only_at_marks", lambda *_: False)
            single.consume(Forwarded(1, "job", 0, summaries, {0: now_ns}))
        assert list(stretched.pieces()) == list(single.pieces())
    assert name != "healthy" or max(counts) > 1


@pytest.mark.parametrize("name", ["hang", "crash", "attached", "checkpoints"])
@pytest.mark.parametrize("trouble", [{}, {"most_bytes": 30_000}, {"crashes": range(5, 400, 37)}])
def test_behind_a_backlog_columns_give_the_findings_of_a_small_job_that_keeps_up(name, trouble, request):
    wanted = Reader(topic_of(turns_of(frames_of(name), 2), 2))
    request.getfixturevalue("all_are_large")
    one_by_one = topic_of(sorted(turns_of(frames_of(name), 2), key=lambda turn: turn[1]), 2)
    assert any(decode_forwarded(record).parts for record in one_by_one[::2])
    found = Reader(one_by_one, **trouble)
    assert (found.verdicts, found.attempts) == (wanted.verdicts, wanted.attempts)
    assert found.most_bytes > 0
    assert bool(found.rereads) == ("most_bytes" in trouble)


@pytest.mark.parametrize(("upgraded", "fewest"), [((0, 1), 1), ((0,), 1), ((1,), 1), ((0, 1), 2)])
@pytest.mark.parametrize("name", JOBS)
def test_a_release_that_reads_no_columns_accuses_nobody_else_and_loses_no_job(name, upgraded, fewest, monkeypatch):
    monkeypatch.setattr(_packing, "LARGE_JOB_RANKS", 2)
    monkeypatch.setattr(_heartbeats, "_FEWEST", fewest)
    turns = list(turns_of(frames_of(name), 2))
    wanted, topic = Reader(topic_of(turns, 2)), topic_of(turns, 2)
    for at, (_, partition, summaries) in enumerate(turns):
        if partition in upgraded and at > 8:
            summaries = msgspec.msgpack.decode(topic[2 * at], type=Forwarded).summaries
        topic[2 * at] = Forwarded(1, "simulated", partition, summaries)
    found = Reader(topic)
    accused, guilty = ({(f.kind, f.cause, *f.ranks) for f in each.found.values()} for each in (found, wanted))
    assert accused <= guilty
    assert name not in ("hang", "silent", "crash") or accused == guilty
    assert found.attempts == wanted.attempts


def test_a_detector_that_reads_no_columns_is_told_of_every_summary(all_are_large, monkeypatch):
    told, turns = [], list(turns_of(frames_of("healthy")))
    monkeypatch.setattr(TensorChanged, "reads", (Reported,))
    monkeypatch.setattr(TensorChanged, "judge", lambda _, observation, held: told.append(observation.summary) or held)
    Reader(topic_of(turns))
    assert [(s.source, s.seq) for s in told] == [(s.source, s.seq) for *_, summaries in turns for s in summaries]


def test_a_small_job_is_encoded_without_the_field_for_columns():
    summaries = summaries_of("healthy")
    assert len(msgspec.msgpack.decode(data := encode_summaries("job", 0, summaries))) == 6
    assert decode_forwarded(data) == Forwarded(1, "job", 0, summaries)


def columns_with_calls():
    contents = contents_of(decode_forwarded(encode_summaries("job", 0, summaries_of("healthy"))))
    return max((each for each in contents if type(each) is Heartbeats and each.kinds), key=lambda each: len(each.rank))


@pytest.mark.parametrize(
    "flaw",
    [
        *(lambda beats, name=name: {name: getattr(beats, name)[1:]} for name in Heartbeats.__struct_fields__[4:]),
        lambda beats: {name: getattr(beats, name)[:0] for name in Heartbeats.__struct_fields__[4:]},
        lambda beats: {"samples": [[(len(beats.stacks), 1)]] * len(beats.rank)},
        lambda beats: {"stack": [-1] * len(beats.rank)},
        lambda beats: {"sent_ns": [None] * len(beats.rank)},
        lambda beats: {"process": beats.rank},
    ],
)
def test_malformed_columns_are_refused(flaw, all_are_large):
    beats = columns_with_calls()
    assert decode_forwarded(msgspec.msgpack.encode(Forwarded(1, "job", parts=[beats]))).parts == [beats]
    with pytest.raises(FrameError) as refusal:
        decode_forwarded(msgspec.msgpack.encode(Forwarded(1, "job", parts=[replace(beats, **flaw(beats))])))
    assert refusal.value.reason == "bad_summary"


def test_progress_that_cannot_be_read_says_nothing(all_are_large):
    beats, stage = columns_with_calls(), Stage2(Tallies(), {})
    stage.consume(Forwarded(1, "job", parts=[replace(beats, progress=[b"\x91\x07"] * len(beats.rank))]))
    (attempt,) = stage.jobs.values()
    assert ({len(member.progress) for member in attempt.members.values()}, stage.take_fault()) == ({0}, None)
