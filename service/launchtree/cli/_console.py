"""Tables on standard output."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from launchtree.cli._terminal import printable
from launchtree.core._words import duration


def new_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160
    return console


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.0f} %"


def time_or_dash(time_ns: int | None) -> str:
    return "-" if time_ns is None else duration(time_ns)


def print_table(console: Console, title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A heading that starts with `>` is over numbers. A table with no rows is left out."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(
            Text(heading.removeprefix(">")), justify="right" if heading[0] == ">" else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if table.row_count:
        console.print(Text(printable(title), style="bold"), table, "", sep="\n")
