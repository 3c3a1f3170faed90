"""The command that shows a running service in the terminal."""

from typing import TypeVar

import click
import msgspec

from launchtree.cli import _client as client
from launchtree.cli._cluster_tables import print_jobs, print_nodes
from launchtree.cli._console import new_console, print_table
from launchtree.cli._options import option
from launchtree.cli._tables import print_findings
from launchtree.cli._terminal import printable
from launchtree.core.views._listing import JobLine
from launchtree.core.views._nodes import NodeRow
from launchtree.wire._findings import Finding

_MOST_RESOLVED = 5
_T = TypeVar("_T")


@click.command()
@option("--url", metavar="URL", default="http://127.0.0.1:9464", help="The base URL of a running service.")
def status(url: str) -> None:
    """Show a running service's findings, jobs and nodes."""
    found = client.samples(url)
    findings = _asked(url, "/v1/findings", list[Finding])
    try:
        client.get(url, "/readyz")
    except click.ClickException as error:
        click.echo(printable(f"Not ready, so what follows may be old ({error.message.rpartition('/readyz: ')[2]})\n"))
    console = new_console()
    resolved = sorted((finding for finding in findings if finding.resolved_ns), key=lambda finding: -finding.updated_ns)
    lines = _asked(url, "/v1/overview", list[JobLine])
    compared = [f"Ranks were compared in {sum(line.has_compared for line in lines):,} of {len(lines):,} jobs."]
    opened = [finding for finding in findings if finding.resolved_ns is None]
    print_findings(console, opened, "open findings", compared if lines else ())
    if resolved:
        print_findings(console, resolved[:_MOST_RESOLVED], "lately resolved")

    print_jobs(console, lines)
    print_nodes(console, _asked(url, "/v1/nodes", list[NodeRow]))

    def row(job: str) -> list[str]:
        counted = ("events_total", "trees_total", "lost_frames_total", "dropped_total", "ranks_uncovered")
        return [job, *(f"{client.total(found, name, training_job=job) or 0:,}" for name in counted)]

    jobs = sorted(labels["training_job"] for labels, _ in found["frames_total"])
    headings = ("job", ">events", ">trees", ">lost frames", ">dropped", ">uncovered ranks")
    print_table(console, "Read by this replica", headings, map(row, jobs))
    if not (jobs or lines):
        click.echo("No job has reported to this replica. `launchtree doctor` checks the way in.")
    if lag := client.total(found, "consumer_lag_records"):
        click.echo(f"It is {lag:,} records behind.")


def _asked(url: str, path: str, kind: type[list[_T]]) -> list[_T]:
    try:
        return msgspec.json.decode(client.get(url, path), type=kind)
    except client.NoSuchRoute:
        click.echo(f"The service is of an earlier release, which has no {path}.\n")
        return []
    except msgspec.DecodeError as error:
        raise click.ClickException(f"cannot read {path} of {client.shown(url)}: {error}") from None
