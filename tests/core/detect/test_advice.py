"""The advice fits the finding's own case, and needs nothing but the finding."""

import msgspec
import pytest
from msgspec.structs import replace

from launchtree.core.detect._kinds import detector_of
from launchtree.simulation._faults import Fault
from launchtree.wire._endings import Ending
from launchtree.wire._findings import Finding
from tests.core.detect.test_hang import behind
from tests.core.stages import Cluster, at, beats, job
from tests.core.stepping import piped
from tests.release.checkpoints import goldens_in
from tests.release.released import PINNED
from tests.running import report

WAITING, BEFORE = {"progress": [at(5, 4)]}, {"progress": [at(4, 4)]}


def advice(finding):
    return detector_of(finding).advice_for(finding)


def only(kind, timed, **options):
    (finding,) = (f for f in Cluster(timed, **{"after": 0} | options).findings if f.kind == kind)
    return finding


def absent(until, last):
    """Rank 0 waits for rank 1, whose last frame has these fields."""
    return beats(
        60, rank0=lambda _: WAITING, rank1=lambda t: None if t > until else BEFORE | (last if t == until else {})
    )


def mute(until):
    """Only rank 1's witness speaks for it, and then nobody does."""
    said = {"capabilities": ("witness",), "source": "node/1/witness"}
    witness = beats(until, rank0=lambda _: None, rank1=lambda t: said if t > 3 else None)
    return sorted(absent(2, {"capabilities": ("witnessed",)}) + witness, key=lambda pair: pair[0])


def each(*states):
    return beats(40, **{f"rank{rank}": lambda _, state=state: state for rank, state in enumerate(states)})


JOINING = {"capabilities": ("joining",), "phase": "rendezvous"}
HANGS = {
    "running": (lambda: job(Fault("hang", 1)), "py-spy"),
    "exited": (lambda: absent(0, {"ended": "exit"}), "fewer batches"),
    "exited since": (lambda: absent(30, {"ended": "exit"}), "fewer batches"),
    "crashed since": (lambda: absent(30, {"ended": "error"}), "read its log"),
    "vanished": (lambda: job(Fault("silent", 1)), "out-of-memory"),
    "mute": (lambda: mute(60), "GIL"),
    "mute, and since vanished": (lambda: mute(30), "out-of-memory"),
    "queued": (lambda: behind(job(Fault("hang", 1)), 1), "Xid"),
    "deadlock": (
        lambda: each({"progress": [at(5, 4), at(2, 2, "h")]}, {"progress": [at(4, 4), at(3, 2, "h")]}),
        "same order",
    ),
    "mismatch": (lambda: job(Fault("mismatch", 1)), "last batch of another size"),
    "unreported": (lambda: each({"progress": [at(5, 4, group_size=8)]}), "do not report"),
    "of unknown size": (
        lambda: each({"progress": [at(5, 4, group_size=None)]}, {"progress": [at(1, 1, "h")]}),
        "do not report",
    ),
    "in transfer": (lambda: job(Fault("transfer", 1)), "links"),
    "all stalled": (lambda: job(Fault("stall", 1)), "shared storage"),
    "in a phase": (lambda: each(WAITING, BEFORE | {"phase": "compile"}), "--phase-seconds"),
    "all in a phase": (lambda: each(*[BEFORE | {"phase": "compile"}] * 2), "--phase-seconds"),
    "not started": (lambda: job(Fault("not_started", 1)), "missing rank"),
    "all at the rendezvous": (lambda: each(JOINING, JOINING), "firewall"),
}


@pytest.mark.parametrize("case", HANGS)
def test_each_hang_has_its_own_advice_and_once_over_needs_no_live_process(case):
    frames, words = HANGS[case]
    finding = only("hang", frames(), phase_seconds=20, start_seconds=20)
    assert words in advice(finding), finding.summary
    assert "py-spy" not in advice(replace(finding, resolution="job_ended"))


@pytest.mark.parametrize(("kind", "ranks", "words"), [("hang", [1], "py-spy"), ("transfer", [], "links")])
def test_a_mismatch_that_the_group_has_got_past_explains_no_later_hang(kind, ranks, words):
    cluster = Cluster(job(Fault("mismatch", 2, start=2, seconds=0), Fault(kind, 1, start=6)), after=0)
    mismatch, hang = sorted(cluster.findings, key=lambda finding: finding.opened_ns)
    assert (mismatch.resolution, hang.ranks) == (None, ranks)
    assert words in detector_of(hang).advice_for(hang)


def test_a_hang_of_an_earlier_release_says_that_a_mismatch_caused_it():
    stored = [f for golden in goldens_in(PINNED[0]).values() for output in golden.outputs for f in output.findings]
    hangs = [f for f in msgspec.convert(stored, list[Finding]) if f.kind == "hang"]
    assert {"another size" in advice(f) for f in hangs if "disagree" in f.summary} == {True}
    assert {"another size" in advice(f) for f in hangs if "disagree" not in f.summary} == {False}
    erred = replace(
        hangs[0], cause="silent", summary="stuck for 12 s: rank 0 waits, and rank 1 has ended with an error"
    )
    assert "end of the culprit's log" in advice(erred)


def test_a_stage_that_is_heavy_for_its_input_is_not_told_to_give_layers_away():
    (finding,) = report(piped(lambda _, stage, __: 130 if stage == 2 else 50)).findings
    assert "Move layers" in advice(finding)
    for part, words in (("input", "loaders"), ("gc", "gc.disable")):
        summary = finding.summary.replace(" on the others", f" on the others, mostly for {part}")
        assert words in advice(replace(finding, summary=summary))


def test_a_mismatch_of_types_is_not_put_down_to_the_last_batch():
    assert "autocast" in advice(only("mismatch", job(Fault("mismatch", 1, field="dtype"))))


def aborted(progress):
    """NCCL's watchdog ends a rank that has waited for 30 s."""
    last = {"ended": "error", "ending": Ending("signal", 30 * 10**9, signal="SIGABRT")}
    return lambda t: None if t > 30 else {"progress": [progress]} | (last if t == 30 else {})


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda t: BEFORE if t < 36 else None, "was stuck"),
        (lambda t: BEFORE | {"ended": "exit"} if t == 0 else None, "fewer batches"),
        (aborted(at(5, 4)), "links"),
    ],
    ids=["stuck", "exited", "entered"],
)
def test_a_failure_by_time_out_has_the_advice_for_what_was_waited_for(other, words):
    finding = only("failure", beats(40, rank0=aborted(at(5, 4)), rank1=other), after=60)
    assert words in advice(finding), finding.summary
