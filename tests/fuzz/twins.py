"""Holds the native stage 1 to the one in Python: the same rejections, trees, summaries, counts and stored state."""

import sys
from contextlib import ExitStack, contextmanager
from itertools import accumulate, islice, takewhile
from operator import sub
from unittest import mock

import msgspec
from msgspec.structs import replace

from launchtree.core import _native
from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.core.storage import _source_format as stored
from launchtree.wire._decoding import FrameError, decode_forwarded
from launchtree.wire._encoding import encode_summaries
from launchtree.wire._endings import StackFrame
from launchtree.wire._events import Communication, Execution, Launch, Operator, OpInfo, StepTag, Task
from launchtree.wire._frames import Frame, Progress
from launchtree.wire._heartbeats import SPAN_NS, _packed_busiest, contents_of, progress_from, summaries_in
from launchtree.wire._samples import Sample
from launchtree.wire._summaries import Heartbeats
from tests.core.making import SECOND, frame

IS_BUILT = _native.WHY_MISSING is None
_SMALL_LIMITS = {
    "MAX_UNCLAIMED": 32,
    "_MAX_RECENT": 4,
    "COMPUTE_TAIL": 2,
    "COMPUTE_TAIL_NS": 25,
    "MAX_UNPAIRED": 16,
    "_ROOMY": 14,
    "MAX_REPLAYS_AHEAD": 3,
    "MAX_THREADS": 4,
    "MAX_GROUPS": 3,
    "MAX_AGE_NS": 20 * SECOND,
    "MAX_GRAPH_IDLE_NS": 100 * SECOND,
}
_STACKS = [(), (), (StackFrame("é.py", 1, "f"),), (StackFrame("a.py", 2, "g"),) * 20]


@contextmanager
def small_limits():
    """So that a few hundred events reach every bound."""
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith(("launchtree.core.join", "launchtree.core.measure", "launchtree.core._limits")):
                for limit in _SMALL_LIMITS.keys() & vars(module).keys():
                    stack.enter_context(mock.patch.object(module, limit, _SMALL_LIMITS[limit]))
        yield


