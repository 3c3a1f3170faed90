import asyncio

from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tests.components import free_port, wait_until
from tests.serving import Service, launchtree


def states(done):
    return [line.split()[0] for line in done.stdout.splitlines()]


def test_status_shows_findings_and_jobs_and_needs_the_token():
    token = {"LAUNCHTREE_HTTP_TOKEN": "secret"}
    with Service(**token) as service:
        assert "No job has reported" in launchtree("status", "--url", service.url, **token).stdout
        launchtree(
            "simulate",
            "--ranks",
            4,
            "--steps",
            4,
            "--fault",
            "hang:3",
            "--url",
            service.url,
            "--job",
            "a\x1bb",
            **token,
        )
        shown = launchtree("status", "--url", service.url, **token).stdout
        assert ("rank 3 has not entered it" in shown, " of 4 " in shown, "\x1b" in shown) == (True, True, False)
        refused = launchtree("status", "--url", service.url, check=False)
        assert (refused.returncode, "401" in refused.stderr, len(refused.stderr.splitlines())) == (1, True, 1)
        assert states(launchtree("doctor", "--url", service.url, **token)) == ["ok", "ok"]


def test_nothing_at_the_address_is_said_in_one_line():
    nowhere = f"127.0.0.1:{free_port()}"
    for arguments in (
        ("status", "--url", f"http://{nowhere}"),
        ("doctor", "--url", f"http://{nowhere}"),
        ("doctor", "--brokers", nowhere),
    ):
        done = launchtree(*arguments, check=False)
        (line,) = (done.stdout + done.stderr).splitlines()
        assert (done.returncode, nowhere in line) == (1, True)


def test_the_doctor_follows_a_set_up_from_nothing_to_a_round_trip(kafka, prefix):
    flags = ["--brokers", kafka.brokers, "--prefix", prefix]
    empty = launchtree("doctor", *flags, check=False)
    assert (empty.returncode, states(empty), "launchtree topics" in empty.stdout) == (1, ["ok", "failed"], True)

    async def create_with_defaults():
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka.brokers)
        await admin.start()
        await admin.create_topics([NewTopic(f"{prefix}.events", 2, 1)])
        await admin.close()

    asyncio.run(create_with_defaults())
    with Service(*flags, "--partitions", 2) as service:
        working = launchtree("doctor", *flags, "--url", service.url)
        assert states(working) == ["ok", "ok", "warning", "warning", "ok", "ok", "ok"]
        assert "has max.message.bytes=1048588, so a record" in working.stdout
        assert "Set it to LogAppendTime" in working.stdout
        wait_until(lambda: service.total("launchtree_frames_total", training_job="launchtree-doctor") == 1)
    stopped = launchtree("doctor", *flags, "--wait-seconds", 1, check=False)
    assert (stopped.returncode, "no service consumed it" in stopped.stdout) == (1, True)
