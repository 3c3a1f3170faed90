"""A large job's calls are matched as columns, with the results of the general rules."""

import random
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

from launchtree.core._stage2 import Stage2
from launchtree.core.compare import _matching
from launchtree.core.compare.columns import _batches
from launchtree.core.compare.columns._sorting import order_of
from launchtree.core.measure._tallies import Tallies
from launchtree.simulation._faults import Fault
from launchtree.simulation._scenario import Checkpoints, Restart
from launchtree.wire import _packing
from launchtree.wire._decoding import FrameError, decode_forwarded
from launchtree.wire._encoding import encode_summaries
from launchtree.wire._summaries import Forwarded
from tests.core.making import SECOND
from tests.core.stages import START, Cluster, Stages, job

SPLIT = {"ranks": 8, "tensor_parallel": 2, "pipeline_parallel": 2}
JOBS = {
    "healthy": ((), SPLIT),
    "attached": ((Fault("host", 1),), {"attached": True}),
    "graphs": ((Fault("device", 2),), {"graphs": True}),
    "sharded": ((Fault("input", 3),), {"sharded": True}),
    "uneven": ((Fault("host", 0),), {"all_to_all": True}),
    "short steps": ((Fault("host", 1),), {"step_seconds": 0.05, "steps": 150}),
    "hang": ((Fault("hang", 5, start=10, seconds=15),), SPLIT),
    "mismatch": ((Fault("mismatch", 1, start=10, seconds=15),), {}),
    "network": ((Fault("network", 1, start=14, size=4),), {"steps": 40}),
    "crash": ((Fault("signal", 1, start=10, restart=3),), {}),
    "lost frames": ((Fault("host", 1),), SPLIT | {"lost_frames": 0.03, "steps": 40}),
    "checkpoints": ((), {"checkpoints": Checkpoints(8, 12, False)}),
    "restart": ((), {"restart": Restart(10)}),
}


@cache
def frames_of(name):
    faults, options = JOBS[name]
    return list(job(*faults, **{"steps": 24} | options))


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(_packing, "LARGE_JOB_RANKS", 2)


def as_columns(monkeypatch, timed, **options):
    """The cluster, and the share of its finished calls that took the general rules."""
    general, add_calls = [], _matching.add_calls
    with monkeypatch.context() as patch:
        patch.setattr(_packing, "LARGE_JOB_RANKS", 2)
        patch.setattr(_matching, "add_calls", lambda *a: general.extend(a[2]) or add_calls(*a))
        cluster = Cluster(timed, **options)
    return cluster, sum(call.totals is not None for call in general) / cluster.tallies.job("simulated").compared_calls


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
            np.array(each.columns)[:, [each.slots[rank] for rank in heat.slots]] for each in (ours.heats[attempt], heat)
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


@pytest.mark.parametrize("name", ["hang", "graphs"])
def test_restored_in_the_middle_of_a_batch_it_goes_on_as_it_would_have(name, all_are_large):
    whole, broken, waiting = Stages(), Stages(), 0
    for number, (_, one) in enumerate(frames_of(name)):
        assert broken.consume(number, one) == whole.consume(number, one)
        if number % 23 == 0:
            waiting += any(each.unmatched for each in broken.stages[1].jobs.values())
            broken = Stages(broken.saved())
    assert waiting > 2


def summaries_of(name):
    stage = Stages().stages[0]
    for _, one in frames_of(name):
        stage.consume(one, {}, 1)
    return stage.take_summaries()["simulated"]


@pytest.mark.parametrize("name", ["attached", "graphs", "uneven"])
def test_packed_calls_come_back_from_the_topic_as_they_were(name, all_are_large):
    summaries = summaries_of(name)
    read = decode_forwarded(encode_summaries("job", 0, summaries)).summaries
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
