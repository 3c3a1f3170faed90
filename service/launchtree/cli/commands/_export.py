"""The command that writes a trace for Perfetto."""

from pathlib import Path

import click

from launchtree.cli import _options as options
from launchtree.cli._saving import save
from launchtree.cli._terminal import read_with_progress, warn
from launchtree.importers._trace import InputError
from launchtree.stream._embedded import Embedded
from launchtree.web._perfetto import trace_of_trees
from launchtree.wire._trees import Tree


@click.command()
@options.paths
@options.job
@options.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The file to write.")
def export(paths: tuple[Path, ...], job: str | None, out: Path) -> None:
    """Write all trees as one trace for Perfetto, with the ranks aligned."""
    trees: list[Tree] = []
    try:
        trees.extend(Embedded(trees=True, detail=False).run_to_end(read_with_progress(paths, job)))
    except InputError:
        if trees:  # one bad file loses nothing else
            _write(trees, out)
        raise
    if not trees:
        raise click.ClickException(f"{paths[0]}: no collectives, so there is nothing to export")
    _write(trees, out)


def _write(trees: list[Tree], out: Path) -> None:
    save(out, trace_of_trees(trees, warn))
    warn(f"wrote {len(trees):,} trees to {out}")
