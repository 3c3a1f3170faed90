"""A large job's frames go from bytes to columns inside the extension, with the results of the general way."""

import random
from functools import cache, partial

import msgspec
import pytest

from launchtree.core import _steady
from launchtree.core._outages import Outages
from launchtree.core._source import Source
from launchtree.core._stage1 import Stage1
from launchtree.core.measure._measurer import Measurer
from launchtree.core.measure._tallies import Tallies
from launchtree.simulation._faults import Fault
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Checkpoints, Scenario
from launchtree.wire._encoding import encode_compact
from launchtree.wire._endings import StackFrame
from launchtree.wire._events import Membership, StepTag
from launchtree.wire._frames import Progress
from launchtree.wire._heartbeats import summaries_in
from launchtree.wire._samples import Sample
from tests.core.making import MS, SECOND, collective, frame, ran
from tests.fuzz.mutations import spoil_bytes, spoil_document
from tests.fuzz.twins import compare

pytestmark = pytest.mark.usefixtures("native")

STACK = (StackFrame("train.py", 3, "main"),)
JOBS = {
    "split": {"tensor_parallel": 8, "pipeline_parallel": 2},
    "attached": {"attached": True},
    "graphs": {"graphs": True},
    "hang": {"faults": (Fault("hang", 1, start=4),), "tail_seconds": 6},
    "checkpoints": {"checkpoints": Checkpoints(3, 4, False)},
    "lost frames": {"lost_frames": 0.05},
}


@cache
def records_of(name):
    return [encode_compact(one) for one in simulate(Scenario(128, 10, **JOBS[name])) if one.rank < 6]


def beat(seq, events=(), **header):
    fields = {"world_size": 128, "sent_ns": seq * SECOND, "progress": [Progress("g", seq, seq)]} | header
    return encode_compact(frame(seq, list(events), **fields))


def full_beat(seq):
    events = [*collective(10, seq, info={"op": "barrier", "group": "g", "seq": seq}), ran(seq, 20, 30)]
    progress = [Progress("g", 2, 1, 5, "barrier", 128, 8, "Float", True, None, 2), Progress("p", 1, peer=3)]
    extras = {"stack": STACK, "samples": (Sample(STACK, 5),), "gc": ((1, 2),), "local_rank": 1, "started_ns": 1}
    return beat(seq, [StepTag(0, seq, 60_001, 0, 40), *events], progress=progress, dropped={"queue_full": 1}, **extras)


def after(*records, **options):
    stage = Stage1(Tallies(**options))
    for record in records:
        one, skipped, events = stage.decode(record)
        stage.consume(one, skipped, SECOND, None, events)
    return stage


def taken(stage, *records):
    count, faults = stage.consume_steady((record, SECOND) for record in records)
    assert not faults
    return count


@pytest.mark.parametrize("name", JOBS)
def test_most_frames_of_a_job_are_steady_and_give_what_python_gives(name, monkeypatch):
    counts, consume = [], Stage1.consume_steady
    monkeypatch.setattr(Stage1, "consume_steady", lambda *a: (counts.append(result := consume(*a)), result)[1])
    shares = []
    for seed in range(4):
        counts.clear()
        compare(random.Random(seed), records_of(name), swaps=0.01)
        shares.append(sum(count for count, _ in counts) / len(records_of(name)))
    assert max(shares) > 0.6


def test_a_frame_with_all_that_a_producer_sends_now_and_then_is_steady():
    stage = after(full_beat(0))
    assert taken(stage, full_beat(1), full_beat(2)) == 2
    ((first, beats),) = stage.take_summaries().values()
    assert (first.seq, beats.seq, beats.stacks) == (0, [1, 2], [(), STACK])


@pytest.mark.parametrize(
    "record",
    [
        beat(1),
        beat(3),
        beat(2, [Membership("g", [(0, 128, 1)])]),
        beat(2, ended="exit"),
        beat(2, phase="checkpoint"),
        beat(2, dropped={"queue_full": 1}),
        beat(2, node="another"),
        beat(2, attempt="another"),
        beat(2, note="a note"),
        beat(2, sent_ns=None),
        beat(2) + b"\0",
        beat(2)[:-1],
    ],
)
def test_a_frame_that_does_more_than_carry_on_is_left_to_the_general_way(record):
    stage = after(beat(0))
    assert taken(stage, beat(1), record, beat(2)) == 1
    assert taken(stage, beat(2)) == 1


@pytest.mark.parametrize(
    "header",
    [{"world_size": 127}, {"attempt": "a/window-1"}, *({"capabilities": (c,)} for c in ("uncovered", "witness"))],
)
def test_sources_that_have_rules_of_their_own_are_never_steady(header):
    assert taken(after(beat(0, **header)), beat(1, **header)) == 0


