"""What only NCCL's dumps have, and gloo's rarer cases. None of these came from hardware."""

from itertools import count

import pytest

from tests.importers.flight.dumps import SECOND_NS, job, noted, report, verdicts, write

HASHED = "5f1c9a0e77b3d2"


@pytest.fixture
def judged(tmp_path):
    folders = (tmp_path / str(number) for number in count())
    return lambda ranks, **options: report(write(next(folders), ranks, **options))


def all_but(ranks, *left_out):
    return [rank for rank in ranks if rank.rank not in left_out]


def test_hosts_that_ran_ahead_wait_in_their_oldest_call_whatever_each_buffer_has_kept(judged):
    ranks = [rank.call(times=40) for rank in job()]
    for rank in all_but(ranks, 1):
        rank.call("_all_gather_base", state="scheduled", line=11).call(state="scheduled", times=rank.rank, line=12)
    (hang,) = judged(ranks, keep=lambda rank: 5 + 9 * rank).findings
    assert (hang.ranks, hang.evidence.op, hang.evidence.seq) == ([1], "all_gather", 44)
    assert [(stack.ranks, stack.frames[-1].line) for stack in hang.stacks] == [([1], 10), ([0, 2, 3], 11)]


def test_blame_follows_sub_groups_to_the_root_although_that_has_queued_another_call(judged):
    ranks = job(**{HASHED: [2, 3], "7": [0, 2], "8": [0, 1]})
    for rank, group in ((2, HASHED), (0, "7"), (1, "8")):
        ranks[rank].call(group=group, state="scheduled")
    for rank in ranks:
        rank.call(state="scheduled")
    assert verdicts(judged(ranks)) == [("hang", "not_entered", [3])]


def test_a_chain_can_end_at_a_rank_without_a_dump(judged):
    ranks = job(pair=[2, 3])
    ranks[2].call(group="pair", state="scheduled")
    for rank in ranks[:2]:
        rank.call(state="scheduled")
    assert verdicts(judged(ranks[:3])) == [("hang", "silent", [3])]


def test_a_missing_dump_of_a_job_that_finished_its_calls_is_only_noted(judged):
    analysis = judged(job()[:3])
    assert not analysis.findings and noted(analysis, "rank 3 left no dump")


@pytest.mark.parametrize(
    "calls",
    [
        [(0, 1), (0, 2), (0, 3), (0, 1)],
        [(1, 1), (1, 1), (1, 1), (0, 0)],
        [(1, 0), (0, 1), (0, 1), (0, 0)],
        [(2, 0), (1, 0), (0, 0), (2, 1)],
        [(0, 1), (0, 0), (0, 0), (0, 0)],
    ],
)
def test_ranks_a_call_or_two_apart_are_no_finding(judged, calls):
    ranks = job()
    for rank, (finished, queued) in zip(ranks, calls, strict=True):
        rank.call(times=finished).call(state="scheduled", times=queued)
    analysis = judged(ranks)
    assert not analysis.findings and analysis.notes


def test_a_call_that_was_retired_unfinished_has_failed_even_if_all_entered_it(judged):
    analysis = judged([rank.call(state="scheduled", retired=True) for rank in job()])
    assert verdicts(analysis) == [("hang", "in_transfer", [])]
    assert (analysis.findings[0].severity, analysis.findings[0].lost_ns) == ("critical", None)


@pytest.mark.parametrize(("seconds", "lost_ns"), [(0.02, []), (600, [600 * SECOND_NS])])
def test_with_timing_a_wait_has_its_length_on_the_waiters_own_clock(judged, seconds, lost_ns):
    ranks = job()
    for rank in all_but(ranks, 2):
        rank.call(state="started", seen_after_s=seconds)
    assert [finding.lost_ns for finding in judged(ranks).findings] == lost_ns


def test_with_timing_a_device_that_never_reached_the_call_is_named(judged):
    ranks = [rank.call(seen_after_s=0) for rank in job()]
    for rank in all_but(ranks, 2):
        rank.call(state="started", seen_after_s=600)
    ranks[2].call(state="scheduled")
    (hang,) = judged(ranks).findings
    assert hang.ranks == [2] and "the device has not reached it" in hang.summary


