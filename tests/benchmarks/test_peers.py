"""The benchmark is fair only if the peers do the same join."""

import msgspec
import pytest

from launchtree.importers._paths import read_paths
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.stream._embedded import Embedded
from launchtree.wire._encoding import encode_compact
from tests.benchmarks.peers.join import Frame, State, join_frame
from tests.benchmarks.workloads import RECORDED


def joined(frames):
    """As Quix Streams runs it: the state is saved and loaded around each frame."""
    saved = {}
    for data in map(encode_compact, frames):
        frame = msgspec.msgpack.decode(data, type=Frame)
        state = msgspec.msgpack.decode(saved[frame.source], type=State) if frame.source in saved else State()
        yield from join_frame(state, frame)
        saved[frame.source] = msgspec.msgpack.encode(state)


def outline(tree):
    tasks = [[(task["task"], task["begin_ns"]) for task in each["tasks"]] for each in tree["communications"]]
    return list(tree), [tree[key] for key in ("id", "op", "group", "bytes", "device_begin_ns", "device_end_ns")], tasks


@pytest.mark.parametrize("workload", ["simulated", "nccl-collectives-healthy", "nccl-graph-healthy"])
def test_the_python_peers_find_the_trees_that_launchtree_finds(workload):
    scenario = Scenario(16, 2, tensor_parallel=4, pipeline_parallel=2, frame_seconds=0.05)
    frames = list(simulate(scenario) if workload == "simulated" else read_paths([RECORDED / workload]))
    theirs = sorted(map(outline, joined(frames)))
    ours = sorted(outline(msgspec.to_builtins(tree)) for tree in Embedded(trees=True).run_to_end(frames))
    assert ours
    assert theirs == ours
