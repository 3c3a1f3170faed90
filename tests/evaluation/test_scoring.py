from types import SimpleNamespace

from launchtree.simulation._faults import SLOWDOWNS, STOPPAGES, Fault
from launchtree.simulation._truth import Truth
from tests.evaluation.cases import QUICK_RUNS, case
from tests.evaluation.scoring import score


def finding(kind, ranks=(), cause=None):
    return SimpleNamespace(kind=kind, ranks=list(ranks), cause=cause, lost_ns=10, summary="")


def slow(kind, rank, cost=0.3):
    return Truth(Fault(kind, rank), range(10), cost, cost, 10)


def stopped(kind, rank, group):
    return Truth(Fault(kind, rank), range(5, 6), group=group)


def test_the_runs_cover_every_size_fault_and_complication():
    jobs = [case(seed) for seed in range(210)]
    healthy, faulty = [job for job in jobs if not job.faults], [job for job in jobs if job.faults]
    assert len(healthy) == 70
    assert {f.kind for job in jobs[:QUICK_RUNS] for f in job.faults} == {*SLOWDOWNS, *STOPPAGES}
    assert any(len({fault.rank for fault in job.faults}) == 2 for job in faulty)
    for some in (healthy, faulty):
        assert {2, 1024} <= {job.ranks for job in some}
        for trait in ("stage_imbalance", "all_to_all", "sharded", "checkpoints", "restart", "lost_frames"):
            assert sum(bool(getattr(job, trait)) for job in some) >= 5, trait


def test_naming_the_culprit_and_its_cause_is_a_full_score():
    result = score([slow("input", 2)], [finding("straggler", [2], "input")])
    assert set(result.fractions().values()) == {(1, 1)}
    assert not result.shortfalls() and not result.misses


def test_each_victim_named_costs_precision_and_a_wrong_cause_is_counted_apart():
    result = score([slow("input", 2)], [finding("straggler", [1, 2, 3], "host")])
    assert result.fractions() == {"precision": (1, 3), "recall": (1, 1), "cause": (0, 1)}


def test_only_faults_that_cost_enough_must_be_found():
    assert score([slow("host", 1, cost=0.09)], []).shortfalls() == []
    assert score([slow("host", 1, cost=0.11)], []).shortfalls() == ["recall"]


def test_any_finding_in_a_healthy_run_fails():
    assert "findings in healthy runs" in score([], [finding("slow_network")]).shortfalls()


def test_a_finding_that_blames_nobody_must_still_be_true():
    truths = [stopped("transfer", 1, range(4))]
    assert not score(truths, [finding("hang", [], "in_transfer")]).shortfalls()
    assert "precision" in score(truths, [finding("hang", [7], "in_transfer")]).shortfalls()
    assert "precision" in score([slow("host", 1)], [finding("slow_network")]).shortfalls()


def test_a_mismatch_may_name_both_ranks_only_in_a_group_of_two():
    both = [finding("mismatch", [0, 1], "bytes")]
    assert not score([stopped("mismatch", 1, range(2))], both).shortfalls()
    assert score([stopped("mismatch", 1, range(3))], both).shortfalls() == ["precision"]
