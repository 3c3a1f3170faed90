"""A report of what the history holds."""

from msgspec.structs import asdict

from launchtree.core.views._cluster import Cluster
from launchtree.core.views._coverage import total_of
from launchtree.core.views._nodes import nodes_of
from launchtree.core.views._report import JobRow, Report
from launchtree.core.views.history._shares import figures_of
from launchtree.wire._history import Course


def report_of(cluster: Cluster) -> Report:
    findings = sorted((each for of_job in cluster.findings.values() for each in of_job), key=lambda f: f.opened_ns)
    report = Report(findings=list(map(cluster.whole, findings)), notes=cluster.notes, nodes=nodes_of(cluster))
    for job, attempts in sorted(cluster.attempts.items()):
        figures = cluster.figures(job) or figures_of([])
        courses = (course for attempt in attempts if (course := cluster.detail(Course, attempt)))
        ranks = sorted({rank for course in courses for first, last in course.ranks for rank in range(first, last + 1)})
        report.not_compared += figures.not_compared
        report.jobs += [
            JobRow(
                **asdict(cluster.row(attempt)),
                ranks=ranks,
                frames=figures.frames,
                lost_frames=figures.lost_frames,
                events=figures.events,
                trees=figures.trees,
                compared=figures.compared,
            )
            for attempt in attempts
        ]
    report.compared = total_of(list({row.job: row.compared for row in report.jobs}.values()))
    return report
