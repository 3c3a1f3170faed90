import logging

from tests.chaos.trial import EACH_ONCE, run_trial


def test_one_fault_of_each_kind_loses_no_tree_and_opens_no_finding(own_kafka, prefix, caplog):
    caplog.set_level(logging.CRITICAL, "aiokafka")
    outcome = run_trial(own_kafka(), prefix, faults=len(EACH_ONCE), seed=0, outage_seconds=6)
    print(outcome)
    assert outcome.trees
    assert not any(outcome.wrong.values())
