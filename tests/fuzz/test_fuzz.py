import subprocess
import sys
from pathlib import Path


def test_spoilt_input_of_every_kind_is_read_or_refused_and_harms_no_other_job():
    command = [sys.executable, "-m", "tests.fuzz", "--inputs", "1000"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stdout + done.stderr
    outcomes = dict(line.split(": ") for line in done.stdout.splitlines())
    assert "with findings" in outcomes.pop("jobs")
    outcomes.pop("tangled", None)  # It has only one.
    assert "partly read" in outcomes.pop("flight")  # One spoilt dump never costs its folder the others.
    assert outcomes and all("read" in outcome and "refused" in outcome for outcome in outcomes.values())
