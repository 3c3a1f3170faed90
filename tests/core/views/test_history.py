"""What is kept of jobs after their state has gone, and how replicas come to agree on it."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from launchtree.core._limits import DAY_NS
from launchtree.core.compare.ledger._series import MAX_STRETCHES
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._job_life import life_of
from launchtree.core.views._listing import lines_of
from launchtree.core.views.history._store import History
from launchtree.simulation._faults import parse_fault
from launchtree.simulation._scenario import Checkpoints
from launchtree.stream._embedded import Embedded
from launchtree.web._page import saved_page
from launchtree.wire._history import Attempt, Course, HeatGrid, Resolved, Share, key_of
from tests.core.making import SECOND
from tests.core.stages import START, job
from tests.release.released import lost
from tests.running import play

STORED = Path(__file__).with_name("history-1.jsonl").read_bytes().splitlines()
"""The topic's values for one job, as the first release with a history wrote them. It never changes."""


def played(timed, **more):
    engine = Embedded(detail=False)
    return engine, play(engine, timed, START, **more)


def stored():
    history = History(2**20)
    for line in STORED:
        history.read(None, line, START)
    return history


def record(kind):
    return next(kept.record() for kept in stored().frozen().values() if kept.kind is kind)


def test_a_stored_history_opens_whole():
    history = stored()
    assert {kept.kind for kept in history.frozen().values()} == {Attempt, Course, HeatGrid, Share, Resolved}
    for kept, line in zip(history.frozen().values(), STORED, strict=True):
        assert lost(json.loads(line), json.loads(msgspec.json.encode(kept.record()))) == []
    cluster = Cluster(START, history.frozen(), [])
    assert [attempt.state for attempt in life_of(cluster, "kept").attempts] == ["failed", "finished"]
    assert b"died of SIGKILL" in saved_page(cluster)


def test_a_long_life_is_thinned_and_still_adds_up_to_its_ledger():
    saving = Checkpoints(100, 20)
    engine, _ = played(job(parse_fault("hang:1:start=250,seconds=30"), ranks=2, steps=420, checkpoints=saving))
    (attempt,) = life_of(engine.cluster(), "simulated").attempts
    stretches, account = attempt.stretches, next(iter(engine.stage2.jobs.values())).life.account
    assert MAX_STRETCHES // 2 <= len(stretches) <= MAX_STRETCHES
    assert [each.first for each in stretches] == list(range(0, 420, 8))
    assert [sum(column) for column in zip(*(each.parts_ns for each in stretches), strict=True)] == pytest.approx(
        account.parts_ns
    )
    pauses = [(each.first, cause, ns / SECOND) for each in stretches[1:] for cause, ns in each.pauses_ns.items()]
    saves = [(first, "checkpoint", pytest.approx(20, abs=1)) for first in (96, 200, 296, 400)]
    assert pauses == [*saves[:2], (248, "hang", pytest.approx(30, abs=1)), *saves[2:]]


