"""A job's operators, from the sums that the join has made."""

from collections.abc import Iterable

from launchtree.core._counts import Operators
from launchtree.core.join._records import OpenTree


def discount_launches(trees: Iterable[OpenTree], operators: Operators) -> None:
    """Take collectives' launches out of the sums again. The join has added them in this same frame, so none falls."""
    for launch in (tree.launch for tree in trees if not (tree.captured or tree.launch.synthetic)):
        figures = operators["launch"][launch.name]
        figures.count -= 1
        figures.total_ns -= launch.end_ns - launch.begin_ns
