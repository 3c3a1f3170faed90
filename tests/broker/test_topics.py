"""`launchtree topics` against a broker that denies whatever no ACL allows.

Our clients are User:ANONYMOUS. The broker and the administrator log in, on listeners of their own.
"""

import asyncio
import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tests.components import wait_until
from tests.running import RECORDED, trees_of
from tests.serving import Service, launchtree

TRACE = RECORDED / "nccl-collectives-healthy" / "rank0.pt.trace.json.gz"
TOOLS = {
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "kafka-acls.sh": "org.apache.kafka.tools.AclCommand",
}
LOGIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="test"'
SECURED = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:admin",
    "listener.security.protocol.map": "CLIENT:PLAINTEXT,INTERNAL:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "sasl.mechanism.controller.protocol": "PLAIN",
    "listener.name.internal.plain.sasl.jaas.config": f'{LOGIN} user_admin="test";',
    "listener.name.controller.plain.sasl.jaas.config": f'{LOGIN} user_admin="test";',
}


def printed_for(kafka, prefix, role):
    """The commands that make us `role`, without those that give rights to somebody else."""
    printed = launchtree(
        "topics",
        "--brokers",
        kafka.internal,
        "--prefix",
        prefix,
        "--partitions",
        2,
        f"--{role}-principal=User:ANONYMOUS",
    )
    commands = [words for line in printed.stdout.splitlines() if (words := shlex.split(line, comments=True))]
    return [words for words in commands if "--allow-principal" not in words or "User:ANONYMOUS" in words]


def values(words, flag):
    return tuple(words[n + 1] for n, word in enumerate(words) if word == flag)


async def create_topics(kafka, commands):
    login = {"security_protocol": "SASL_PLAINTEXT", "sasl_plain_username": "admin", "sasl_plain_password": "test"}
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.internal, **login)
    await admin.start()
    try:
        for words in commands:
            (name,), (partitions,) = values(words, "--topic"), values(words, "--partitions")
            settings = dict(setting.split("=") for setting in values(words, "--config"))
            reply = await admin.create_topics([NewTopic(name, int(partitions), 1, topic_configs=settings)])
            assert reply.topic_errors[0][1] == 0, reply
    finally:
        await admin.close()


def run_as_administrator(kafka, printed):
    """Each tool run starts a JVM. So grants of the same rights share one, and it creates only the hardest topic."""
    topics = [words for words in printed if words[0] == "kafka-topics.sh"]
    compacted = next(words for words in topics if "cleanup.policy=compact,delete" in words)
    asyncio.run(create_topics(kafka, [words for words in topics if words is not compacted]))
    grants = {}
    for words in printed:
        if words[0] == "kafka-acls.sh":
            grants.setdefault(tuple(words[:-2]), []).extend(words[-2:])
    commands = [compacted, *([*grant, *resources] for grant, resources in grants.items())]
    login = kafka.folder / "admin.properties"
    login.write_text(f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config={LOGIN};\n")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda words: kafka.tool(TOOLS[words[0]], *words[1:], "--command-config", login), commands))


def published_trees(kcat, kafka, prefix):
    """Read as the administrator, since the service may only write them."""
    login = ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN", "sasl.username=admin", "sasl.password=test"]
    command = [kcat, "-b", kafka.internal, "-C", "-q", "-e", "-t", f"{prefix}.trees", *(f"-X{one}" for one in login)]
    batches = subprocess.check_output(command, timeout=60).splitlines()
    return [tree for batch in batches for tree in json.loads(batch)["trees"]]


def without_history(printed, prefix):
    return [words for words in printed if f"{prefix}.history" not in words]


def test_the_printed_commands_are_enough_and_without_them_the_service_points_at_them(own_kafka, kcat):
    kafka = own_kafka(SECURED)

    def flags(prefix):
        return "--brokers", kafka.brokers, "--prefix", prefix

    refused = launchtree("serve", "--listen", "127.0.0.1:0", "--log-level", "warning", *flags("served"), check=False)
    assert refused.returncode == 1
    (line,) = refused.stderr.splitlines()
    assert "`launchtree topics`" in line

    upgraded = printed_for(kafka, "upgraded", "service")
    earlier = without_history(upgraded, "upgraded")
    # One principal stands for both roles, so each role's rights are tried alone, under a prefix of its own.
    run_as_administrator(
        kafka, printed_for(kafka, "served", "service") + printed_for(kafka, "produced", "producer") + earlier
    )

    assert "frames accepted" in launchtree("replay", TRACE, *flags("produced")).stderr

    expected = len(trees_of(TRACE))
    with Service(*flags("served")) as service:
        launchtree("replay", TRACE, *flags("served"))
        wait_until(lambda: service.total("launchtree_trees_total") == expected)
        assert service.stop() == 0
        assert "WARNING" not in service.log
    assert len(published_trees(kcat, kafka, "served")) == expected > 0

    # On topics that an administrator made for an earlier release, it goes on, and takes up the history once it may.
    with Service(*flags("upgraded")) as service:
        launchtree("replay", TRACE, "--job", "kept", *flags("upgraded"))
        wait_until(lambda: [row["state"] for row in service.json("/v1/jobs")] == ["running"])
        wait_until(lambda: "No history is being kept" in service.request("/")[1])
        assert "upgraded.history is missing or hidden, so no history" in launchtree("doctor", *flags("upgraded")).stdout
        assert "history could not be read" in launchtree("report", *flags("upgraded")).stdout
        run_as_administrator(kafka, [words for words in upgraded if words not in earlier])
        wait_until(lambda: "keeping history in upgraded.history" in service.log, 60)
        (warning,) = (line for line in service.log.splitlines() if "WARNING" in line)
        assert "upgraded.history" in warning and "`launchtree topics`" in warning
    report = json.loads(launchtree("report", "--json", "--job", "kept", *flags("upgraded")).stdout)
    assert [(row["job"], row["trees"]) for row in report["jobs"]] == [("kept", expected)]
