"""Views of the cluster as tables for a person: its jobs, its nodes, and a comparison."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from launchtree.cli._console import new_console, percent, print_table, time_or_dash
from launchtree.cli._terminal import printable
from launchtree.core._words import elapsed
from launchtree.core.compare._table import PARTS
from launchtree.core.views._comparison import Comparison, sentence_of
from launchtree.core.views._listing import JobLine, is_notable
from launchtree.core.views._nodes import NodeRow, hours_of

_MOST_JOBS = 40
_MOST_NODES = 10


def print_jobs(console: Console, lines: Sequence[JobLine]) -> None:
    def cells(line: JobLine) -> list[str]:
        ranks = f"{line.world_size:,}" if line.world_size else "-"
        return [
            line.job,
            f"unknown, last {line.state}" if line.stale else line.state or "unknown",
            ranks if line.reporting is None else f"{line.reporting:,} of {ranks}",
            f"{line.attempts:,}",
            time_or_dash(line.step_ns) + (f" (+{percent(line.step_change)})" if is_notable(line.step_change) else ""),
            percent(line.goodput),
            str(line.open_findings),
        ]

    title = f"Jobs, the worst {_MOST_JOBS} of {len(lines):,}" if lines[_MOST_JOBS:] else "Jobs, the worst first"
    headings = ("job", "state", ">ranks", ">attempts", ">step", ">goodput", ">open findings")
    print_table(console, title, headings, map(cells, lines[:_MOST_JOBS]))


def print_nodes(console: Console, nodes: Sequence[NodeRow]) -> None:
    hit = [row for row in nodes if row.findings]
    print_table(
        console,
        f"Nodes with findings, {len(hit):,} of {len(nodes):,}" + f", the worst {_MOST_NODES}" * bool(hit[_MOST_NODES:]),
        ("node", ">jobs hit", "findings", "devices", ">accelerator-hours lost"),
        (
            (
                row.node + " (suspect)" * row.suspect,
                f"{len(row.jobs_hit):,} of {row.jobs:,}",
                ", ".join(f"{count} {kind}" for kind, count in row.findings.items()),
                ", ".join(each.device for each in row.devices[:8] if each.device is not None) or "-",
                hours_of(row),
            )
            for row in hit[:_MOST_NODES]
        ),
    )


def print_comparison(comparison: Comparison, *paths: Path) -> None:
    console, a, b = new_console(), comparison.a, comparison.b
    console.print(Text(sentence_of(comparison), style="bold"), soft_wrap=True)
    for letter, path, side in zip("AB", paths, (a, b), strict=True):
        facts = f"{side.world_size:,} ranks, {side.steps:,} steps, goodput {percent(side.goodput)}"
        for line in (f"{letter}: {path}: {facts}", *(f"  {each.kind}: {each.summary}" for each in side.findings)):
            console.print(Text(printable(line)), soft_wrap=True)
    console.print()

    def cells(name: str, a_ns: int, b_ns: int) -> tuple[str, ...]:
        return name, elapsed(a_ns), elapsed(b_ns), "+" * (b_ns > a_ns) + elapsed(b_ns - a_ns)

    steps = [cells(part, a.parts_ns.get(part, 0), b.parts_ns.get(part, 0)) for part in PARTS]
    steps.append(cells("whole step", a.step_ns or 0, b.step_ns or 0))
    print_table(console, "Mean step", ("part", ">A", ">B", ">B - A"), steps)
    others = [
        part for part in a.time_ns | b.time_ns if part not in PARTS and (a.time_ns.get(part) or b.time_ns.get(part))
    ]
    outside = (cells(part, a.time_ns.get(part, 0), b.time_ns.get(part, 0)) for part in others)
    print_table(console, "Outside the steps", ("part", ">A", ">B", ">B - A"), outside)
