import json

import pytest

from launchtree.simulation._faults import parse_fault
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.wire._encoding import encode_readable
from tests.core.making import MS, blocking_job, collective, frame
from tests.running import RECORDED
from tests.serving import launchtree

HEALTHY, SLOW = RECORDED / "nccl-ddp-healthy", RECORDED / "nccl-ddp-slow-input-rank2"


def test_the_parts_are_those_of_each_recordings_report(tmp_path):
    compared = json.loads(launchtree("compare", HEALTHY, SLOW, "--json", "--html", tmp_path / "page.html").stdout)
    for side, path in (("a", HEALTHY), ("b", SLOW)):
        (job,) = json.loads(launchtree("report", path, "--json").stdout)["jobs"]
        per_step = {part: job["time_ns"][part] / job["steps"] for part in compared[side]["parts_ns"]}
        assert (compared[side]["parts_ns"], len(per_step)) == (pytest.approx(per_step, abs=1), 5)
        assert (compared[side]["time_ns"], compared[side]["goodput"]) == (job["time_ns"], pytest.approx(job["goodput"]))
    # One rank of four sleeps for 120 ms.
    assert compared["parts_ns"]["input"] == pytest.approx(30 * MS, rel=0.05)
    assert "most of all in wait and then in input" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("a", "b", "most", "status"), [(HEALTHY, SLOW, 5, 3), (HEALTHY, SLOW, 300, 0), (SLOW, HEALTHY, 0, 0)]
)
def test_only_a_step_that_is_longer_than_allowed_fails(a, b, most, status):
    done = launchtree("compare", a, b, "--max-slowdown", most, check=False)
    assert (done.returncode, "a regression" in done.stderr, "whole step" in done.stdout) == (status, bool(status), True)


def test_what_cannot_be_compared_never_passes(tmp_path):
    unmarked = tmp_path / "unmarked.jsonl"
    unmarked.write_bytes(b"\n".join(map(encode_readable, blocking_job(lambda step, rank: 0))))
    two = tmp_path / "two.jsonl"
    two.write_bytes(b"\n".join(encode_readable(frame(0, collective(0, 1), job=job)) for job in "ab"))
    for path, cause in ((unmarked, "has no whole step"), (two, "give the path of one"), (tmp_path / "no", "no")):
        done = launchtree("compare", HEALTHY, path, "--max-slowdown", 5, check=False)
        last = done.stderr.splitlines()[-1]
        assert (done.returncode, done.stdout, cause in last, str(path) in last) == (1, "", True, True)


@pytest.mark.parametrize(("fault", "kind"), [("exception:1:start=4", "failure"), ("stall:start=5,seconds=100", "hang")])
def test_a_candidate_that_crashed_or_hung_is_a_regression_although_its_steps_are_as_fast(tmp_path, fault, kind):
    for name, faults in (("a", ()), ("b", (parse_fault(fault),))):
        (tmp_path / f"{name}.jsonl").write_bytes(b"\n".join(map(encode_readable, simulate(Scenario(2, 10, faults)))))
    done = launchtree("compare", tmp_path / "a.jsonl", tmp_path / "b.jsonl", "--max-slowdown", 50, check=False)
    assert (done.returncode, done.stdout.startswith(f"B had a {kind}, and A had not.")) == (3, True)
