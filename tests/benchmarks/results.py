"""What the parts of one run share: its settings, its broker, and the Markdown that it prints."""

from dataclasses import dataclass, field

from tests.components.kafka import Kafka


@dataclass
class Run:
    kafka: Kafka
    rounds: int
    scale: float
    large: bool
    without: list[str]
    targets: list[tuple[str, str, str, str]] = field(default_factory=list)
    deployed_rate: float | None = None
    """On the simulator, once that has been measured."""

    def scaled(self, number, least=1):
        return max(least, round(number * self.scale))

    def ranks(self, ranks):
        """A scale below 1 also shrinks the jobs, for trying the benchmark out."""
        return min(ranks, max(64, self.scaled(ranks) // 16 * 16))

    def target(self, what, measured, target="", holds=None):
        self.targets.append((what, measured, target, {True: "yes", False: "**no**", None: ""}[holds]))


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
