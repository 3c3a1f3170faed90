"""Puts a job's ranks on one time axis without trusting their clocks to agree.

A collective that needs every rank ends on all of them at once. So the median difference between two ranks' ends of
the same collectives is the offset between their clocks. Offsets are carried from group to group.
"""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median_low

from launchtree.wire._collectives import NEED_EVERY_RANK
from launchtree.wire._trees import Tree


def clock_offsets(trees: Iterable[Tree]) -> list[dict[int, int]]:
    """For one attempt of one job: the sets of ranks that collectives connect, with how far each clock is ahead."""
    ranks = set()
    ends: defaultdict[tuple[str, int, int], dict[int, int]] = defaultdict(dict)
    for tree in trees:
        ranks.add(tree.rank)
        matchable = tree.op in NEED_EVERY_RANK and tree.peer is None
        if matchable and tree.group is not None and tree.seq is not None and tree.device_end_ns is not None:
            ends[tree.group, tree.seq, tree.run][tree.rank] = tree.device_end_ns
    ahead: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for match in ends.values():
        lowest = min(match)
        for rank, end_ns in match.items():
            ahead[lowest][rank].append(end_ns - match[lowest])
            ahead[rank][lowest].append(match[lowest] - end_ns)
    connected = []
    while ranks:
        queue = [min(ranks)]
        offsets = {queue[0]: 0}
        for rank in queue:
            for other, differences in ahead[rank].items():
                if other not in offsets:
                    offsets[other] = offsets[rank] + median_low(differences)
                    queue.append(other)
        ranks -= offsets.keys()
        connected.append(offsets)
    return connected
