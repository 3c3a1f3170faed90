"""Prometheus on loopback, scraping one target."""

import json
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from tests.components.processes import Server, free_port

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Prometheus:
    """Scrapes `target` (HOST:PORT) every second, starting about five seconds after it is ready."""

    def __init__(self, program, folder, target, rule_files=(), alertmanagers=(), external_labels=None):
        folder = Path(folder)
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s", "external_labels": external_labels or {}},
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": list(alertmanagers)}]}]},
            "rule_files": [str(path) for path in rule_files],
            "scrape_configs": [{"job_name": "launchtree", "static_configs": [{"targets": [target]}]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(settings))
        command = [
            program,
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
        ]
        self.server = Server(command, folder / "prometheus.log", "Server is ready to receive web requests")

    def query(self, expr):
        """The instant vector of a PromQL expression, as (labels, value) pairs."""
        try:
            with _direct.open(
                f"{self.url}/api/v1/query?{urllib.parse.urlencode({'query': expr})}", timeout=30
            ) as reply:
                data = json.load(reply)["data"]
        except urllib.error.HTTPError as error:
            raise ValueError(f"Prometheus refused {expr!r}: {error.read().decode()}") from None
        if data["resultType"] == "scalar":
            return [({}, float(data["result"][1]))]
        return [(sample["metric"], float(sample["value"][1])) for sample in data["result"]]

    def stop(self):
        self.server.kill()
