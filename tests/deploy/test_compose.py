import json
import shutil
from pathlib import Path

from tests.deploy.image import run
from tests.serving import launchtree


def test_ports_are_published_on_loopback_only(compose):
    assert {port.get("host_ip") for each in compose["services"].values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }


def test_what_is_built_or_mounted_exists(compose):
    for service in compose["services"].values():
        assert "image" in service or Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
        assert all(Path(volume["source"]).is_file() for volume in service.get("volumes", ()))


def test_prometheus_accepts_its_files_as_they_are_mounted(compose, promtool, tmp_path):
    for volume in compose["services"]["prometheus"]["volumes"]:
        shutil.copy(volume["source"], tmp_path / Path(volume["target"]).name)
    assert "rules found" in run(promtool, "check", "config", tmp_path / "prometheus.yml")


def test_alertmanager_accepts_its_file(compose, amtool):
    (volume,) = compose["services"]["alertmanager"]["volumes"]
    assert "SUCCESS" in run(amtool, "check-config", volume["source"])


def test_the_job_has_a_straggler_and_a_hang_that_both_go_away(compose, tmp_path):
    unpaced = [word for word in compose["services"]["job"]["command"] if word != "--pace"]
    launchtree(*unpaced, "--out", tmp_path / "job.jsonl")
    findings = json.loads(launchtree("report", "--json", tmp_path / "job.jsonl").stdout)["findings"]
    assert sorted((each["kind"], each["ranks"], each["resolution"]) for each in findings) == [
        ("hang", [11], "recovered"),
        ("straggler", [3], "recovered"),
    ]
