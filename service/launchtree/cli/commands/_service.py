"""The commands around the service: serve, demo and topics."""

import logging
from collections import deque
from pathlib import Path
from typing import Any

import click

from launchtree.broker._connection import Connection
from launchtree.broker._topics import EVENTS, GROUPS, TOPICS
from launchtree.cli import _options as options
from launchtree.cli._options import SECONDS, option
from launchtree.cli._tables import print_report
from launchtree.cli._terminal import start_logging
from launchtree.cli._thresholds import take_thresholds, thresholds
from launchtree.core._native import why_not_native
from launchtree.importers._paths import read_paths
from launchtree.stream._embedded import Embedded
from launchtree.stream._settings import FETCHED_MEBIBYTES, Settings

_log = logging.getLogger(__name__)
_DEMO_TRACES = Path(__file__).parents[1] / "demo-traces"
_partitions = option(
    "--partitions", type=click.IntRange(1, 10_000), default=Settings.partitions, help="For new topics."
)


@click.command()
@options.brokers
@options.prefix
@options.listen
@_partitions
@option("--publish-trees/--no-publish-trees", default=True, help="Write trees to their topic.")
@option("--native/--no-native", default=True, help="Use the native stage 1, if it is installed.")
@option(
    "--source-timeout-seconds",
    type=SECONDS,
    default=Settings.source_timeout_seconds,
    help="Close a source that sends nothing for this long.",
)
@option(
    "--series-expiry-seconds",
    type=SECONDS,
    default=Settings.series_expiry_seconds,
    help="Stop exporting a job this long after the last that was heard of it.",
)
@option(
    "--max-rank-series",
    type=click.IntRange(0),
    default=Settings.max_rank_series,
    help="A larger job exports only this many ranks, the worst.",
)
@option(
    "--max-series",
    type=click.IntRange(0),
    default=Settings.max_series,
    help="Past this many series, further jobs export only their counts, states and findings.",
)
@option(
    "--history-mebibytes",
    type=click.IntRange(1),
    default=Settings.history_mebibytes,
    help="The memory for the history of all jobs. Past it, the oldest is not shown.",
)
@option(
    "--buffer-mebibytes",
    type=click.IntRange(FETCHED_MEBIBYTES + 1),
    default=Settings.buffer_mebibytes,
    help="The memory for a backlog in Kafka. With less, catching up can take longer.",
)
@option(
    "--checkpoint-seconds",
    type=SECONDS,
    default=Settings.checkpoint_seconds,
    help="Between checkpoints; longer where the state is large.",
)
@option(
    "--session-seconds",
    type=SECONDS,
    default=Settings.session_seconds,
    help="A replica that is unheard this long loses its partitions.",
)
@thresholds
@option(
    "--connect-seconds", type=SECONDS, default=Settings.connect_seconds, help="How long to wait for Kafka at start."
)
@option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning"], case_sensitive=False),
    default="info",
    help="How much to log.",
)
def serve(brokers: str | None, prefix: str, listen: tuple[str, int], log_level: str, **chosen: Any) -> None:
    """Run the service. Without --brokers it takes frames by POST /v1/frames."""
    from launchtree.cli._serving import run_service
    from launchtree.stream._kafka import Replica

    start_logging(log_level)
    thresholds = take_thresholds(chosen)
    settings = Settings(thresholds=thresholds, **chosen)
    engine = Replica(options.connection(brokers, prefix), settings) if brokers else Embedded(settings, detail=False)
    way_in = f"Kafka at {brokers}" if brokers else "POST /v1/frames"

    def announce(url: str) -> None:
        reason = why_not_native(wanted=settings.native)
        _log.info("stage 1 %s", f"runs in Python: {reason}" if reason else "is native")
        _log.info("serving %s, with frames from %s", url, way_in)

    run_service(engine, listen, announce)
    _log.info("stopped")


@click.command()
@options.listen
def demo(listen: tuple[str, int]) -> None:
    """Analyse a bundled NCCL recording, and serve it beside a few simulated jobs."""
    from launchtree.cli._demo_cluster import DemoCluster
    from launchtree.cli._serving import run_service

    recording, alone = list(read_paths([_DEMO_TRACES], job="demo")), Embedded()
    deque(alone.run_to_end(recording), maxlen=0)
    engine = DemoCluster(recording)
    start_logging("warning")

    def listening(url: str) -> None:
        click.echo("A real recording: PyTorch DDP over NCCL, 4 ranks, 8 steps, one rank slowed on purpose.\n")
        print_report(alone.report())
        click.echo("The page also has simulated jobs, named so, that crash, hang, slow down and run well.")
        click.echo(f"Open {url} in a browser. It serves until Ctrl-C, and also has /v1/findings and /metrics.")
        click.echo(f"Add traces of your own with: launchtree replay PATH --url {url}")

    run_service(engine, listen, listening)


@click.command()
@options.bootstrap_servers
@options.prefix
@_partitions
@option("--service-principal", default="User:launchtree", help="Who the service is to Kafka.")
@option("--producer-principal", default="User:training", help="Who the training jobs are to Kafka.")
def topics(brokers: str | None, prefix: str, partitions: int, service_principal: str, producer_principal: str) -> None:
    """Print the topics' settings and the least ACLs, as commands for a shared cluster's administrator."""
    from shlex import join

    connection = Connection(brokers or "localhost:9092", prefix)
    server = ["--bootstrap-server", connection.brokers]

    def allow(principal: str, rights: tuple[str, ...], kind: str, name: str) -> None:
        operations = [word for right in rights for word in ("--operation", right)]
        click.echo(
            join(
                [
                    "kafka-acls.sh",
                    *server,
                    "--add",
                    "--allow-principal",
                    principal,
                    *operations,
                    kind,
                    connection.name(name),
                ]
            )
        )

    click.echo("# Topics, with the cluster's default replication")
    for topic in TOPICS:
        settings = [word for item in topic.settings.items() for word in ("--config", "=".join(item))]
        create = [
            "--create",
            "--if-not-exists",
            "--topic",
            connection.name(topic.name),
            "--partitions",
            str(partitions),
        ]
        click.echo(join(["kafka-topics.sh", *server, *create, *settings]))
    click.echo("\n# The service")
    for topic in TOPICS:
        allow(service_principal, topic.service_rights, "--topic", topic.name)
    for group in GROUPS:
        allow(service_principal, ("Read",), "--group", group)
    click.echo("\n# Producers")
    allow(producer_principal, ("Write",), "--topic", EVENTS.name)
