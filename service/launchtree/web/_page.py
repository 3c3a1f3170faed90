"""The page, which loads nothing else: one view as it is served, or all of them in one file."""

from math import ceil

from launchtree.core.views._cluster import Cluster
from launchtree.core.views._comparison import Comparison, compared, side_of
from launchtree.core.views._coverage import total_of
from launchtree.core.views._job_life import life_of
from launchtree.core.views._listing import lines_of, searched_text
from launchtree.core.views._nodes import nodes_of
from launchtree.core.views._recent import urgency
from launchtree.web._headline import headline
from launchtree.web._links import Saved, Served
from launchtree.web._templates import render
from launchtree.web._views import VIEWS, BadAddress, NotFound, Query, jobs_among, view_at

ROWS_PER_PAGE = 100
SAVED_JOBS = 50
_SAVED_FINDINGS, _SAVED_IN_FULL = 5000, 200


def served_page(cluster: Cluster, query: Query, *, not_ready: str | None, origin: str, shared: bool) -> bytes:
    name, shown, trouble = view_at(query), None, None
    lines = lines_of(cluster) if name == "jobs" else []
    try:
        shown = jobs_among(cluster, lines, query) if name == "jobs" else VIEWS[name].make(cluster, query)
    except (BadAddress, NotFound) as error:
        trouble = error
    values: dict[str, object] = {}
    if name == "jobs":
        with_comparison = sum(line.has_compared for line in lines)
        is_sure = with_comparison > 0 and not (not_ready or cluster.notes)
        values = {"all_jobs": len(lines), "headline": headline(cluster.opened, "open finding", lines, is_sure=is_sure)}
        values["compared_jobs"] = with_comparison
    if isinstance(shown, list):
        pages, asked = ceil(len(shown) / ROWS_PER_PAGE), query.get("page", "")[:9]
        page = max(1, min(int(asked) if asked.isdecimal() else 1, pages))
        values |= {"page": page, "pages": pages, "rows": shown[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]}
    return render(
        f"views/{name if trouble is None or name == 'compare' else 'missing'}.html",
        cluster=cluster,
        query=query,
        view=name,
        shown=shown,
        trouble=trouble,
        is_malformed=isinstance(trouble, BadAddress),
        links=Served(name, query),
        served=True,
        not_ready=not_ready,
        origin=origin,
        shared=shared,
        **values,
    )


def saved_page(cluster: Cluster) -> bytes:
    lines, nodes = lines_of(cluster), nodes_of(cluster)
    findings = sorted((each for findings in cluster.findings.values() for each in findings), key=urgency)
    lives = [life for line in lines[:SAVED_JOBS] if (life := life_of(cluster, line.job))]
    present = {("job", life.line.job) for life in lives} | {("finding", f.id) for f in findings[:_SAVED_FINDINGS]}
    compared = total_of([figures.compared for line in lines if (figures := cluster.figures(line.job))])
    is_sure = compared.sure and not (cluster.notes or any(life.notes for life in lives))
    hit = [row for row in nodes if row.findings]
    return render(
        "views/saved.html",
        cluster=cluster,
        headline=headline(findings, "finding", lines, is_sure=is_sure),
        compared=compared,
        lines=lines,
        searched_text=searched_text,
        findings=findings[:_SAVED_FINDINGS],
        unlisted=len(findings[_SAVED_FINDINGS:]),
        in_full=_SAVED_IN_FULL,
        lives=lives,
        comparisons={life.line.job: _last_two(cluster, life.line.job) for life in lives},
        nodes=hit,
        all_nodes=len(nodes),
        links=Saved(present | {("node", row.node) for row in hit}),
        served=False,
    )


def saved_comparison(cluster: Cluster, comparison: Comparison) -> bytes:
    return render("views/saved_comparison.html", cluster=cluster, shown=comparison, links=Saved(()), served=False)


def _last_two(cluster: Cluster, job: str) -> Comparison | None:
    attempts = [attempt for attempt in cluster.attempts.get(job, []) if attempt.step_ns][-2:]
    sides = [side for attempt in attempts if (side := side_of(cluster, job, attempt.handle))]
    return compared(*sides) if len(sides) == 2 else None
