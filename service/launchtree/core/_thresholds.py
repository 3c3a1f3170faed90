"""When stage 2 opens a finding."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Thresholds:
    hang_seconds: float = 10
    critical_seconds: float = 300
    phase_seconds: float = 1800
    straggler_share: float = 0.05
    straggler_steps: int = 6
    slow_network_factor: float = 1.5
    max_open_calls: int = 500_000
    """Per job, the calls that wait for other ranks'. Past it, the oldest collectives are judged on what is there."""

    @cached_property
    def hang_ns(self) -> int:
        return int(self.hang_seconds * 1e9)

    @cached_property
    def silence_ns(self) -> int:
        return max(self.hang_ns // 2, 15 * 10**8)

    @property
    def critical_ns(self) -> int:
        return int(self.critical_seconds * 1e9)