def compare(rng, records, *, swaps=0.1):
    """Records are bytes or frames. `swaps` is the chance that each goes on from the other's checkpoint after one.

    Returns the tallies.
    """
    detail, publishes = rng.random() < 0.3, rng.random() < 0.9
    tallies = [Tallies(detail=detail) for _ in range(2)]

    def new_stages():
        return [Stage1(each, trees=publishes, native=bool(at)) for at, each in enumerate(tallies)]

    stages, pace_ns = new_stages(), rng.choice([SECOND, SECOND // 100])
    timed = ((record, count * pace_ns) for count, record in enumerate(records, 1))
    assert type(stages[1]._joiners) is _native.NativeJoiners
    while fetch := list(islice(timed, rng.choice([1, 1, 1, 1, 20]))):
        _same([(list(_consume(stage, fetch)), _output(stage)) for stage in stages])
        if rng.random() < swaps:
            _same([_counts(each) for each in tallies])
            pieces = [list(stage.pieces()) for stage in stages]
            _same([[(name, _state(name, data)) for name, data in each] for each in pieces])
            stages = new_stages()
            for stage, others in zip(stages, reversed(pieces), strict=True):
                for piece in others:
                    stage.restore(*piece)
    for stage in stages:
        stage.close_all(10**6 * SECOND)
    _same([_output(stage) for stage in stages])
    _same([_counts(each) for each in tallies])
    return tallies[0]


def _same(results):
    python, native = results
    assert native == python


def _consume(stage, fetch):
    """Yields the rejections."""
    at = 0
    while at < len(fetch):
        count, faults = stage.consume_steady(takewhile(lambda pair: type(pair[0]) is bytes, fetch[at:]))
        assert not faults
        (record, now_ns), at = fetch[at], at + (count or 1)
        if not count:
            try:
                one, skipped, events = (record, {}, None) if isinstance(record, Frame) else stage.decode(record)
            except FrameError as error:
                yield at, error.reason, str(error)
            else:
                stage.consume(one, skipped, now_ns, None, events)


def _output(stage):
    return (
        {job: _checked(contents) for job, contents in stage.take_summaries().items()},
        {key: b",".join(runs) for key, runs in stage.take_json().items()},
        stage.cache_sizes(),
        list(stage.sources),
    )


def _checked(contents):
    """Columns of different headers may overtake each other, but by little, and never a source's own."""
    arrivals_ns = [summary.arrived_ns for summary in summaries_in(contents)]
    assert max(map(sub, accumulate(arrivals_ns, max), arrivals_ns)) < SPAN_NS
    for beats in (each for each in contents if type(each) is Heartbeats):
        assert beats.busiest == [_packed_busiest(progress_from(each)) for each in beats.progress]
        assert contents_of(decode_forwarded(encode_summaries("job", 0, [beats]))) == [beats]
    return sorted(summaries_in(contents), key=lambda summary: (summary.attempt, summary.source))


def _state(name, data):
    return data if name == stored.ENDED_PIECE else msgspec.msgpack.decode(data, type=stored.Source)


def _counts(tallies):
    def histograms(tally):
        return [(each.counts, each.total) for each in (tally.tasks, tally.launch, tally.device, tally.queue)]

    return {
        job: (
            (t.frames, t.trees, t.live_attempt, t.events, t.dropped, t.uncompared, t.steps),
            {model: {part: (h.counts, h.total) for part, h in own.items()} for model, own in t.step_parts.items()},
            {key: (each.count, each.bytes, histograms(each)) for key, each in t.collectives.items()},
            {
                (rank, phase): {name: figures.figures() for name, figures in names.items()}
                for rank, operators in t.operators.items()
                for phase, names in operators.items()
                if names
            },
        )
        for job, t in tallies.jobs.items()
    }


def tangled(rng):
    """A source whose events have so few keys and times between them that every rule meets every other."""
    rare, keys, threads = rng.choice([0.02, 0.1, 0.3]), rng.choice([3, 12, 1000]), rng.choice([2, 8])
    captures, computes, stalls = rng.choice([0, 0.1, 0.5]), rng.choice([0, 0.5, 0.9]), rng.random() < 0.3
    events, pending, graphs = [], [], []

    def sometimes():
        return rng.random() < rare

    for n in range(rng.choice([20, 150])):
        at, thread, aging = 1000 + 10 * n, rng.randrange(threads) * sometimes(), rng.random() >= captures
        names = ["a", 'b"\\\n\x01é\x7f', "cudaGraphLaunch_v1"]
        tasks = [
            Task(thread, at + 3, int(sometimes()), rng.randrange(2), rng.randrange(keys), None, aging != sometimes())
            for _ in range(rng.choice([1, 1, 2, 4]))
        ]
        tasks = [
            replace(t, name=rng.choice([None, "t"]), master=not sometimes(), batch=int(sometimes())) for t in tasks
        ]
        own = [*tasks, Launch(thread, at + 1, at + 5, rng.choice(names), rng.choice([None, n]), sometimes())]
        if rng.random() >= computes:
            own[-1:-1] = _described(rng, thread, at, n, sometimes)
        if sometimes():
            own += [Communication(thread, at - rng.randrange(60), at + 6), Launch(thread, at - 60, at + 6, "outer")]
        for depth in range(rng.randrange(3) * (keys > 3)):
            phase, hit = (
                rng.choice(["plan", "odd"]) if sometimes() else "execute",
                rng.choice([None, None, True, False]),
            )
            own.append(Operator(thread, at - depth * rng.randrange(30), at + 6, rng.choice("xy"), phase, None, hit))
        events += own
        pending += [_ran(rng, task, at) for task in tasks if not (stalls and rng.random() < 0.6)]
        graphs += [] if aging else [(own, tasks)]
        if graphs and rng.random() < 0.5:
            again, tasks = rng.choice(graphs[-3:])
            run = rng.choice([None, None, n // 2])
            events += again if sometimes() else []
            pending += [replace(_ran(rng, task, at), run=run) for task in tasks if not sometimes()]
        if rng.random() < 0.4:
            tag = rng.choice([0, 1, 4, 20_000, 20_001, 60_000, 60_001] if sometimes() else [20_000, 20_001, 60_001])
            events += [*pending, StepTag(0, n // 2, tag, 0, at)]
            pending = []
    return list(_framed(rng, _spoilt(rng, events, sometimes), sometimes))


def _described(rng, thread, at, n, sometimes):
    op = rng.choice(["all_reduce", "all_reduce", "all_gather", "send", "recv", "batch_send_recv", None])
    info = OpInfo(thread, at + 1, op, rng.choice(["g", "g", "h", "i", "j", None]), rng.choice([None, 2]), n)
    info.bytes, info.peer = rng.choice([None, 8, 2**20]), rng.randrange(5) if sometimes() else None
    info.guessed, info.uneven, info.seq = sometimes(), sometimes(), None if sometimes() else n
    name = rng.choice([None, "blocking", "awaited", "first_bucket"])
    return [info, Communication(thread, at + 2, at + 4, name, sometimes())]


def _ran(rng, task, at):
    begin_ns = at + rng.randrange(4, 20)
    return Execution(task.device, task.stream, task.task, begin_ns, begin_ns + rng.randrange(30), task.batch)


def _spoilt(rng, events, sometimes):
    spoilt, has_extremes = [], rng.random() < 0.2
    for event in events:
        if sometimes():
            field = rng.choice([name for name in event.__struct_fields__ if name.endswith("_ns")])
            value = getattr(event, field) + rng.randint(-10, 10) * rng.choice([1, 1, 4])
            event = replace(event, **{field: rng.choice([0, 2**62, 2**63 - 1, value]) if has_extremes else value})
        for _ in range(rng.randrange(3) if sometimes() else 1):
            spoilt.insert(len(spoilt) - (rng.randrange(12) if sometimes() else 0), event)
    return spoilt


def _progress(rng, seq, now_ns):
    finished, since_ns = rng.choice([None, 0, seq, 2**40 + seq]), rng.choice([None, now_ns])
    return Progress(rng.choice("gé"), seq, finished, since_ns, peer=rng.choice([None, None, 0]), unreached=finished)


def _framed(rng, events, sometimes):
    size, pace_ns = rng.choice([7, 50, 2000]), rng.choice([10, SECOND // 3, 3 * SECOND, 40 * SECOND, None])
    capabilities = rng.choice([(), (), ("operators",), ("beside_live",), ("dump",)])
    header = {"source": 'sour"ce', "world_size": rng.choice([2, 128]), "capabilities": capabilities}
    seq = rng.choice([0, 0, 5])
    for at in range(0, len(events), size):
        seq += 1 + sometimes()
        now_ns = 1000 + at
        yield frame(
            seq,
            events[at : at + size],
            sent_ns=pace_ns and now_ns + seq * pace_ns,
            phase="checkpoint" if sometimes() else None,
            gc=((now_ns, now_ns + rng.randrange(40)),) * rng.choice([0, 1, 70 * sometimes()]),
            progress=[_progress(rng, seq, now_ns) for _ in range(rng.choice([0, 1, 1, 3]))],
            stack=rng.choice(_STACKS),
            samples=tuple(Sample(rng.choice(_STACKS), seq) for _ in range(rng.choice([0, 0, 3]))),
            local_rank=rng.choice([None, 1]),
            started_ns=rng.choice([None, 1]),
            dropped={"queue_full": seq // 8},
            ended="exit" if sometimes() and sometimes() else None,
            **header,
        )
