import json
import subprocess

from tests.components import wait_until
from tests.running import RECORDED
from tests.serving import COMMAND, Service, environment, launchtree, records


def test_a_replayed_straggler_is_served_counted_and_logged(runner):
    service, to_it = runner
    launchtree("replay", RECORDED / "nccl-ddp-slow-device-rank1", *to_it, "--job", "slow")
    (finding,) = wait_until(lambda: service.findings(resolution="job_ended"))
    (offline,) = json.loads(launchtree("report", RECORDED / "nccl-ddp-slow-device-rank1", "--json").stdout)["findings"]
    for key in ("kind", "ranks", "nodes", "cause", "lost_ns", "summary"):
        assert finding[key] == offline[key]
    assert service.total("launchtree_findings_total", kind="straggler") == 1
    assert service.total("launchtree_rank_caused_wait_seconds_total", rank="1") == finding["lost_ns"] / 1e9
    assert service.total("launchtree_collective_bus_bandwidth_bytes_per_second_count") == 16
    assert finding["summary"] in service.log


def test_an_open_hang_shows_in_the_metrics(runner, promtool):
    service, to_it = runner
    launchtree("simulate", "--ranks", 6, "--steps", 6, "--fault", "hang:4", *to_it)
    (info,) = wait_until(lambda: service.samples("launchtree_finding_info"))
    assert {"kind": "hang", "ranks": "4", "nodes": "node-0", "cause": "not_entered"}.items() <= info.labels.items()
    assert service.total("launchtree_findings_open") == 1
    wait_until(lambda: service.total("launchtree_ranks_expected") == len(service.samples("launchtree_rank_info")) == 6)
    wait_until(lambda: service.total("launchtree_ranks_reporting") == 0)
    subprocess.run([promtool, "check", "metrics"], input=service.request("/metrics")[1], text=True, check=True)


def test_two_replicas_name_live_faults_which_resolve_and_can_be_read_back(kafka, kcat, prefix, on_kafka):
    flags = [*on_kafka, "--partitions", 4, "--hang-seconds", 4]
    faults = ["--fault", "input:5:end=12", "--fault", "hang:2:start=20,seconds=8"]
    with Service(*flags) as one, Service(*flags) as other:
        wait_until(
            lambda: all(len(replica.samples("launchtree_consumer_lag_records")) == 4 for replica in (one, other))
        )
        simulate = ["simulate", "--ranks", "8", "--steps", "24", "--step-seconds", "0.3", "--pace", *faults, *on_kafka]
        subprocess.run([*COMMAND, *simulate], check=True, env=environment(), timeout=120)
        for replica in (one, other):
            wait_until(lambda replica=replica: len(replica.findings(resolution="recovered")) == 2)
            assert [(f["kind"], f["ranks"], f["cause"]) for f in replica.findings()] == [
                ("straggler", [5], "input"),
                ("hang", [2], "not_entered"),
            ]
        served = one.findings()
    published = records(kcat, kafka.brokers, f"{prefix}.findings")
    assert [record["resolution"] for record in published if record["kind"] == "hang"][-1] == "recovered"

    def read_back(*more):
        return json.loads(launchtree("report", "--json", *on_kafka, *more).stdout)["findings"]

    assert read_back("--job", "simulated", "--since", "1h") == served
    assert read_back("--job", "another") == read_back("--since", "2100-01-01T00:00Z") == []
