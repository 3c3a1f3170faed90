"""A few of `make incidents`, with short thresholds. How soon a finding comes is left to that."""

import pytest

from tests.incidents.cases import CASES, flags
from tests.incidents.trial import Trial
from tests.serving import Service

HANG_SECONDS = 3
QUICK = [
    *("raise_spawn", "segfault", "SIGKILL_slurm", "restart", "node_vanishes", "cancel_torchrun", "hung_then_timeout"),
    *("checkpoint_gil", "evaluation", "compile", "stuck_in_loader", "stuck_with_the_gil", "never_starts_slurm"),
    "slow_storage",
    *(pytest.param(name, marks=pytest.mark.long) for name in ("slow_generator", "slow_stage")),
]


@pytest.fixture(scope="module")
def service(torch):
    with Service(*flags(HANG_SECONDS)) as running:
        yield running


@pytest.mark.parametrize("name", QUICK)
def test_the_service_says_what_happened(name, service, tmp_path):
    trial = Trial(name, 0, tmp_path, service, ["--url", service.url], HANG_SECONDS, timed=False)
    CASES[name](trial)
    assert trial.misses == [], trial.job.log