def test_a_barrier_in_the_background_of_a_job_that_trains_on_is_no_hang(judged):
    ranks = job(saving=[0, 1, 2, 3])
    for rank in ranks[1:]:
        rank.call("all_reduce_barrier", "saving", "started", seen_after_s=100)
    assert not judged([rank.call(times=20) for rank in ranks]).findings


def test_groups_called_in_another_order_are_a_deadlock(judged):
    ranks = job(other=[0, 1, 2, 3])
    (hang,) = judged(
        [rank.call(group="other" if rank.rank == 1 else "0", state="scheduled") for rank in ranks]
    ).findings
    assert hang.ranks == [1] and "deadlock" in hang.summary


@pytest.mark.parametrize("keep", [2000, 4])
def test_a_pipeline_is_followed_through_sends_receives_and_batches(judged, keep):
    ranks = job(6, stages=[1, 3, 5])
    first, middle, last = ranks[1::2]
    for _ in range(3):
        first.transfer("->1", "<-1", group="stages")
        middle.transfer("<-0", "->0", group="stages").transfer("->2", group="stages")
        last.transfer("<-1", group="stages")
    assert not judged(ranks, keep=lambda rank: keep + rank).findings
    middle.transfer("<-0", "->0", group="stages", state="scheduled")
    last.transfer("<-1", group="stages", state="scheduled")
    assert verdicts(judged(ranks, keep=lambda rank: keep + rank)) == [("hang", "not_entered", [1])]
    assert verdicts(judged(all_but(ranks, 1), keep=lambda rank: keep + rank)) == [("hang", "silent", [1])]


def test_numbers_that_batches_have_used_up_are_not_compared(judged):
    ranks = job(3)
    for rank, peers in ((ranks[0], ("->1", "<-1")), (ranks[1], ("<-0", "->0"))):
        rank.seqs["0"] += 1
        rank.transfer(*peers)
    analysis = judged([rank.call(size=1).call(size=2) for rank in ranks])
    assert not analysis.findings and analysis.dropped["call_without_number"] == 15


def test_sizes_that_may_differ_are_no_mismatch(judged):
    ranks = job()
    for rank in ranks:
        rank.call("all_to_all", size=rank.rank).call("gather", size=4 * (rank.rank == 0))
        rank.call("scatter", size=rank.rank, input_dtypes=["Float" if rank.rank else "Half"])
        rank.call("_broadcast_oop", state="scheduled", size=rank.rank).record("coalesced", "0", "completed", 0, 10)
    assert not judged(ranks).findings


def test_groups_that_share_a_name_are_told_apart_by_their_members(judged):
    ranks = job()
    for rank in ranks:
        rank.groups["split"] = [0, 1] if rank.rank < 2 else [2, 3]
        rank.call(group="split", size=1 + rank.rank // 2, times=1 + rank.rank // 2)
    assert not judged(ranks).findings


def test_the_first_mismatch_is_the_one_finding_of_the_hang_that_it_causes(judged):
    ranks = job()
    for rank in ranks:
        rank.call(state="scheduled", size=5 if rank.rank == 3 else 6).call(state="scheduled", size=rank.rank)
    assert verdicts(judged(ranks)) == [("mismatch", "bytes", [3])]


def test_an_old_mismatch_does_not_hide_a_later_hang_or_lend_it_its_stacks(judged):
    ranks = [rank.call(size=5 if rank.rank == 3 else 6).call(times=5) for rank in job()]
    for rank in ranks[1:]:
        rank.call(state="scheduled")
    found = {finding.kind: (finding.ranks, bool(finding.stacks)) for finding in judged(ranks).findings}
    assert found == {"mismatch": ([3], True), "hang": ([0], False)}


def test_on_gloo_a_call_after_a_time_out_shows_that_there_was_one(judged):
    ranks = job(backend="gloo")
    for rank in ranks:
        for entry in rank.entries:
            entry.update(state="scheduled", retired=True, time_discovered_completed_ns=None)
    for rank in ranks[1:]:
        rank.call(state="scheduled", retired=True)
        rank.now_ns += (600 if rank.rank == 1 else 590) * SECOND_NS
        rank.call("barrier", state="scheduled", retired=True)
    analysis = judged(ranks)
    assert verdicts(analysis) == [("hang", "not_entered", [0])] and not analysis.notes