def test_nor_are_those_of_a_report_or_after_a_gap_or_a_late_frame():
    assert taken(after(beat(0), detail=True), beat(1)) == 0
    assert taken(after(beat(0), beat(2), beat(1)), beat(2)) == 0
    stage = after(beat(0))
    stage.note_gap()
    assert taken(stage, beat(1)) == 0


@pytest.mark.parametrize("header", [{}, {"dropped": {"queue_full": 1}}, {"phase": "evaluation"}])
def test_a_frame_without_progress_is_steady(header):
    records = [beat(seq, progress=[], **header) for seq in range(3)]
    assert taken(after(records[0]), *records[1:], beat(3, progress=[], dropped={"queue_full": 2})) == 2
    assert taken(after(records[0]), beat(1, progress=[])) == (not header)
    compare(random.Random(0), records, swaps=0)


def test_ranks_with_different_headers_keep_the_order_of_a_long_backlog():
    def beats(seq):
        return [beat(seq, rank=0), beat(seq, rank=1, phase="checkpoint"), beat(seq, rank=2, capabilities=("more",))]

    stage = after(*beats(0))
    stage.consume_steady((record, seq * SECOND) for seq in range(1, 30) for record in beats(seq))
    (contents,) = stage.take_summaries().values()
    assert [summary.seq for summary in summaries_in(contents)] == sorted([*range(30)] * 3)


def test_a_source_that_has_ended_is_forgotten():
    assert not after(beat(0), beat(1, ended="exit")).has_steady_sources
    stage = after(beat(0))
    stage.close_all(SECOND)
    assert (stage.has_steady_sources, dict(stage._steady._columns)) == (False, {})


def test_an_outage_is_left_to_the_general_way():
    outages = Outages(stage := after(beat(0)))
    outages.advance(SECOND)
    assert outages.consume_steady([(beat(1), 2 * SECOND), (beat(2), 9 * SECOND)]) == (1, {})
    outages.advance(9 * SECOND)
    assert outages.consume_steady([(beat(2), 9 * SECOND)]) == (0, {})
    assert (outages.watermark_ns, stage.has_steady_sources) == (2 * SECOND, True)


def test_columns_are_cut_by_time_and_by_size():
    stage = after(beat(0))
    stage.consume_steady((beat(seq), SECOND + (seq > 600) * 300 * MS) for seq in range(1, 610))
    ((_, *columns),) = stage.take_summaries().values()
    assert [len(beats.seq) for beats in columns] == [512, 88, 9]


def test_a_fault_in_one_frames_steps_costs_no_other_frame(monkeypatch):
    stage, add = after(full_beat(0)), Measurer.add
    monkeypatch.setattr(
        Measurer, "add", lambda self, tags, tally: add(self, tags, tally) and 1 / (tags[0].iteration - 2)
    )
    count, faults = stage.consume_steady((full_beat(seq), SECOND) for seq in (1, 2, 3))
    assert (count, {place: type(error) for place, error in faults.items()}) == (3, {1: ZeroDivisionError})
    (contents,) = stage.take_summaries().values()
    assert [summary.seq for summary in summaries_in(contents)] == [0, 1, 2, 3]


def test_a_fault_in_the_extension_loses_that_frame_alone(monkeypatch):
    monkeypatch.setattr(_steady, "_Form", partial(_steady._Form, step_time=None))
    stage = after(beat(0, [StepTag(0, 0, 60_000, 0, 1)]))
    ending = beat(2, [StepTag(0, 0, 60_001, 0, 40)])
    count, faults = stage.consume_steady((record, SECOND) for record in (beat(1), ending, beat(3)))
    assert (count, list(faults), taken(stage, ending), taken(stage, beat(3))) == (2, [1], 0, 0)
    stage.consume(stage.decode(beat(3))[0], {}, SECOND)
    assert stage._tallies.job(frame(0).job).lost_frames == 1


def test_a_fault_in_a_frames_own_summary_is_that_frames_alone(monkeypatch):
    stage, send = after(beat(0)), collective(10, 1, info={"op": "send", "peer": 1})
    monkeypatch.setattr(Source, "summary_of", lambda *_: 1 / 0)
    count, faults = stage.consume_steady((record, SECOND) for record in (beat(1), beat(2, send), beat(3)))
    monkeypatch.undo()
    assert (count, list(faults), taken(stage, beat(3))) == (2, [1], 1)


def test_on_spoilt_frames():
    rng, data = random.Random(0), full_beat(1)
    for _ in range(1500):
        document = msgspec.msgpack.encode(spoil_document(rng, msgspec.msgpack.decode(data)))
        for spoilt in (document, spoil_bytes(rng, data)):
            compare(rng, [full_beat(0), spoilt, full_beat(2)], swaps=0)
