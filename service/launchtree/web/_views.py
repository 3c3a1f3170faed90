"""The views, and the addresses that choose them. The page and the JSON routes are made of the same values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import Struct

from launchtree.core._limits import DAY_NS, HISTORY_NS
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._comparison import Comparison, compared, side_of
from launchtree.core.views._job_life import JobLife, life_of
from launchtree.core.views._listing import ORDERS, JobLine, chosen, lines_of
from launchtree.core.views._nodes import NodeRow, against_nodes, nodes_of
from launchtree.wire._findings import Finding

Query = Mapping[str, str]
ALL_ATTEMPTS = "*"
_KEPT = f"History is kept for {HISTORY_NS // DAY_NS} days."
_MOST_FINDINGS = 200


class BadAddress(ValueError):
    pass


class NotFound(LookupError):
    pass


class NodeLife(Struct):
    node: NodeRow
    findings: list[Finding]
    """The latest that count against it."""


def jobs_view(cluster: Cluster, query: Query) -> list[JobLine]:
    return jobs_among(cluster, lines_of(cluster), query)


def jobs_among(cluster: Cluster, lines: list[JobLine], query: Query) -> list[JobLine]:
    order = query.get("sort", "worst")
    if order.removeprefix("-") not in ORDERS:
        raise BadAddress(f"sort is one of {', '.join(ORDERS)}, with a minus to descend.")
    return chosen(cluster, lines, query.get("q", ""), order)


def job_view(cluster: Cluster, query: Query) -> JobLife:
    job, attempt = _needed(query, "job"), query.get("attempt")
    if (life := life_of(cluster, job, attempt)) is None:
        raise _missing(cluster, job, attempt)
    return life


def finding_view(cluster: Cluster, query: Query) -> Finding:
    if (finding := cluster.finding(query["finding"])) is None:
        raise NotFound(f"There is no such finding. {_KEPT}")
    return finding


def nodes_view(cluster: Cluster, query: Query) -> list[NodeRow]:
    return nodes_of(cluster, _since_ns(cluster, query))


def node_view(cluster: Cluster, query: Query) -> NodeLife:
    name, since_ns = _needed(query, "node"), _since_ns(cluster, query)
    row = next((row for row in nodes_of(cluster, since_ns) if row.node == name), None)
    if row is None:
        raise NotFound(f"No job has run on a node named “{name}”{' in that time' * bool(since_ns)}. {_KEPT}")
    findings = [finding for finding in against_nodes(cluster, since_ns) if name in finding.nodes]
    findings.sort(key=lambda finding: (finding.resolved_ns is not None, -finding.opened_ns))
    return NodeLife(row, findings[:_MOST_FINDINGS])


def comparison_view(cluster: Cluster, query: Query) -> Comparison:
    sides = []
    for name in ("a", "b"):
        job, attempt = _needed(query, name), query.get(f"{name}_attempt", ALL_ATTEMPTS)
        # The form's attempts are those of the job that it was made for.
        chosen_attempt = None if attempt == ALL_ATTEMPTS or query.get(f"{name}_of", job) != job else attempt
        if (side := side_of(cluster, job, chosen_attempt)) is None:
            raise _missing(cluster, job, chosen_attempt)
        sides.append(side)
    return compared(*sides)


class View(NamedTuple):
    make: Callable[[Cluster, Query], object]
    route: str | None


VIEWS = {
    "jobs": View(jobs_view, "v1/overview"),
    "job": View(job_view, "v1/job"),
    "finding": View(finding_view, None),
    "nodes": View(nodes_view, "v1/nodes"),
    "node": View(node_view, "v1/node"),
    "compare": View(comparison_view, "v1/comparison"),
}


def view_at(query: Query) -> str:
    named = (name for name in ("finding", "job", "node") if name in query)
    return next(named, query["view"] if query.get("view") in ("nodes", "compare") else "jobs")


def _needed(query: Query, name: str) -> str:
    if not query.get(name):
        raise BadAddress(f"The address needs {name}=NAME.")
    return query[name]


def _missing(cluster: Cluster, job: str, attempt: str | None) -> NotFound:
    if attempt is not None and job in cluster.attempts:
        return NotFound(f"The job “{job}” has no attempt “{attempt}”. {_KEPT}")
    return NotFound(f"No job named “{job}” is known. {_KEPT}")


def _since_ns(cluster: Cluster, query: Query) -> int:
    if "days" not in query:
        return 0
    try:
        return cluster.now_ns - int(float(query["days"]) * DAY_NS)
    except (ValueError, OverflowError):
        raise BadAddress("days is a number.") from None
