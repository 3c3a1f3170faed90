"""Apache Kafka on loopback, as a single KRaft node or as several.

`python -m tests.components.kafka fetch` gets its jars, and `... run PORT` runs it in the foreground.
"""

import base64
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.components.processes import Server, free_port

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "launchtree"
JARS = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
"""Named after the list of jars, and renamed into place when whole: if it exists, it is the right one."""

_JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*"]
_SMALL_AND_QUICK = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 4 * 2**20,
    "log.index.size.max.bytes": 2**20,
    "num.io.threads": 2,
    "num.network.threads": 2,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
}


def fetch_jars():
    if JARS.is_dir():
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        subprocess.run(["mvn", "-q", "-B", "-f", POM, goal, f"-DoutputDirectory={folder}/jars"], check=True)
        Path(folder, "jars").rename(JARS)


class Kafka:
    """A broker whose address and data outlive `stop()`. Use it as a context manager, or call `start()`.

    `brokers` is the listener named CLIENT, which speaks `protocol`. `internal` is always PLAINTEXT, for setting up a
    secured broker: its clients are User:ANONYMOUS. `properties` add to the server's, and are read at each start.
    """

    def __init__(self, folder, properties=None, *, protocol="PLAINTEXT", port=None):
        self.folder = Path(folder)
        self.brokers = f"127.0.0.1:{port or free_port()}"
        self.internal = f"127.0.0.1:{free_port()}"
        self.controller = controller = f"127.0.0.1:{free_port()}"
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.properties = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "log.dirs": self.folder / "data",
            "listeners": f"CLIENT://{self.brokers},INTERNAL://{self.internal},CONTROLLER://{controller}",
            "listener.security.protocol.map": f"CLIENT:{protocol},INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "INTERNAL",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            # After a crash, the new process must wait for the old one's session to lapse.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 6000,
            **_SMALL_AND_QUICK,
            **(properties or {}),
        }
        self.server = None

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = self.folder / "server.properties"
        settings.write_text("".join(f"{key}={value}\n" for key, value in self.properties.items()))
        if not (self.folder / "data").exists():
            self.tool("kafka.tools.StorageTool", "format", f"--cluster-id={self.cluster_id}", "--config", settings)
        self.server = Server([*_JAVA, "kafka.Kafka", settings], self.folder / "kafka.log", "Kafka Server started")

    def stop(self):
        """Shut down in order."""
        self.server.stop()

    def kill(self):
        """Crash."""
        self.server.kill()

    def restart(self):
        self.stop()
        self.start()

    @staticmethod
    def tool(main_class, *arguments):
        """Run one of Kafka's commands, such as org.apache.kafka.tools.AclCommand, and return what it printed."""
        done = subprocess.run([*_JAVA, main_class, *arguments], capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise RuntimeError(f"{main_class} exited with {done.returncode}:\n{done.stdout}{done.stderr[-4000:]}")
        return done.stdout

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class Brokers:
    """A cluster whose topics have a copy on each node. With three, it goes on without any one of them."""

    def __init__(self, folder, count):
        copies = {"default.replication.factor": count, "offsets.topic.replication.factor": count}
        copies |= {"min.insync.replicas": count // 2 + 1, "leader.imbalance.check.interval.seconds": 20}
        self.nodes = [Kafka(Path(folder, str(number)), {**copies, "node.id": number}) for number in range(count)]
        self.brokers = ",".join(node.brokers for node in self.nodes)
        voters = ",".join(f"{number}@{node.controller}" for number, node in enumerate(self.nodes))
        for node in self.nodes:
            node.properties["controller.quorum.voters"], node.cluster_id = voters, self.nodes[0].cluster_id

    def start(self, nodes=None):
        """Side by side, since none is ready without a quorum."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(Kafka.start, nodes or self.nodes))

    def kill(self):
        for node in self.nodes:
            if node.server:
                node.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def _run(port):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="launchtree-kafka-") as folder, Kafka(folder, port=port) as kafka:
            print(f"Kafka listens on {kafka.brokers} and logs to {kafka.server.log}.", flush=True)
            print("Ctrl-C stops it and deletes its data.", flush=True)
            sys.exit(kafka.server.process.wait())
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fetch"]:
            fetch_jars()
        case ["run", port]:
            _run(int(port))
        case _:
            sys.exit(__doc__)
