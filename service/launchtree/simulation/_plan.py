"""A scenario made ready to run: each stage's program, the scale of time, and where and how hard faults strike."""

from dataclasses import dataclass

from launchtree.simulation._faults import Fault
from launchtree.simulation._program import Instruction
from launchtree.simulation._scenario import Scenario


@dataclass(frozen=True)
class Planted:
    """A fault with its strength or its place worked out."""

    fault: Fault
    steps: range
    strength: float = 0.0
    """Units of time lost per step for `input` and `host`; the share by which work takes longer otherwise."""
    position: int = -1
    """The instruction of the rank's program that it acts on."""


@dataclass(frozen=True)
class Plan:
    scenario: Scenario
    programs: list[list[Instruction]]
    unit_ns: float
    planted: tuple[Planted, ...] = ()
