"""Nothing vanishes, and nothing is kept for ever."""

import pytest

from launchtree.core import _limits as limits
from launchtree.stream._embedded import Embedded
from launchtree.wire._events import Communication, Launch, OpInfo, Task
from tests.core.making import SECOND, collective, frame, ran, spans
from tests.running import run_frames


def consume(*frames):
    engine = Embedded(trees=True)
    for one in frames:
        engine.consume(one, {}, 0)
    return engine


def test_what_is_left_over_expires_by_its_sources_clock_and_is_counted_by_reason():
    leftovers = [
        *collective(0, 1),
        Task(7, 10, 0, 3, 2),
        Communication(7, 20, 21),
        Task(7, 30, 0, 3, 3),
        Communication(7, 30, 31),
        OpInfo(7, 40, "send"),
        ran(9, 50, 60),
        ran(2, 60, 50),
    ]
    engine = consume(frame(0, leftovers, sent_ns=0), *(frame(n, sent_ns=n * 50 * SECOND) for n in range(1, 12)))
    assert engine.stage1.take_trees() == []
    for n in range(12, 15):
        engine.consume(frame(n, sent_ns=n * 50 * SECOND), {}, 0)
    assert spans(engine.stage1.take_trees()) == [(None, None)]
    assert engine.report().dropped == {
        "empty_communication": 1,
        "end_before_begin": 1,
        "execution_without_task": 1,
        "task_without_execution": 3,
        "unclaimed_communication": 1,
        "unclaimed_op_info": 1,
        "unclaimed_task": 1,
        "unfinished_tree": 1,
    }
    assert +engine.stage1.cache_sizes() == {"sources": 1, "threads": 1}


def test_one_wild_timestamp_expires_nothing():
    frames = [frame(0, collective(0, 1), sent_ns=5), frame(1, sent_ns=2**62), frame(2, [ran(1, 8, 9)], sent_ns=10)]
    assert spans(run_frames(frames)[1]) == [(8, 9)]


def kernel(at, task):
    return Task(7, at, 0, 3, task), Launch(7, at, at, "k"), ran(task, at, at + 1)


@pytest.mark.parametrize(("apart", "dropped"), [(1000, {}), (10**5, {"truncated_communication": 1})])
def test_a_communication_around_many_compute_launches_is_whole_or_counted(apart, dropped):
    events = [event for n in range(300) for event in kernel(n * apart, n)]
    engine, (tree,) = run_frames(
        [frame(0, [*events, Communication(7, 0, 300 * apart), Launch(7, 0, 300 * apart, "l")])]
    )
    assert (len(tree.communications[0].tasks) == 300, engine.report().dropped) == (not dropped, dropped)


def test_compute_leaves_only_a_short_tail_and_no_drops():
    events = [e for n in range(5000) for e in kernel(n * 10**5, n)]
    engine = consume(frame(0, events))
    assert engine.stage1.cache_sizes()["unclaimed"] <= 2 * limits.COMPUTE_TAIL
    engine.stage1.close_all(0)
    assert engine.report().dropped == {}


def test_caches_are_bounded_in_size_while_the_clock_stands_still():
    count = limits.MAX_UNPAIRED + 1000
    engine = consume(frame(0, [Task(7, 0, 0, 3, n) for n in range(count)]), frame(1, [ran(0, 0, 0, stream=9)] * count))
    sizes = engine.stage1.cache_sizes()
    assert sizes["unclaimed"] <= limits.MAX_UNCLAIMED * 1.5
    assert sizes["unpaired"] <= limits.MAX_UNPAIRED
    engine.stage1.close_all(0)
    assert engine.report().dropped == dict.fromkeys(
        ["execution_without_task", "task_without_execution", "unclaimed_task"], count
    )


def test_tree_ids_stay_unique_when_threads_are_evicted():
    threads = [*range(limits.MAX_THREADS + 1), 0]
    events = [
        e
        for n, thread in enumerate(threads)
        for e in (*collective(10 * n, n, thread=thread), ran(n, 10 * n + 5, 10 * n + 6))
    ]
    engine, trees = run_frames([frame(0, events)])
    assert len({tree.id for tree in trees}) == len(threads)
    assert engine.report().dropped["thread_evicted"]


@pytest.mark.parametrize(
    ("seqs", "dropped"),
    [
        ([5, 6, 7], {}),
        ([0, 1, 4, 5], {"lost_frame": 2}),
        ([0, 1, 2, 1, 2, 3], {"duplicate_frame": 2}),
        ([0, 1, 10**15, 2, 3, 3], {"seq_jump": 1, "duplicate_frame": 1}),
        ([*range(0, 200, 2), 198, 0], {"lost_frame": 99, "duplicate_frame": 2}),
    ],
)
def test_sequence_numbers_tell_duplicates_and_losses(seqs, dropped):
    report = consume(*(frame(seq) for seq in seqs)).report()
    assert (report.dropped, report.jobs[0].frames) == (dropped, len(set(seqs)))


def test_a_producers_cumulative_drops_are_counted_once():
    engine = consume(*(frame(seq, dropped={"queue_full": total}) for seq, total in enumerate([3, 3, 10])))
    assert engine.report().dropped == {"queue_full": 10}


def test_a_quiet_source_is_closed_and_carries_on_where_it_was_if_it_returns():
    engine = consume(frame(0, collective(0, 1)))
    engine.tick(899 * SECOND)
    assert engine.stage1.take_trees() == []
    engine.tick(901 * SECOND)
    assert spans(engine.stage1.take_trees()) == [(None, None)]
    engine.consume(frame(1, [*collective(10, 2), ran(2, 20, 30)]), {}, 902 * SECOND)
    assert [tree.launch_id % 2**32 for tree in engine.stage1.take_trees()] == [1]


def test_a_closing_record_that_a_newer_frame_overtook_closes_nothing():
    engine = consume(frame(0, collective(0, 1)))
    (closing,) = engine.stage1.closing_frames(1)
    for one in (frame(1), closing, frame(2, [ran(1, 20, 30)])):
        engine.consume(one, {}, 0)
    assert spans(engine.stage1.take_trees()) == [(20, 30)]


def test_labels_from_users_text_are_capped():
    events = [e for n in range(100) for e in collective(10 * n, n, info={"op": f"op{n}"})]
    rows = run_frames([frame(0, events)])[0].report().collectives
    assert len(rows) == limits.MAX_OPS + 1
    assert {row.op: row.count for row in rows}["other"] == 100 - limits.MAX_OPS
    engine = consume(*(frame(0, job=f"job{n}") for n in range(limits.MAX_JOBS + 5)))
    assert (len(engine.tallies.jobs), engine.tallies.jobs["other"].frames) == (limits.MAX_JOBS + 1, 5)


def test_a_finished_jobs_series_expire():
    engine = consume(frame(0, ended="exit", world_size=1))
    for seconds in (1, 900):
        engine.tick(seconds * SECOND)
    assert list(engine.tallies.jobs) == ["job"]
    engine.tick(902 * SECOND)
    assert not engine.tallies.jobs


def test_an_ended_source_is_forgotten_after_an_hour_of_others_heartbeats():
    engine = consume(frame(0, ended="exit"))
    for seq, seconds in enumerate((3599, 3601)):
        assert engine.stage1.ended
        engine.consume(frame(seq, rank=1), {}, seconds * SECOND)
    assert not engine.stage1.ended
