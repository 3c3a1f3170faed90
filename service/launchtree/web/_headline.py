"""The one line that sums a cluster up. It is green only if nothing at all is amiss."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from launchtree.core.views._listing import JobLine
from launchtree.wire._findings import CRITICAL, INFO, WARNING, Finding

_TROUBLES = {
    "unheard": "{} not heard from in full",
    "ended_badly": "{} ended in trouble in the last day",
    "slower": "{} slower than before",
    "uncompared": "{} whose ranks could not be compared",
}


class Headline(NamedTuple):
    text: str
    tone: str


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def tone_of(findings: Sequence[Finding]) -> str:
    severities = {finding.severity for finding in findings}
    return CRITICAL if CRITICAL in severities else INFO if severities == {INFO} else WARNING


def headline(findings: Sequence[Finding], noun: str, lines: Sequence[JobLine], *, is_sure: bool) -> Headline:
    if findings:
        critical = sum(finding.severity == CRITICAL for finding in findings)
        return Headline(counted(len(findings), noun) + f", {critical:,} critical" * bool(critical), tone_of(findings))
    concerns = Counter(line.concern for line in lines)
    troubles = [words.format(counted(concerns[key], "job")) for key, words in _TROUBLES.items() if concerns[key]]
    if troubles:
        return Headline(f"No {noun}s, but {', and '.join(troubles)}", WARNING)
    return Headline(f"No {noun}s", "fine" if is_sure else "")
