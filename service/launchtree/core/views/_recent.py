"""The findings that are shown: the latest word on each, open or lately resolved."""

from launchtree.core._limits import SECOND_NS
from launchtree.wire._findings import CRITICAL, INFO, Finding

RESOLVED_SHOWN_NS = 3600 * SECOND_NS
_UNCONFIRMED_NS = 900 * SECOND_NS
"""An open finding is repeated every few seconds. One that is not has lost its owner's state."""


class RecentFindings:
    def __init__(self, most: int = 2000) -> None:
        self._most = most
        self._findings: dict[str, tuple[Finding, int]] = {}

    def post(self, finding: Finding, now_ns: int) -> bool:
        """Returns whether it is news: it opened, resolved or changed its severity. A repeat never reopens it."""
        known = self._findings.get(finding.id, (None, 0))[0]
        if (
            known is not None
            and finding.resolved_ns is None
            and (known.resolved_ns is not None or known.updated_ns > finding.updated_ns)
        ):
            return False
        self._findings[finding.id] = (finding, now_ns)
        if len(self._findings) > self._most:
            del self._findings[
                min(self._findings, key=lambda id: (self._findings[id][0].resolved_ns is None, self._findings[id][1]))
            ]
        return known is None or (known.severity, known.resolution) != (finding.severity, finding.resolution)

    def expire(self, now_ns: int) -> None:
        self._findings = {
            id: (finding, posted_ns)
            for id, (finding, posted_ns) in self._findings.items()
            if now_ns - posted_ns < (_UNCONFIRMED_NS if finding.resolved_ns is None else RESOLVED_SHOWN_NS)
        }

    def culprits(self, job: str, attempt: str) -> list[int]:
        """The ranks that an attempt's findings name, those of open ones first."""
        own = [f for f, _ in self._findings.values() if f.job == job and f.attempt == attempt]
        return [rank for finding in sorted(own, key=urgency) for rank in finding.ranks]

    def findings(self) -> list[Finding]:
        return sorted((finding for finding, _ in self._findings.values()), key=urgency)


def urgency(f: Finding) -> tuple[object, ...]:
    """Open before resolved, the more severe first, and then by age."""
    return f.resolved_ns is not None, f.severity != CRITICAL, f.severity == INFO, f.opened_ns, f.ranks
