"""From a job to the pager, through the service, Prometheus and Alertmanager."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.components import wait_until
from tests.deploy import hastened
from tests.deploy.image import run
from tests.serving import COMMAND, Service, environment

GROUPING_ALONE = """
route:
  receiver: nobody
  routes:
    - {matchers: [severity=critical], receiver: pager, group_by: [training_job], group_wait: 0s, group_interval: 4s}
receivers: [{name: nobody}, {name: pager, webhook_configs: [{url: "https://example.com", send_resolved: false}]}]
"""


@contextmanager
def simulated(service, name, *faults):
    options = ["--pace", "--ranks=4", "--steps=20", f"--job={name}", f"--url={service.url}"]
    job = subprocess.Popen([*COMMAND, "simulate", *options, *(f"--fault={each}" for each in faults)], env=environment())
    try:
        yield
    finally:
        job.kill()
        job.wait()


def sent(manager, job):
    return [each for each in manager.notifications if each["groupLabels"].get("training_job") == job]


def names(alerts):
    return {alert["labels"]["alertname"] for alert in alerts}


def test_a_mismatch_that_hangs_and_then_fails_is_one_page_that_opens_the_mismatch(prometheus, alertmanager, tmp_path):
    shipped, grouping = alertmanager(hastened.routing()), alertmanager(GROUPING_ALONE)
    with Service("--hang-seconds=3", "--critical-seconds=11") as service:
        managers = [shipped.address, grouping.address]
        server = prometheus(service.address, [hastened.rules(tmp_path)], managers, {"launchtree_url": service.url})
        wait_until(lambda: server.query("up == 1"))
        with simulated(service, "llm", "mismatch:3:start=4,seconds=19", "signal:3:start=5"):
            wait_until(lambda: any("LaunchtreeFailure" in names(each["alerts"]) for each in sent(grouping, "llm")), 90)
        # This job takes longer to be paged for than Alertmanager waits with anything more on the first.
        with simulated(service, "other", "exception:1:start=8"):
            wait_until(lambda: sent(shipped, "other"), 60)

        told = set().union(*(names(each["alerts"]) for each in sent(grouping, "llm")))
        assert told == {"LaunchtreeMismatch", "LaunchtreeHang", "LaunchtreeFailure"}
        assert len(sent(grouping, "llm")) > 1
        assert [(each["receiver"], each["status"], each["groupLabels"]) for each in shipped.notifications] == [
            ("launchtree-pager", "firing", {"alertname": "LaunchtreeIncident", "training_job": job, "impact": "broken"})
            for job in ("llm", "other")
        ]
        for job, kind in ("llm", "mismatch"), ("other", "failure"):
            (finding,) = service.findings(job=job, kind=kind)
            link = sent(shipped, job)[0]["commonAnnotations"]["finding_url"]
            assert link == f"{service.url}/?finding={finding['id']}"
        status, page = service.request(
            sent(shipped, "llm")[0]["commonAnnotations"]["finding_url"].removeprefix(service.url)
        )
        assert status == 200 and "rank 3 called all_reduce" in page
        assert (
            sent(shipped, "llm")[0]["commonAnnotations"]["summary"]
            == "llm has a mismatch: see rank 3 on node-0 (cause: bytes)"
        )


def test_an_incident_silences_only_what_follows_from_it(alertmanager, amtool):
    manager = alertmanager(hastened.routing())
    wanted = {
        ("broken", "LaunchtreeIncident", "broken"): "active",
        ("broken", "LaunchtreeIncident", "slow"): "active",
        ("broken", "LaunchtreeRanksVanished", ""): "suppressed",
        ("broken", "SomebodyElses", ""): "active",
        ("slow", "LaunchtreeIncident", "slow"): "active",
        ("slow", "LaunchtreeStraggler", ""): "suppressed",
        ("slow", "LaunchtreeHang", ""): "active",
        ("other", "LaunchtreeStraggler", ""): "active",
        ("", "LaunchtreeDown", ""): "active",
    }
    keys = ("training_job", "alertname", "impact")
    for values in wanted:
        labels = [f"{key}={value}" for key, value in zip(keys, values, strict=True) if value]
        run(amtool, f"--alertmanager.url=http://{manager.address}", "alert", "add", *labels)
    states = {tuple(each["labels"].get(key, "") for key in keys): each["status"]["state"] for each in manager.alerts()}
    assert states == wanted


@pytest.mark.parametrize(
    ("labels", "receiver"),
    [
        ("alertname=LaunchtreeIncident severity=page", "launchtree-pager"),
        ("alertname=LaunchtreeHang severity=critical", "launchtree-notices"),
        ("alertname=LaunchtreeDown severity=warning", "launchtree-notices"),
    ],
)
def test_only_an_incident_goes_to_the_pager(amtool, labels, receiver):
    assert (
        run(amtool, "config", "routes", "test", f"--config.file={hastened.ROUTING}", *labels.split()).strip()
        == receiver
    )
