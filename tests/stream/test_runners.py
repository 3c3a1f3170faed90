"""What holds with Kafka and without."""

import json
import subprocess

import pytest

from tests.components import wait_until
from tests.running import RECORDED
from tests.serving import launchtree

TRACES = RECORDED / "nccl-collectives-healthy"


def test_prometheus_answers_with_the_figures_of_the_report(runner, prometheus, promtool):
    service, to_it = runner
    server = prometheus(service.address)
    launchtree("replay", TRACES, *to_it, "--job", "real")
    report = json.loads(launchtree("report", TRACES, "--json").stdout)
    trees = report["jobs"][0]["trees"]
    wait_until(lambda: server.query(f'sum(launchtree_trees_total{{training_job="real"}}) == {trees}'))
    assert server.query("sum(launchtree_events_total)")[0][1] == report["jobs"][0]["events"]
    for key, metric, unit in [
        ("count", "collectives_total", 1),
        ("bytes", "collective_bytes_total", 1),
        ("tasks", "collective_tasks_sum", 1),
        ("launch_ns", "collective_launch_seconds_sum", 1e9),
        ("queue_delay_ns", "collective_queue_delay_seconds_sum", 1e9),
        ("device_ns", "collective_device_seconds_sum", 1e9),
    ]:
        answer = {labels["op"]: value * unit for labels, value in server.query(f"sum by (op) (launchtree_{metric})")}
        assert answer == pytest.approx({row["op"]: row[key] for row in report["collectives"]}, rel=1e-12)
    assert server.query("process_resident_memory_bytes")
    checked = subprocess.run(
        [promtool, "check", "metrics"], input=service.request("/metrics")[1], text=True, capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert service.stop() == 0


def test_each_replay_counts_and_ends_its_sources(runner, tmp_path):
    service, to_it = runner
    cases = [json.loads(line) for line in (RECORDED.parent / "tree-rules.jsonl").read_text().splitlines()]
    frames = [one | {"source": f"{case['case']}/{one['source']}"} for case in cases for one in case["frames"]]
    (tmp_path / "frames.jsonl").write_text("".join(json.dumps(one) + "\n" for one in frames))
    for replays in (1, 2):
        launchtree("replay", tmp_path / "frames.jsonl", *to_it)
        expected = replays * sum(len(case["trees"]) for case in cases)
        wait_until(lambda expected=expected: service.total("launchtree_trees_total") == expected)
    wait_until(lambda: service.total("launchtree_cache_entries", cache="sources") == 0)
    assert service.total("launchtree_dropped_total", reason="duplicate_frame") == 2
