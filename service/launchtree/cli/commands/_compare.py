"""The command that compares two recordings."""

import sys
from collections import deque
from pathlib import Path

import click
import msgspec

from launchtree.cli._cluster_tables import print_comparison
from launchtree.cli._options import Number, option
from launchtree.cli._recordings import engine_for_files
from launchtree.cli._saving import save
from launchtree.cli._terminal import read_with_progress, warn
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._comparison import Side, compared, new_stoppages, side_of

REGRESSION_STATUS = 3


@click.command()
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write the page, as one file.")
@option(
    "--max-slowdown",
    metavar="PERCENT",
    type=Number(0),
    help=f"Exit with status {REGRESSION_STATUS} if B's step is longer by more than this, or only B failed or hung.",
)
def compare(a: Path, b: Path, as_json: bool, html: Path | None, max_slowdown: float | None) -> None:
    """Compare the steps of two recordings, part by part. A is the baseline."""
    (cluster, baseline), (_, candidate) = _read(a), _read(b)
    comparison = compared(baseline, candidate)
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(comparison)) + b"\n")
        sys.stdout.flush()
    else:
        print_comparison(comparison, a, b)
    if html:
        from launchtree.web._page import saved_comparison

        save(html, [saved_comparison(cluster, comparison)])
        warn(f"wrote {html}")
    if max_slowdown is not None and (stoppages := new_stoppages(comparison)):
        warn(f"launchtree: a regression: B had {stoppages}")
        sys.exit(REGRESSION_STATUS)
    if max_slowdown is not None and (percent := 100 * (comparison.change or 0)) > max_slowdown:
        warn(f"launchtree: a regression: the step is {percent:.1f} % longer, and {max_slowdown:g} % is allowed")
        sys.exit(REGRESSION_STATUS)


def _read(path: Path) -> tuple[Cluster, Side]:
    engine = engine_for_files({}, detail=False)
    deque(engine.run_to_end(read_with_progress([path], None)), maxlen=0)
    cluster = engine.cluster()
    jobs = sorted(cluster.attempts)
    if jobs[1:]:
        raise click.ClickException(f"{path} holds {len(jobs)} jobs ({', '.join(jobs[:5])}); give the path of one")
    side = side_of(cluster, jobs[0]) if jobs else None
    if side is None or not side.step_ns:
        raise click.ClickException(
            f"{path} has no whole step to compare; record with the profiler's step(), or with step tags"
        )
    for note in engine.report().notes:
        warn(note)
    return cluster, side
