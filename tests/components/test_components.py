"""The fixtures give what other tests take for granted."""

import asyncio
import subprocess

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from tests.components import wait_until


async def create_topic(brokers, topic):
    admin = AIOKafkaAdminClient(bootstrap_servers=brokers)
    await admin.start()
    try:
        await admin.create_topics([NewTopic(topic, 1, 1)])
    finally:
        await admin.close()


def test_the_broker_keeps_records_and_creates_no_topic_by_itself(kafka, kcat, prefix):
    def run(*arguments, **options):
        command = [kcat, "-b", kafka.brokers, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True, **options).stdout

    assert "Unknown topic" in run("-L", "-t", f"{prefix}.absent", "-X", "allow.auto.create.topics=true")
    asyncio.run(create_topic(kafka.brokers, prefix))
    run("-P", "-t", prefix, input="one\ntwo\n")
    assert run("-C", "-t", prefix, "-e") == "one\ntwo\n"
    assert f"{prefix}.absent" not in run("-L")


def test_prometheus_answers_with_what_it_scraped(prometheus):
    registry = CollectorRegistry()
    Gauge("answer", "A number.", ["asked_by"], registry=registry).labels("test").set(42)
    target, _ = start_http_server(0, "127.0.0.1", registry)
    try:
        server = prometheus(f"127.0.0.1:{target.server_port}")
        assert wait_until(lambda: server.query("sum by (asked_by) (answer)")) == [({"asked_by": "test"}, 42.0)]
        with pytest.raises(ValueError, match="parse error"):
            server.query("sum(")
    finally:
        target.shutdown()
        target.server_close()


def test_waiting_for_what_never_happens_fails():
    with pytest.raises(TimeoutError, match=r"still gives \[\]"):
        wait_until(list, timeout=0)
