"""An upgrade, and a rollback, in the middle of a job on real Kafka."""

import json
import time

import pytest

from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.simulation._faults import Fault
from launchtree.simulation._job import timed_frames
from launchtree.simulation._scenario import Scenario
from launchtree.wire._encoding import encode_summaries
from tests.components import wait_until
from tests.core.making import SECOND, frame
from tests.release.released import PINNED, source_of
from tests.serving import Service
from tests.stream.topics import Topics

JOB = Scenario(4, 24, (Fault("device", 1), Fault("hang", 2, start=14, seconds=25)), layers=2)
FRAMES = [*timed_frames(JOB)]
IN_THE_HANG = 24 * SECOND


@pytest.fixture(scope="module", params=PINNED, ids=lambda folder: folder.name)
def released(request, tmp_path_factory):
    try:
        return {"PYTHONPATH": source_of(request.param.name, tmp_path_factory.mktemp("released"))}
    except LookupError as error:
        pytest.skip(str(error))


def published(kafka, prefix, first, second=None):
    """The trees and the findings, if one service gives way to another while both findings are open."""
    topics, flags = Topics(kafka.brokers, prefix), ["--brokers", kafka.brokers, "--prefix", prefix, "--partitions", 1]

    def finish(service):
        topics.send(*(one for at, one in FRAMES if at >= IN_THE_HANG))
        wait_until(lambda: service.findings(kind="straggler", resolution="job_ended"))
        dropped = {sample.labels["reason"] for sample in service.samples("launchtree_dropped_total") if sample.value}
        assert dropped <= {"unknown_field"}  # the stacks, which a release may not know
        assert service.stop() == 0

    with Service(*flags, **first) as service:
        topics.send(*(one for at, one in FRAMES if at < IN_THE_HANG))
        wait_until(lambda: len(service.findings(resolution=None)) == 2)
        assert service.total("launchtree_cache_entries", cache="waiting_trees")
        finish(service) if second is None else service.stop()
    if second is not None:
        with Service(*flags, **second) as service:
            assert service.total("launchtree_findings_open") == 2
            finish(service)
    trees = [tree for record in topics.read("trees") for tree in json.loads(record.value)["trees"]]
    findings = [json.loads(record.value) for record in topics.read("findings")]
    resolved = [finding["id"] for finding in findings if finding["resolution"]]
    assert len(resolved) == len(set(resolved))
    return (
        sorted((tree["id"], tree["seq"], tree["device_begin_ns"], tree["device_end_ns"]) for tree in trees),
        {finding["id"]: (finding["kind"], finding["ranks"], finding["resolution"]) for finding in findings},
    )


def test_no_tree_and_no_finding_changes_its_id(kafka, prefix, released):
    trees, findings = unbroken = published(kafka, f"{prefix}-unbroken", released)
    assert len(trees) > 200
    assert sorted(findings.values()) == [("hang", [2], "recovered"), ("straggler", [1], "job_ended")]
    assert published(kafka, f"{prefix}-upgrade", released, {}) == unbroken
    assert published(kafka, f"{prefix}-rollback", {}, released) == published(kafka, f"{prefix}-today", {})


def test_a_rollback_loses_no_summary_that_was_waiting(kafka, prefix, released):
    topics, flags = Topics(kafka.brokers, prefix), ["--brokers", kafka.brokers, "--prefix", prefix, "--partitions", 2]
    stage = Stage1(Tallies())
    stage.consume(frame(0, world_size=2), {}, time.time_ns() + 3600 * SECOND)  # ahead of the other partition
    with Service(*flags) as service:
        topics.write("progress", [(b"job", encode_summaries("job", 0, stage.take_summaries()["job"]))])
        wait_until(lambda: service.total("launchtree_backlog_bytes"))
        assert service.total("launchtree_cache_entries", cache="jobs") == 0
        assert service.stop() == 0
    with Service(*flags, **released) as service:
        wait_until(lambda: service.total("launchtree_cache_entries", cache="jobs") == 1)
        assert "ERROR" not in service.log
