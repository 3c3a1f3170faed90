"""A report as tables for a person."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from launchtree.cli._terminal import printable
from launchtree.core._report import Report
from launchtree.core._words import duration, rank_list, size


def print_report(report: Report) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160
    _table(
        console,
        "Jobs",
        ("job", "ranks", ">events", ">trees"),
        ((row.job, rank_list(row.ranks), f"{row.events:,}", f"{row.trees:,}") for row in report.jobs),
    )
    for job in report.jobs:
        _table(
            console,
            f"Collectives of {job.job}, summed over ranks",
            ("op", ">count", ">bytes", ">host launch", ">queue delay", ">device"),
            (
                (
                    row.op,
                    f"{row.count:,}",
                    size(row.bytes),
                    *map(_time, (row.launch_ns, row.queue_delay_ns, row.device_ns)),
                )
                for row in report.collectives
                if row.job == job.job
            ),
        )
    _table(console, "Dropped", ("reason", ">count"), ((reason, f"{n:,}") for reason, n in report.dropped.items()))


def _time(time_ns: int | None) -> str:
    return "-" if time_ns is None else duration(time_ns)


def _table(console: Console, title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A heading that starts with `>` is over numbers. A table with no rows is left out."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading[0] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if table.row_count:
        console.print(Text(printable(title), style="bold"), table, "", sep="\n")
