"""A report as tables for a person."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import median_low

from rich.console import Console
from rich.text import Text

from launchtree.cli._cluster_tables import print_nodes
from launchtree.cli._console import new_console, percent, print_table, time_or_dash
from launchtree.cli._terminal import printable
from launchtree.core._limits import SECOND_NS
from launchtree.core._words import duration, elapsed, rank_list, size, whereabouts
from launchtree.core.measure._tallies import STEP_PARTS
from launchtree.core.views._report import Report, StepRow
from launchtree.web._dates import date
from launchtree.wire._findings import Finding

_STYLES = {"critical": "bold red", "info": "bold blue"}
_MOST_RANKS = 16
_MOST_ATTEMPTS = 8
_MOST_OPERATORS = 10
_NAME_WIDTH = 60
_MOST_PROCESSES, _MOST_STACKS, _MOST_FRAMES = 4, 2, 8


def print_report(report: Report) -> None:
    console = new_console()
    print_findings(console, report.findings, "findings", _remarks(report))
    jobs, states = {row.job: row for row in report.jobs}.values(), defaultdict(list)
    for row in report.jobs:
        states[row.job].append(f"unknown (last {row.state})" if row.stale else row.state)
    print_table(
        console,
        "Jobs",
        ("job", "ranks", ">events", ">trees", "attempts"),
        (
            (row.job, rank_list(row.ranks), f"{row.events:,}", f"{row.trees:,}", ", ".join(states[row.job]))
            for row in jobs
        ),
    )
    print_nodes(console, report.nodes)
    for job in jobs:
        _print_time(console, report, job.job)
        _print_job(console, report, job.job)
        _print_steps(console, report, job.job)
        _print_operators(console, report, job.job)
    print_table(console, "Dropped", ("reason", ">count"), ((reason, f"{n:,}") for reason, n in report.dropped.items()))


def _remarks(report: Report) -> Iterator[str]:
    yield report.compared.sentence()
    jobs = {row.job: row.compared for row in report.jobs}
    if len(jobs) > 1:
        yield from (f"Note: {job}: {compared.sentence()}" for job, compared in jobs.items() if not compared.sure)
    yield from (f"Not compared in {row.job}: {row.why}" for row in report.not_compared)
    yield from (f"Note: {note}" for note in report.notes)


def print_findings(console: Console, findings: list[Finding], what: str, remarks: Iterable[str] = ()) -> None:
    console.print(what.capitalize() if findings else f"No {what}", style="bold")
    for finding in findings:
        title = f"{finding.kind} ({finding.cause})" if finding.cause else finding.kind
        times = f"opened {date(finding.opened_ns)}"
        if finding.resolved_ns is not None:
            lasted_ns = finding.resolved_ns - finding.opened_ns
            times += ", " + (finding.resolution or "resolved").replace("_", " ")
            times += f" {elapsed(lasted_ns)} later" if lasted_ns >= SECOND_NS else ""
        heading = (printable(title), _STYLES.get(finding.severity, "bold yellow"))
        console.print(Text.assemble(heading, printable(f" in {finding.job}: {finding.severity}, {times}")))
        console.print(Text(f"  {printable(finding.summary)}"), soft_wrap=True)
        for line in _where(finding):
            console.print(Text(f"  {printable(line)}"), style="dim", soft_wrap=True)
    for remark in remarks:
        console.print(Text(printable(remark)), soft_wrap=True)
    console.print()


def _where(finding: Finding) -> Iterator[str]:
    for process in finding.processes[:_MOST_PROCESSES]:
        if process.pid is not None:
            yield f"rank {process.rank}{f' on {process.node}' if process.node else ''}: {whereabouts(process)}"
    for stack in finding.stacks[:_MOST_STACKS]:
        yield f"stack of rank{'s' * (len(stack.ranks) > 1)} {rank_list(stack.ranks)}, innermost last:"
        yield from (f"  {frame.file}:{frame.line} in {frame.function}" for frame in stack.frames[-_MOST_FRAMES:])


def _print_time(console: Console, report: Report, job: str) -> None:
    rows = [row for row in report.jobs if row.job == job and row.goodput is not None][-_MOST_ATTEMPTS:]
    parts = [
        part for part in dict.fromkeys(p for row in rows for p in row.time_ns) if any(r.time_ns.get(part) for r in rows)
    ]
    print_table(
        console,
        f"Time of {job}, by attempt, as the mean over ranks",
        (">wall time", ">goodput", *(f">{printable(part)}" for part in parts)),
        (
            (
                duration(sum(row.time_ns.values())),
                percent(row.goodput),
                *(time_or_dash(row.time_ns.get(part) or None) for part in parts),
            )
            for row in rows
        ),
    )


def _print_job(console: Console, report: Report, job: str) -> None:
    print_table(
        console,
        f"Collectives of {job}, summed over ranks",
        ("op", ">count", ">bytes", ">host launch", ">queue delay", ">device", ">mean bus bandwidth"),
        (
            (
                row.op,
                f"{row.count:,}",
                "-" if row.unsized == row.count else "over " * bool(row.unsized) + size(row.bytes),
                *map(time_or_dash, (row.launch_ns, row.queue_delay_ns, row.device_ns)),
                "-" if row.bus_bandwidth is None else f"{size(row.bus_bandwidth)}/s",
            )
            for row in report.collectives
            if row.job == job
        ),
    )
    ranks = sorted((row for row in report.ranks if row.job == job), key=lambda row: -row.caused_wait_ns)
    is_known = any(row.wait_ns or row.caused_wait_ns for row in ranks)
    print_table(
        console,
        f"Ranks of {job}" + (f", the {_MOST_RANKS} that cost most" if ranks[_MOST_RANKS:] else ""),
        (">rank", "node", ">waited", ">made others wait"),
        (
            (
                str(row.rank),
                row.node or "-",
                *(duration(ns) if is_known else "-" for ns in (row.wait_ns, row.caused_wait_ns)),
            )
            for row in ranks[:_MOST_RANKS]
        ),
    )


def _print_steps(console: Console, report: Report, job: str) -> None:
    by_model: dict[int, list[StepRow]] = {}
    for step in report.steps:
        if step.job == job:
            by_model.setdefault(step.model, []).append(step)

    def cells(model: int, steps: list[StepRow]) -> list[str]:
        columns = [[getattr(step, f"{part}_ns") for step in steps] for part in STEP_PARTS[:4]]
        for spans in ([step.get_nexts for step in steps], [step.all_reduces for step in steps]):
            columns.append([sum(span.end_ns - span.begin_ns for span in each) for each in spans if each])
        known = [[time_ns for time_ns in column if time_ns is not None] for column in columns]
        return [str(model), f"{len(steps):,}", *(time_or_dash(median_low(times) if times else None) for times in known)]

    print_table(
        console,
        f"Steps of {job}, medians over ranks and steps",
        (">model", ">steps", ">iteration", ">forward to backward", ">refresh", ">data bound", ">input", ">all-reduces"),
        (cells(model, steps) for model, steps in sorted(by_model.items())),
    )


def _print_operators(console: Console, report: Report, job: str) -> None:
    sums: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for row in report.operators:
        if row.job == job:
            sums[row.name, row.phase].update(
                count=row.count, host=row.total_ns, device=row.device_ns, lookups=row.cache_lookups, hits=row.cache_hits
            )
    costliest = sorted(sums.items(), key=lambda item: -max(item[1]["host"], item[1]["device"]))
    print_table(
        console,
        f"Operators of {job}"
        + (f", the costliest {_MOST_OPERATORS} of {len(sums)}" if costliest[_MOST_OPERATORS:] else ""),
        ("operator", "phase", ">count", ">host", ">device", ">cache hits"),
        (
            (
                name if len(name) <= _NAME_WIDTH else name[: _NAME_WIDTH - 3] + "...",
                phase,
                f"{total['count']:,}" if total["count"] else "-",
                time_or_dash(total["host"] if total["count"] else None),
                time_or_dash(total["device"] or None),
                f"{total['hits'] / total['lookups']:.0%}" if total["lookups"] else "-",
            )
            for (name, phase), total in costliest[:_MOST_OPERATORS]
        ),
    )