def test_a_new_owner_goes_on_with_the_same_steps():
    timed = list(job(ranks=2, steps=120))
    before, after = played(timed[: len(timed) // 2], after=0)[0], Embedded(detail=False)
    for old, new in ((before.stage1, after.stage1), (before.stage2, after.stage2)):
        for piece in old.pieces():
            new.restore(*piece)
    play(after, timed[len(timed) // 2 :], START)
    moved, unbroken = (life_of(engine.cluster(), "simulated").attempts for engine in (after, played(timed)[0]))
    assert [replace(each, at_ns=0) for each in moved[0].stretches] == [
        replace(each, at_ns=0) for each in unbroken[0].stretches
    ]


def test_a_job_that_comes_and_goes_while_nobody_looks_is_in_the_history_with_its_finding():
    engine, now_ns = played(job(parse_fault("input:1"), steps=16))
    for hours in range(1, 5):
        engine.tick(now_ns + hours * 3600 * SECOND)
    engine.process.recent.expire(2**62)
    assert (engine.stage2.jobs, engine.findings()) == ({}, [])
    cluster = engine.cluster()
    life = life_of(cluster, "simulated")
    assert ([(a.state, a.steps) for a in life.attempts], len(life.heat.rows)) == ([("finished", 16)], 4)
    assert cluster.finding(life.findings[0].id).evidence.parts


def test_a_provisional_attempt_is_withdrawn_once_the_real_one_runs():
    timed, engine = list(job(parse_fault("not_started:1:seconds=8"), ranks=2, steps=4)), Embedded(detail=False)
    own, other = engine.process.history, History(2**20)
    own._shared = True

    def passed_on():
        engine.cluster()
        for key, value in own.take_unsent(100).items():
            other.read(msgspec.json.encode(key), value, START)
        return [row.state for row in Cluster(START, other.frozen(), []).rows()]

    play(engine, [each for each in timed if each[0] < 5 * SECOND], START, after=0)
    assert passed_on() == ["starting"]
    play(engine, [each for each in timed if each[0] >= 5 * SECOND], START)
    assert passed_on() == ["finished"]


def test_an_older_record_changes_nothing_and_has_its_owner_write_the_newer_again():
    history, newer = History(2**20, shared=True), record(Attempt)
    history.post(newer, START)
    assert list(history.take_unsent(9)) == [key_of(newer)]
    history.read(None, msgspec.json.encode(newer), START)
    assert history.take_unsent(9) == {}
    history.read(None, msgspec.json.encode(replace(newer, state="running", clock_ns=newer.clock_ns - 1)), START)
    assert history.take_unsent(9) == {key_of(newer): msgspec.json.encode(newer)}


@pytest.mark.parametrize("value", [b"", b"\xff", b"[]", b'{"record": "of a later release"}', b'{"record": "attempt"}'])
def test_a_record_that_cannot_be_read_is_counted_and_costs_nothing_else(value):
    history = stored()
    history.read(b"key", value, START)
    assert (len(history), history.dropped["unreadable"]) == (len(STORED), 1)


def test_history_goes_after_30_days():
    history = stored()
    history.expire(START + 29 * DAY_NS)
    assert len(history) == len(STORED)
    history.expire(START + 31 * DAY_NS)
    assert len(history) == 0


def test_without_room_the_oldest_goes_and_heat_maps_before_attempts():
    history, records = History(200_000), [record(Attempt), record(HeatGrid)]
    for day in range(200):
        for each in records:
            history.post(replace(each, job=str(day)), START + day * DAY_NS // 10)
    kept = history.frozen().values()
    attempts, heats = ([int(each.job) for each in kept if each.kind is kind] for kind in (Attempt, HeatGrid))
    assert sum(each.size for each in kept) <= 200_000
    assert (attempts, history.dropped["evicted"]) == (list(range(attempts[0], 200)), 400 - len(kept))
    assert attempts[0] < heats[0] < heats[-1] == 199


def test_an_attempt_that_nobody_writes_any_more_is_not_shown_as_running_well():
    history = History(2**20)
    history.post(replace(record(Attempt), state="running", ended_ns=None), START)
    fresh, old = (lines_of(Cluster(START + seconds * SECOND, history.frozen(), []))[0] for seconds in (60, 600))
    assert [(line.stale, line.concern) for line in (fresh, old)] == [(False, None), (True, "unheard")]
    assert [row.stale for row in Cluster(START + 600 * SECOND, history.frozen(), []).rows()] == [True]


def test_an_attempts_name_that_is_used_again_replaces_nothing_and_inherits_no_finding():
    engine, now_ns = played(job(parse_fault("signal:1"), steps=8))
    for hours in range(1, 5):
        engine.tick(now_ns + hours * 3600 * SECOND)
    again = [(at, replace(frame, source=f"again/{frame.source}")) for at, frame in job(steps=6)]
    play(engine, again, START + DAY_NS)
    cluster = engine.cluster()
    life = life_of(cluster, "simulated")
    assert [(a.attempt, a.state, len(a.findings)) for a in life.attempts] == [
        ("seed0-0", "failed", 1),
        ("seed0-0", "finished", 0),
    ]
    assert (life.line.concern, [row.state for row in cluster.rows(engine.jobs())]) == (None, ["failed", "finished"])
    assert life_of(cluster, "simulated", life.attempts[0].handle).heat.created_ns < START + DAY_NS


def test_figures_are_written_less_often_as_jobs_age_and_a_change_of_state_at_once():
    engine, written = Embedded(detail=False), []
    chronicle = engine.process._chronicle
    for at, frame in job(ranks=2, steps=1200):
        play(engine, [(at, frame)], START, after=0)
        if any(task.func.__name__ == "_write" for _, task in chronicle.due([engine.stage2], START + int(at))):
            written.append(at / SECOND)
    assert sum(at < 20 for at in written) >= 8
    assert 9 <= sum(300 <= at < 600 for at in written) <= 11
    assert written[-1] == at / SECOND
