"""A job that is large enough for columns, through a real broker."""

import json
from functools import cache

import pytest

from launchtree.simulation._faults import Fault
from launchtree.simulation._job import timed_frames
from launchtree.simulation._scenario import Scenario
from launchtree.stream._embedded import Embedded
from launchtree.stream._settings import Settings
from launchtree.wire._decoding import decode_forwarded
from launchtree.wire._packing import LARGE_JOB_RANKS
from launchtree.wire._summaries import Heartbeats
from tests.components import wait_until


@cache
def frames_and_trees():
    scenario = Scenario(LARGE_JOB_RANKS, 14, (Fault("host", 5),), tensor_parallel=8, attached=True)
    frames = [one for _, one in timed_frames(scenario)]
    return frames, {tree.id: tree for tree in Embedded(Settings(native=False), trees=True).run_to_end(frames)}


@pytest.mark.parametrize("second", ["--native", "--no-native"])
def test_its_trees_and_its_straggler_survive_a_kill(replica, topics, second):
    (frames, wanted), first = frames_and_trees(), replica()
    third = len(frames) // 3
    topics.send(*frames[:third])
    wait_until(lambda: topics.committed("events")[0] >= third and topics.committed("progress")[0])
    topics.send(*frames[third : 2 * third])
    first.process.kill()
    service = replica(second)
    topics.send(*frames[2 * third :])
    (finding,) = wait_until(lambda: service.findings(resolution="job_ended"))
    assert (finding["kind"], finding["ranks"], finding["cause"]) == ("straggler", [5], "host")
    wait_until(lambda: topics.committed("events")[0] >= len(frames))
    trees = [tree for record in topics.read("trees") for tree in json.loads(record.value)["trees"]]
    spans = {(tree["id"], tree["device_begin_ns"], tree["device_end_ns"]) for tree in trees}
    assert spans == {(tree.id, tree.device_begin_ns, tree.device_end_ns) for tree in wanted.values()}
    parts = [part for record in topics.read("progress") for part in decode_forwarded(record.value).parts]
    assert sum(len(part.rank) for part in parts if type(part) is Heartbeats) > len(frames) / 2
    assert service.total("launchtree_dropped_total") == 0
