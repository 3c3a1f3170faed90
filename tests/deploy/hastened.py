"""Copies of the shipped rules and routing in which every duration is a fifteenth, so that a test can sit them out."""

import re

from tests.deploy.image import ROOT

RULES = ROOT / "deploy/chart/alerts.yml"
ROUTING = ROOT / "deploy/alertmanager/alertmanager.yml"
_MILLISECONDS = {"s": 1000, "m": 60_000, "h": 3_600_000}


def _hastened(path):
    return re.sub(
        r"\b(\d+)([smh])\b", lambda each: f"{int(each[1]) * _MILLISECONDS[each[2]] // 15}ms", path.read_text()
    )


def rules(folder):
    """The copy's path."""
    (folder / RULES.name).write_text(_hastened(RULES))
    return folder / RULES.name


def routing():
    """The copy's text, with its webhooks switched on."""
    return _hastened(ROUTING).replace("# webhook_configs", "webhook_configs")
