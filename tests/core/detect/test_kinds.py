"""The interface of a detector, and the one list of them."""

import re
import sys
from types import ModuleType

import click
import msgspec
import pytest
from msgspec.structs import replace

from launchtree.cli import _thresholds
from launchtree.core._limits import MAX_FINDINGS
from launchtree.core.detect import _kinds
from launchtree.core.storage._ledgers import save_ledger
from launchtree.stream._embedded import Embedded
from launchtree.stream._settings import Settings
from launchtree.web._page import saved_page
from launchtree.wire._findings import Finding
from tests.core.making import SECOND, frame
from tests.docs.generated import DOCS, runbook
from tests.release.checkpoints import Run, goldens_in
from tests.release.released import PINNED


@pytest.fixture
def example(monkeypatch):
    """The detector that the manual shows, added to the list as it says."""
    (code,) = re.findall(r"(?s)```python\n(.*?)```", (DOCS / "architecture.md").read_text())
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    exec(code, vars(module))
    _kinds.DETECTORS.append(module.LongPhase)
    yield
    _kinds.DETECTORS.remove(module.LongPhase)


def saving(engine, seconds, *, ranks=1, phase="checkpoint"):
    for second in seconds:
        for rank in range(ranks):
            engine.consume(frame(second, rank=rank, sent_ns=second * SECOND, phase=phase), {}, (1000 + second) * SECOND)
    return engine


def test_a_new_kind_opens_is_kept_up_to_date_and_resolves_across_a_checkpoint(example):
    settings = Settings(thresholds={"long_phase_seconds": 20})
    before = saving(Embedded(settings), range(25))
    (opened,) = before.findings()
    after, published = Embedded(settings), []
    after.process.post = published.append
    for piece in before.stage2.pieces():
        after.stage2.restore(*piece)
    saving(saving(after, range(25, 31)), [31], phase=None)
    (resolved,) = published
    assert (opened.kind, opened.ranks, opened.lost_ns, opened.resolution) == ("long_phase", [0], 20 * SECOND, None)
    assert (resolved.id, resolved.lost_ns, resolved.resolution) == (opened.id, 30 * SECOND, "recovered")


def test_a_new_kind_gets_its_flag_its_series_its_advice_and_its_row_in_the_runbook(example):
    command = click.command()(_thresholds.thresholds(lambda **flags: _thresholds.take_thresholds(flags)))
    chosen = command.main(["--long-phase-seconds", "3"], standalone_mode=False)
    engine = saving(Embedded(Settings(thresholds=chosen)), range(5))
    series = {metric.name: values for metric, values in engine.snapshot().series.items()}
    assert series["launchtree_findings_open"]["job", "long_phase", "warning"] == 1
    assert series["launchtree_findings_total"]["job", "long_phase"] == 1
    assert b"Check the storage that it writes to." in saved_page(engine.cluster())
    assert any("#launchtreelongphase" in row and "Check the storage" in row for row in runbook())


def test_a_kinds_open_findings_are_bounded(example):
    engine = saving(Embedded(Settings(thresholds={"long_phase_seconds": 1})), range(2), ranks=MAX_FINDINGS + 3)
    assert (len(engine.findings()), engine.tallies.dropped()) == (MAX_FINDINGS, {"finding_limit": 3})


def test_a_finding_of_a_kind_that_this_release_lacks_is_shown_and_ends_with_its_job(example):
    later = saving(Embedded(Settings(thresholds={"long_phase_seconds": 1})), range(3))
    pieces, cluster, detector = list(later.stage2.pieces()), later.cluster(), _kinds.DETECTORS.pop()
    try:
        engine = Embedded()
        for piece in pieces:
            engine.stage2.restore(*piece)
        list(engine.run_to_end([]))
        assert [(finding.kind, finding.resolution) for finding in engine.findings()] == [("long_phase", "job_ended")]
        assert b"Long phase" in saved_page(cluster)
    finally:
        _kinds.DETECTORS.append(detector)


@pytest.mark.parametrize("name", goldens_in(PINNED[0]))
def test_no_detector_changes_the_job(monkeypatch, name):
    def jobs():
        golden = goldens_in(PINNED[0])[name]
        first = min(golden.checkpoints)
        run = Run(golden.checkpoints[first])
        for each in golden.frames[first:]:
            run.consume(*each)
        return [(replace(job, ledger=None), save_ledger(job.ledger)) for job in run.engine.stage2.jobs.values()]

    judged = jobs()
    for detector in _kinds.DETECTORS:
        monkeypatch.setattr(detector, "reads", ())
    assert jobs() == judged


def test_every_cause_that_the_goldens_have_has_its_advice():
    found = [f for golden in goldens_in(PINNED[0]).values() for output in golden.outputs for f in output.findings]
    assert found
    for finding in msgspec.convert(found, list[Finding]):
        assert _kinds.detector_of(finding).advice_for(finding)
