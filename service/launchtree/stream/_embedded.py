"""The engine without Kafka: one partition, in memory. Files and HTTP posts both go through it."""

from collections.abc import Iterable, Iterator, Mapping

from launchtree.core._stage1 import Stage1
from launchtree.core._tallies import Tallies
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree


class Embedded:
    def __init__(self, *, trees: bool = False) -> None:
        self.tallies = Tallies()
        self.stage1 = Stage1(self.tallies, trees=trees)

    def consume(self, frame: Frame, skipped: Mapping[str, int], now_ns: int) -> None:
        self.stage1.consume(frame, skipped, now_ns)

    def run_to_end(self, frames: Iterable[Frame], now_ns: int = 0) -> Iterator[Tree]:
        """Consume recorded frames and close their sources, also when reading them ends in an error."""
        try:
            for frame in frames:
                self.consume(frame, {}, now_ns)
                yield from self.stage1.take_trees()
        except Exception:
            self.stage1.close_all(now_ns)
            yield from self.stage1.take_trees()
            raise
        self.stage1.close_all(now_ns)
        yield from self.stage1.take_trees()
