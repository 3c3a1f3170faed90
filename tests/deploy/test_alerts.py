import re

import pytest

from launchtree.core.detect._kinds import kinds
from launchtree.metrics._catalogue import CATALOGUE
from tests.deploy.image import ROOT, run
from tests.docs.generated import alert_of

CASES = [ROOT / "tests/deploy/alert-cases.yml", ROOT / "tests/deploy/incident-cases.yml"]
RULES = (ROOT / "deploy/chart/alerts.yml").read_text()
ALERTS = list(dict.fromkeys(re.findall(r"alert: (\w+)", RULES)))


@pytest.mark.parametrize("cases", CASES, ids=lambda path: path.stem)
def test_the_rules_do_what_their_cases_say(promtool, cases):
    assert "SUCCESS" in run(promtool, "test", "rules", cases)


def test_every_alert_fires_in_some_case():
    cases = "".join(path.read_text() for path in CASES)
    assert set(re.findall(r"alertname: (\w+)\n +exp_alerts:\n", cases)) == set(ALERTS)


def test_every_kind_of_finding_has_an_alert_that_waits():
    found = re.findall(r'alert: (\w+)\n +expr: launchtree:alerting_findings{kind="(\w+)".*\n +for: ', RULES)
    assert list(dict.fromkeys(found)) == [(alert_of(kind), kind) for kind in kinds()]


def test_the_rules_use_metrics_that_exist():
    assert set(re.findall(r"\blaunchtree_(?!url)\w+", RULES)) <= {metric.name for metric in CATALOGUE}


def test_every_alert_links_to_its_own_entry_in_the_runbook():
    assert re.findall(r"runbook_url: docs/runbook\.md#(\S+)", RULES) == [name.lower() for name in ALERTS]
    assert re.findall(r"^### (.+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == ALERTS
