"""The command that prints an analysis, of files or of what Kafka holds."""

import asyncio
import re
import sys
import time
from collections import deque
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from launchtree.cli import _options as options
from launchtree.cli._options import option
from launchtree.cli._recordings import engine_for_files
from launchtree.cli._saving import save
from launchtree.cli._tables import print_report
from launchtree.cli._terminal import read_with_progress, warn
from launchtree.cli._thresholds import take_thresholds, thresholds
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._past import report_of
from launchtree.core.views._report import Report
from launchtree.stream._embedded import Embedded

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _since_ns(context: click.Context, parameter: click.Parameter, value: str) -> int:
    if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", value):
        return time.time_ns() - int(float(ago[1]) * _UNITS[ago[2]] * 1e9)
    if re.fullmatch(r"\d{1,10}(\.\d+)?", value):
        return int(float(value) * 1e9)
    try:
        return int(datetime.fromisoformat(value.replace("Z", "+00:00")).timestamp() * 1e9)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{value!r} is not like 90m, 2h, 7d, 2026-12-01T08:00Z or Unix seconds") from None


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@options.job
@option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write the page, as one file.")
@options.brokers
@options.prefix
@option(
    "--since",
    default="30d",
    callback=_since_ns,
    help="With --brokers: how long ago, as in 2h, or an ISO date and time.",
)
@thresholds
def report(
    paths: tuple[Path, ...],
    job: str | None,
    as_json: bool,
    html: Path | None,
    brokers: str | None,
    prefix: str,
    since: int,
    **flags: Any,
) -> None:
    """Print the analysis of traces or frames. With --brokers and no PATH, read jobs and findings back from Kafka."""
    if not paths:
        if not brokers:
            raise click.UsageError("give a PATH, or --brokers to read past jobs and findings")
        from launchtree.stream._past import past_cluster

        cluster = asyncio.run(past_cluster(options.connection(brokers, prefix), job, since))
        _show(report_of(cluster), cluster, as_json, html)
        return
    engine = engine_for_files(take_thresholds(flags))
    try:
        deque(engine.run_to_end(read_with_progress(paths, job)), maxlen=0)
    except Exception:
        if engine.tallies.jobs:  # one bad file or job loses nothing else
            _show_all(engine, as_json, html)
        raise
    _show_all(engine, as_json, html)


def _show_all(engine: Embedded, as_json: bool, html: Path | None) -> None:
    analysis, cluster = engine.report(), engine.cluster()
    cluster.notes = analysis.notes
    _show(analysis, cluster, as_json, html)


def _show(analysis: Report, cluster: Cluster, as_json: bool, html: Path | None) -> None:
    """Neither output is lost because the other cannot be written."""
    try:
        if as_json:
            sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(analysis)) + b"\n")
            sys.stdout.flush()
        else:
            print_report(analysis)
    finally:
        if html:
            from launchtree.web._page import saved_page

            save(html, [saved_page(cluster)])
            warn(f"wrote {html}")
