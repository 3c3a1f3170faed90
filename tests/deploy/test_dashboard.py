"""The dashboard and the rules, on a real Prometheus that scrapes the service while a simulated job runs."""

import json
import math
import re
import subprocess
from contextlib import suppress

from tests.components import wait_until
from tests.deploy import hastened
from tests.deploy.image import ROOT
from tests.serving import COMMAND, Service, environment

DASHBOARD = json.loads((ROOT / "deploy/grafana/launchtree.json").read_text())
VARIABLES = {"$training_job": "simulated", "$__rate_interval": "20s", "$__range": "5m"}


def queries():
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            expr = re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], target["expr"])
            yield panel["title"], expr, set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            expr, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            yield variable["name"], expr, {label}


def test_no_panel_covers_another():
    cells = [
        (x, y)
        for at in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(at["x"], at["x"] + at["w"])
        for y in range(at["y"], at["y"] + at["h"])
    ]
    assert len(set(cells)) == len(cells)


def test_every_query_has_data_and_the_alert_names_the_culprit(kafka, prefix, prometheus, tmp_path):
    where = ["--brokers", kafka.brokers, "--prefix", prefix]
    with Service(*where, "--partitions=2", "--checkpoint-seconds=1") as service:
        server = prometheus(service.address, [hastened.rules(tmp_path)])
        simulate = ["simulate", "--pace", "--ranks=4", "--steps=200", "--fault=input:3", *where]
        job = subprocess.Popen([*COMMAND, *simulate], env=environment())
        empty = list(queries())

        def has_data(title, expr, legend):
            samples = server.query(expr)
            return samples and all(legend <= labels.keys() and math.isfinite(value) for labels, value in samples)

        def all_have_data():
            empty[:] = [query for query in empty if not has_data(*query)]
            return not empty

        try:
            with suppress(TimeoutError):
                wait_until(all_have_data, 90)
            assert empty == []
            ((alert, _),) = wait_until(lambda: server.query('ALERTS{alertstate="firing", id!=""}'))
            wanted = {"alertname": "LaunchtreeStraggler", "severity": "warning", "ranks": "3", "nodes": "node-0"}
            assert wanted.items() <= alert.items()
            ((step, _),) = wait_until(lambda: server.query("launchtree:job_step_seconds > 0.5 < 1"))
            assert step["world_size"] == "4"
            # The service's own rules join on labels that must be spelt alike in two metrics.
            quiet = 'ALERTS{alertname=~"Launchtree(NotConsuming|CheckpointsMissing)"}'
            wait_until(lambda: not server.query(quiet))
        finally:
            job.kill()
            job.wait()
