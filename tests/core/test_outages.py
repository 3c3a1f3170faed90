"""Frames that wait in their producers through an outage are judged as if they had come on time."""

from itertools import accumulate

import pytest

from launchtree.core._outages import Outages
from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.core.views._jobs import attempt_rows
from launchtree.simulation._faults import Fault
from launchtree.simulation._scenario import Checkpoints
from launchtree.wire._encoding import encode_summaries
from launchtree.wire._summaries import Forwarded
from tests.core.making import MS, SECOND, frame
from tests.core.reading import Reader
from tests.core.stages import START, job

BOTH = (0, 1)


def topic_of(
    timed, down=(), begin=0, back=(0,) * 4, *, reads=True, again=(0, (0,) * 4), says=False, apart=False, paused=(0, 0)
):
    """Even ranks and odd ranks have a partition each. Those `down` are so from `begin` until a rank is `back`.

    Unless stage 1 `reads` meanwhile, it gets to all of it afterwards. `again` is a second `begin` and `back`.
    If a producer `says` how long a frame waited, that is without the last 0.4 s for each of its rank's number.
    With `apart` each rank has its own partition. While stage 1 is `paused`, it learns of no idle partition.
    """
    count = 4 if apart else 2
    ticks = range(-2 * SECOND, 200 * SECOND, SECOND // 2)
    log = [(at, at, one) for at in ticks for one in range(count) if reads or not 0 < at <= 150 * SECOND]
    log = [each for each in log if not paused[0] < each[0] / SECOND < paused[1]]
    timed = list(timed)
    dues = accumulate((int(at) for at, _ in timed), max)
    timed = [(due, due, one) for due, (_, one) in zip(dues, timed, strict=True)]
    for since, until in ((begin, back), again):
        log = [(at, due, one) for at, due, one in log if one not in down or not since < at / SECOND < min(until)]
        timed = [
            (
                until[one.rank] * SECOND if one.rank % count in down and since < at / SECOND < until[one.rank] else at,
                due,
                one,
            )
            for at, due, one in timed
        ]
    log += timed
    stages, topic = [Stage1(Tallies(), trees=False) for _ in range(count)], []
    outages = [Outages(stage) for stage in stages]
    for at, due, one in sorted(log, key=lambda each: each[0]):
        own = one if isinstance(one, int) else one.rank % count
        if one is own:
            outages[own].advance(START + at)
        else:
            outages[own].consume(one, {}, START + at, says * max(0, at - due - one.rank * 400 * MS))
        topic += [encode_summaries(name, own, each) for name, each in stages[own].take_summaries().items()]
        if one is own:
            topic.append(Forwarded(1, watermarks={own: outages[own].watermark_ns}, partitions=count))
    return topic


@pytest.mark.parametrize("reads", [True, False])
@pytest.mark.parametrize(("down", "begin", "back"), [(BOTH, 3, (40, 44, 42, 41)), ((1,), 9, (17, 17, 17, 19))])
@pytest.mark.parametrize(
    "fault",
    [Fault(kind, 1, start=12, seconds=14) for kind in ("hang", "silent", "transfer")] + [Fault("host", 1)],
    ids=lambda fault: fault.kind,
)
def test_an_outage_changes_no_finding(fault, down, begin, back, reads):
    timed = list(job(fault, steps=80))
    undisturbed, disturbed = Reader(topic_of(timed)), Reader(topic_of(timed, down, begin, back, reads=reads))
    assert len(undisturbed.verdicts) == 1
    assert disturbed.verdicts == undisturbed.verdicts
    assert disturbed.attempts == undisturbed.attempts
    assert disturbed.tallies.dropped() == undisturbed.tallies.dropped()


@pytest.mark.parametrize("begin", [4.5, 5.5, 6, 6.5, 7.5])
@pytest.mark.parametrize(("down", "back"), [(BOTH, (60, 64, 62, 61)), (BOTH, (14, 15, 14, 14)), ((0,), (17,) * 4)])
def test_a_rank_that_fell_silent_as_an_outage_began_is_named(begin, down, back):
    timed = list(job(Fault("silent", 1, start=12, seconds=15), steps=40))
    undisturbed = Reader(topic_of(timed))
    assert [cause for _, _, cause, *_ in undisturbed.verdicts.values()] == ["silent"]
    assert Reader(topic_of(timed, down, begin, back, says=True)).verdicts == undisturbed.verdicts


def test_a_rank_that_falls_silent_soon_after_a_short_outage_in_which_its_job_began_is_named():
    timed = list(job(Fault("silent", 2, seconds=15)))
    undisturbed = Reader(topic_of(timed))
    assert [cause for _, _, cause, *_ in undisturbed.verdicts.values()] == ["silent"]
    assert Reader(topic_of(timed, BOTH, 0.2, (4,) * 4, says=True)).verdicts == undisturbed.verdicts


@pytest.mark.parametrize("seconds", [15, 25])
@pytest.mark.parametrize(
    ("down", "begin", "back"), [(BOTH, 0.7, (5, 5, 5, 3)), ((0,), 1, (7,) * 4), (BOTH, 3, (6,) * 4)]
)
def test_a_rank_that_is_back_from_a_short_outage_and_says_no_more_is_silent(down, begin, back, seconds):
    timed = list(job(Fault("silent", 2, start=6, seconds=seconds)))
    undisturbed = Reader(topic_of(timed))
    assert [cause for _, _, cause, *_ in undisturbed.verdicts.values()] == ["silent"]
    assert Reader(topic_of(timed, down, begin, back, says=True)).verdicts == undisturbed.verdicts


@pytest.mark.parametrize("kind", ["hang", "transfer", "mismatch"])
def test_a_partition_that_a_job_has_no_rank_in_hides_no_hang_after_an_outage(kind):
    timed = list(job(Fault(kind, 1, seconds=15)))
    topic = []
    for record in topic_of(timed, BOTH, 0.2, (4, 4, 5, 5), says=True):
        if isinstance(record, Forwarded):
            now_ns = max(record.watermarks.values())
            third_ns = now_ns if now_ns > START + 40 * SECOND else min(now_ns, START + 13 * SECOND // 2)
            record = Forwarded(1, watermarks={**record.watermarks, 2: third_ns}, partitions=3)
        topic.append(record)
    undisturbed = Reader(topic_of(timed))
    assert "hang" in [kind for _, kind, *_ in undisturbed.verdicts.values()]
    assert Reader(topic).verdicts == undisturbed.verdicts


def test_a_rank_whose_frames_were_dropped_in_an_outage_was_not_silent():
    timed = job(steps=30, checkpoints=Checkpoints(10, 30, False))
    kept = [(at, one) for at, one in timed if one.rank or not 3 * SECOND < at < 30 * SECOND]
    assert Reader(topic_of(kept, BOTH, 3, (60,) * 4, says=True)).verdicts == {}


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize("back", [(50, 54, 52, 51), (22, 20, 25, 21), (90, 80, 81, 85)])
@pytest.mark.parametrize(
    "fault",
    [
        *(Fault(kind, 1, start=4, seconds=15) for kind in ("hang", "silent", "transfer", "mismatch")),
        *(Fault(kind, 1, start=2) for kind in ("host", "device")),
        *(Fault(kind, 1, start=12, restart=4) for kind in ("exception", "signal", "exit_status")),
    ],
    ids=lambda fault: fault.kind,
)
def test_a_job_that_begins_in_an_outage_is_dated_by_how_long_its_frames_waited(fault, back, attached):
    timed = list(job(fault, steps=40, attached=attached))
    undisturbed, disturbed = Reader(topic_of(timed)), Reader(topic_of(timed, BOTH, -1, back, says=True))
    assert undisturbed.verdicts
    assert disturbed.verdicts == undisturbed.verdicts
    assert disturbed.attempts == undisturbed.attempts


@pytest.mark.parametrize("late", range(4))
@pytest.mark.parametrize("begin", [-1, 2])
def test_a_rank_that_is_back_too_late_to_be_dated_is_heard_out(late, begin):
    """Its peers wait through rank 0's checkpoint."""
    back = [65 if rank == late else 40 for rank in range(4)]
    timed = job(steps=30, checkpoints=Checkpoints(10, 30, False), attached=True)
    disturbed = Reader(topic_of(timed, BOTH, begin, back, says=True))
    assert disturbed.verdicts == {}
    assert [state for _, _, state, _ in disturbed.attempts] == ["finished"]


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize("begin", [2, 6, 14])
def test_a_rank_that_is_back_later_than_stage_1_waits_is_not_silent(begin, first):
    """Only rank 0 declares the checkpoint, so the others' waiting has no excuse until it is heard."""
    back = [20 + 9 * ((rank - first) % 4) for rank in range(4)]
    timed = job(steps=30, checkpoints=Checkpoints(10, 30, False))
    assert Reader(topic_of(timed, BOTH, begin, back)).verdicts == {}


def beating(*seconds):
    outages = Outages(Stage1(Tallies()))
    for seq, second in enumerate(seconds):
        outages.consume(frame(seq, sent_ns=second * SECOND), {}, START + second * SECOND)
    return outages


def test_a_source_that_does_not_come_back_holds_the_watermark_for_15_seconds():
    outages = beating(0, 1)
    for second in range(100, 120):
        outages.advance(START + second * SECOND)
        assert outages.watermark_ns == START + (1 if second < 115 else second) * SECOND


def test_a_partition_without_sources_that_is_taken_over_after_an_outage_waits_for_newcomers():
    outages = Outages(Stage1(Tallies()), START)
    outages.advance(START + 60 * SECOND)
    assert outages.watermark_ns == START


def test_a_new_replica_learns_of_an_outage_from_a_first_frame_that_waited():
    outages = Outages(stage := Stage1(Tallies()))
    for rank, waited in enumerate((20, 50)):
        outages.consume(frame(0, rank=rank, sent_ns=1), {}, START + 60 * SECOND, waited * SECOND)
    ((first, second),) = stage.take_summaries().values()
    assert (first.arrived_ns, second.arrived_ns) == (START + 40 * SECOND, START + 10 * SECOND)
    assert outages.watermark_ns < START


def test_a_source_that_only_paused_holds_nothing_up():
    assert beating(0, 1, 5).watermark_ns == START + 5 * SECOND


@pytest.mark.parametrize("restart", [None, 4])
@pytest.mark.parametrize("kind", ["exception", "signal", "exit_status", "cancel"])
def test_an_attempt_that_ends_in_an_outage_waits_for_its_witnesses(kind, restart):
    """Theirs are first frames, which stage 1 cannot date."""
    timed = list(job(Fault(kind, 1, start=12, restart=restart), steps=30))
    undisturbed, disturbed = Reader(topic_of(timed)), Reader(topic_of(timed, BOTH, 3, (70, 74, 72, 71)))
    assert disturbed.verdicts == undisturbed.verdicts
    assert disturbed.attempts == undisturbed.attempts
    ends = [min(row.ended_ns for row in attempt_rows([each.stage])) for each in (disturbed, undisturbed)]
    assert ends[0] == pytest.approx(ends[1], abs=SECOND)


def test_an_outage_does_not_count_towards_the_minute_that_a_new_attempt_must_run():
    timed = list(job(Fault("signal", 1, start=4, restart=2), steps=30))
    assert Reader(topic_of(timed, BOTH, 12, (80,) * 4)).verdicts == Reader(topic_of(timed)).verdicts


def test_a_second_outage_before_all_are_back_is_part_of_the_first():
    timed = job(steps=30, checkpoints=Checkpoints(10, 30, False))
    assert Reader(topic_of(timed, BOTH, 4, (22, 14, 14, 14), again=(19, (48, 40, 40, 40)))).verdicts == {}


def test_a_source_that_has_died_is_not_awaited_from_one_gap_to_the_next_for_ever():
    outages = beating(0, 1)
    for second in range(4, 60, 4):
        outages.advance(START + second * SECOND)
    assert outages.watermark_ns == START + 56 * SECOND


@pytest.mark.parametrize(
    ("first", "second"),
    [((20, (35, 33, 35, 32)), (37, (53, 43, 53, 53))), ((2, (99, 10, 10, 10)), (30, (99, 95, 95, 95)))],
    ids=["while newcomers are awaited", "while a rank is still overdue"],
)
def test_a_second_outage_gets_nobody_accused(first, second):
    timed = job(steps=30, checkpoints=Checkpoints(10, 30, False))
    assert Reader(topic_of(timed, BOTH, *first, again=second, says=True)).verdicts == {}


def test_a_second_outage_while_newcomers_are_awaited_does_not_move_the_blame():
    timed = list(job(Fault("hang", 1, start=12, seconds=40), steps=40))
    disturbed = Reader(topic_of(timed, BOTH, -1, (5,) * 4, again=(6, (15, 15, 22, 15)), says=True))
    assert disturbed.verdicts == Reader(topic_of(timed)).verdicts != {}


@pytest.mark.parametrize("paused", [(7, 10), (5, 150)])
def test_a_rebalance_or_a_backlog_hides_no_silent_rank_that_is_alone_in_its_partition(paused):
    timed = list(job(Fault("silent", 1, start=12, seconds=30), steps=40))
    assert Reader(topic_of(timed, apart=True, paused=paused)).verdicts == Reader(topic_of(timed)).verdicts != {}


@pytest.mark.parametrize("late", range(4))
def test_a_rank_that_is_alone_in_its_partition_gets_its_minute_after_an_outage_that_its_peers_had_too(late):
    back = [65 if rank == late else 30 for rank in range(4)]
    timed = job(steps=30, checkpoints=Checkpoints(10, 30, False))
    assert Reader(topic_of(timed, range(4), 2, back, says=True, apart=True)).verdicts == {}
