"""The jobs that run under the faults. Each stream gives frames with the times at which they are due."""

import itertools

from launchtree.simulation._faults import Fault
from launchtree.simulation._job import timed_frames
from launchtree.simulation._scenario import Scenario
from tests.core.making import SECOND, collective, frame, ran

PARTITIONS = 4
GRAPH = "graph"
MOVING = "moving"
"""Its sources go by their keys alone, as another producer's may, and so move when partitions are added."""
_REPLAY_NS = SECOND // 5
_SHAPES = {
    MOVING: [{"steps": 40}],
    "sharded": [{"steps": 25, "sharded": True}],
    "stuck": [
        {"steps": 12, "faults": (Fault(kind, rank, seconds=15),)}
        for rank, kind in enumerate(("hang", "transfer", "silent", "mismatch"))
    ],
    "slow": [{"steps": 40, "faults": (Fault(kind, rank, start=2),)} for rank, kind in enumerate(("device", "host"))],
    "failing": [
        {"steps": 30, "faults": (Fault("hang", 1, seconds=15),)},  # c8da8e3 may judge the first, and knows no failure
        *(
            {"steps": 30, "faults": (Fault(kind, rank, restart=4),)}
            for rank, kind in enumerate(("exception", "signal", "exit_status"))
        ),
    ],
}


def streams(began_ns, seed, is_ending):
    """Of a time, a frame, and the partition that it must go to, if any."""
    jobs = [_one_after_another(slot, began_ns, seed, is_ending) for slot in _SHAPES]
    return jobs + [_graph(partition, began_ns, is_ending) for partition in range(PARTITIONS)]


def _one_after_another(slot, due_ns, seed, is_ending):
    """So that faults also meet beginnings and ends."""
    first, *others = _SHAPES[slot]
    shapes = itertools.chain([first], itertools.cycle(others if slot == "failing" else [*others, first]))
    for number, shape in enumerate(shapes):
        scenario = Scenario(ranks=4, seed=seed + number, job=f"{slot}-{number}", layers=2, **shape)
        began_ns = due_ns
        for after_ns, each in timed_frames(scenario, run=scenario.job, epoch_ns=began_ns):
            due_ns = began_ns + int(after_ns)
            yield due_ns, each, None
        if is_ending():
            return


def _graph(partition, began_ns, is_ending):
    """A graph that only the first frame describes. Each frame also leaves a tree half built."""
    for seq in itertools.count():
        at, last = began_ns + seq * _REPLAY_NS, is_ending()
        if seq == 0:
            events = collective(at, (9, 1), (9, 2), thread=1, aging=False)
        else:
            events = [ran(1, at, at + 5, stream=9), ran(2, at + 6, at + 9, stream=9), ran(seq, at, at + 9)]
        events += collective(at + 10, seq + 1)
        header = {"sent_ns": at + 20, "world_size": PARTITIONS, "ended": "exit" if last else None}
        yield at, frame(seq, events, job=GRAPH, rank=partition, **header), partition
        if last:
            return
