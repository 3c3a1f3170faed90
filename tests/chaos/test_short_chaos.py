import logging

from tests.chaos import faults
from tests.chaos.trial import run_trial


def test_faults_change_no_tree_and_no_finding(brokers, prefix, caplog):
    caplog.set_level(logging.CRITICAL, "aiokafka")
    chosen = [faults.kill, faults.scale, faults.pause, faults.scale, faults.broker_restart, faults.outage]
    outcome = run_trial(brokers(1), prefix, chosen, seed=0, outage_seconds=6)
    print(outcome)
    assert outcome.trees
    assert {"hang", "straggler"} <= outcome.findings.keys()
    assert not any(outcome.wrong.values())
