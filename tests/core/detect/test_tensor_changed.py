"""How long a finding about a watched tensor stays open."""

import pytest

from launchtree.core.detect._kinds import detector_of
from launchtree.wire._events import Snapshot
from tests.core.making import SECOND, frame
from tests.core.stages import Cluster, Stages

NAN, FINITE, UNWATCHED = False, True, None


def watching(*spells, changing=False, every=5):
    """Rank 0's frames, beside rank 1's. Each spell is some seconds and the tensor's state in them."""
    states = [state for seconds, state in spells for _ in range(seconds // every)]
    timed = []
    for n, state in enumerate(states):
        checksum = 2 * n * changing + bool(state)
        snapshot = Snapshot(1, n, 0, "w", "step", n + 1, True, checksum, state, declared=True, number=n)
        for rank, events in enumerate([[] if state is UNWATCHED else [snapshot], []]):
            timed.append((n * every * SECOND, frame(n, events, rank=rank, sent_ns=n * every * SECOND, world_size=2)))
    return timed


def resolutions(timed, after=0):
    return [f.resolution for f in Cluster(timed, after=after).findings if f.cause == "non_finite"]


@pytest.mark.parametrize("changing", [False, True])
def test_it_is_open_for_as_long_as_the_tensor_is_nan(changing):
    (finding,) = Cluster(watching((10, FINITE), (1500, NAN), changing=changing), after=0).findings
    assert (finding.cause, finding.resolution) == ("non_finite", None)
    assert "learning rate" in detector_of(finding).advice_for(finding)


def test_it_recovers_once_the_tensor_has_been_finite_for_ten_minutes():
    (finding,) = Cluster(watching((10, FINITE), (900, NAN), (550, FINITE)), after=0).findings
    assert (finding.resolution, finding.summary.endswith("step. It is finite again.")) == (None, True)
    assert resolutions(watching((10, FINITE), (900, NAN), (650, FINITE))) == ["recovered"]


def test_a_relapse_keeps_it_open_or_opens_another():
    (finding,) = Cluster(watching((10, FINITE), (10, NAN), (100, FINITE), (900, NAN)), after=0).findings
    assert (finding.resolution, finding.summary.endswith("inside call 3 of step.")) == (None, True)
    assert set(resolutions(watching((10, FINITE), (10, NAN), (700, FINITE), (900, NAN)))) == {"recovered", None}


def test_a_tensor_that_was_nan_when_last_seen_has_not_recovered():
    timed = watching((10, FINITE), (10, NAN), (900, UNWATCHED))
    assert resolutions(timed) == [None]
    assert resolutions(timed, after=120) == ["job_ended"]
    timed[8][1].ended = "exit"
    assert resolutions([(at, one) for at, one in timed if one.rank or one.seq <= 4]) == [None]


@pytest.mark.parametrize("lost", [2, 4], ids=["as it turns", "afterwards"])
def test_lost_frames_neither_hide_a_nan_nor_end_it(lost):
    def without_one(*spells):
        return resolutions([(at, one) for at, one in watching(*spells) if one.seq != lost])

    assert without_one((10, FINITE), (900, NAN)) == [None]
    assert without_one((10, FINITE), (10, NAN), (900, FINITE)) == ["recovered"]


def test_a_finite_tensor_of_the_same_name_does_not_speak_for_it():
    timed = watching((10, FINITE), (900, NAN))
    for _, one in timed[::2]:
        one.events.append(Snapshot(1, 0, 1, "w", "step", 1, True, 5, FINITE))
    assert resolutions(timed) == [None]


@pytest.mark.parametrize(("then", "expected"), [(NAN, set()), (FINITE, {"recovered"})])
def test_a_restore_changes_nothing(then, expected):
    timed = watching((10, FINITE), (10, NAN), (10, then), (700, UNWATCHED))

    def run(restoring):
        stages, findings = Stages(), []
        for at, one in timed:
            stages = Stages(stages.saved()) if restoring else stages
            findings += stages.consume(8 * at // SECOND, one)[1]
        return findings

    assert run(restoring=True) == run(restoring=False)
    assert {finding["resolution"] for finding in run(restoring=True)} == {None, *expected}


def test_a_stray_write_recovers_after_ten_quiet_minutes():
    timed = watching((700, FINITE))
    timed[0][1].events[0].checksum, timed[2][1].events[0].declared = 9, False
    assert Cluster(timed, after=0).found == [("tensor_changed", [0], "stray_write", "recovered")]
