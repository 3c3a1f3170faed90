"""What a kind of finding has to provide. docs/architecture.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from msgspec import Struct, field

from launchtree.core.compare._job import Job
from launchtree.core.compare._observations import Observation
from launchtree.core.compare._presence import Watermarks
from launchtree.core.detect._thresholds import Threshold, Thresholds
from launchtree.wire._findings import CRITICAL, INFO, WARNING, Evidence, Finding, SharedStack


class Verdict(Struct, frozen=True, kw_only=True):
    """A finding that holds. While it is open, the fields from `summary` on can change."""

    onset: object
    """Where it began, in plain values that the same input always gives. It goes into the id, so another onset is
    another finding. None for one that was restored."""
    about: str | None = None
    """What goes into the id in place of its subject."""
    ranks: Sequence[int] = ()
    evidence: Evidence = field(default_factory=Evidence)
    step: int | None = None
    summary: str
    stacks: Sequence[SharedStack] = ()
    cause: str | None = None
    lost_ns: int | None = None
    critical: bool = False
    """Once it has been, it stays so."""
    info: bool = False
    """It is worth knowing, and needs nobody's attention now. Once it has not been, it stays so."""

    @property
    def severity(self) -> str:
        return CRITICAL if self.critical else INFO if self.info else WARNING


Verdicts = Mapping[str, Verdict]
"""By subject: what tells one kind's findings in a job apart, such as a rank or a group."""


class Case(NamedTuple):
    """Advice for some findings of a kind. They are told by their sentence, which those of earlier releases have too."""

    advice: str
    words: str = ""
    cause: str | None = None
    ended: bool = False
    """It is only for a finding that has resolved, whose processes can no longer be looked into."""

    def fits(self, finding: Finding) -> bool:
        in_time = not self.ended or finding.resolution is not None
        return in_time and self.cause in (None, finding.cause) and self.words in finding.summary


@dataclass
class Detector(ABC):
    """Judges one attempt of one job. It only reads what it is given, and keeps its own state in further fields."""

    kind: ClassVar[str]
    reads: ClassVar[tuple[type[Observation], ...]]
    advice: ClassVar[Mapping[str | None, str]] = {}
    """What to do first, by cause. None stands for any."""
    cases: ClassVar[Sequence[Case]] = ()
    """Where that would mislead. The first that fits takes its place."""
    thresholds: ClassVar[tuple[Threshold, ...]] = ()
    shows: ClassVar[Literal["finished", "unfinished", "unlike"]] = "finished"
    """What the calls in its evidence are, which decides how they are drawn."""
    may_be_machine: ClassVar[bool] = True
    """Whether its culprits' nodes can be at fault, and not only the job's code or layout."""
    outlives_job: ClassVar[bool] = False
    """Whether its findings stay open when the attempt ends. It is then told of passing time until it drops them."""

    job: Job
    watermarks: Watermarks
    chosen: Thresholds
    open_findings: Collection[Finding]
    """The job's, of all kinds."""

    @abstractmethod
    def judge(self, observation: Observation, held: Verdicts) -> Verdicts:
        """Given the findings that held so far, say which hold now. If nothing has changed, return `held` itself."""

    def has_recovered(self) -> bool:
        """Asked when a finding no longer holds: False if that is only because its ranks have ended."""
        return True

    def notes(self) -> list[str]:
        """What a report should say about something that it saw and did not call a finding."""
        return []

    def doubted(self) -> Collection[int]:
        """Ranks that it does not judge, because their guessed numbers seem shifted against their peers'."""
        return ()

    def save(self) -> bytes:
        """Its state for a checkpoint. That of format 1's kinds is in `storage/` instead."""
        return b""

    def restore(self, data: bytes) -> None:  # noqa: B027 (a detector may have no state)
        """Take what `save` gave, in this or any earlier release."""

    @classmethod
    def advice_for(cls, finding: Finding) -> str | None:
        """It follows from the finding alone."""
        special = next((case.advice for case in cls.cases if case.fits(finding)), None)
        return special or cls.advice.get(finding.cause) or cls.advice.get(None)


def without(held: Verdicts, subject: str) -> Verdicts:
    return {other: verdict for other, verdict in held.items() if other != subject} if subject in held else held
