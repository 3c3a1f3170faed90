"""Jobs that come and go for ever, in simulated time, and an engine's size as it follows them.

A few slots each run one job after another, under names, groups and threads that never come again. A job ends properly,
is killed, or is killed and restarted. Each rank loses 1 % of its executions. A job's ranks share their event objects,
which makes the input much cheaper than the engine.
"""

import gc
import itertools
import random
import sys
from collections import Counter

from launchtree.metrics._exposition import render
from launchtree.stream._embedded import Embedded
from launchtree.stream._settings import Settings
from launchtree.wire import _tags as tags
from launchtree.wire._events import Communication, Execution, Launch, Membership, Operator, OpInfo, StepTag, Task
from launchtree.wire._frames import Frame, Progress

SECOND = 10**9
EPOCH_NS = 1_767_225_600 * SECOND
LOST = 0.01
SLOTS = 2
RANKS = 4
LIVES = [(900, "exit"), (60, "killed"), (300, "restarted"), (120, "exit"), (420, "killed")]
"""Seconds and fate. The longest outlasts the wait for a lost execution."""
GROWTH = 1.1
"""How much larger the last three tenths may be than the third to fifth. The first two fill the caches."""


def _step(number, step, at, collectives):
    """The host's events and the device's, for one step of job `number`. Its first task is a captured graph's."""
    thread, group = 1000 + number, f"group-{number}"
    host = [StepTag(0, step, tags.MODEL_BEGIN, 0, at)]
    if not step:
        host += [Membership(group, RANKS, ((0, RANKS, 1),)), Task(thread, at, 0, 9, 0, aging=False)]
        host += [Communication(thread, at, at + 1), Launch(thread, at, at + 2, "captured")]
    device = [Execution(0, 9, 0, at + 10, at + 20, run=step + 1)]
    for seq in range(step * collectives, (step + 1) * collectives):
        at += 10**6
        for task in range(4 * seq, 4 * seq + 4):
            begin = at + task % 4 * 100
            host += [Task(thread, begin + 1, 0, 1, task % 2**16), Launch(thread, begin, begin + 9, f"kernel-{number}")]
            device.append(Execution(0, 1, task % 2**16, begin + 50, begin + 90))
        host += [
            Operator(thread, at, at + 400, f"operator-{number}", "execute"),
            OpInfo(thread, at + 501, "all_reduce", group, RANKS, seq, 2**20),
            Task(thread, at + 502, 0, 2, seq % 2**16),
            Communication(thread, at + 501, at + 503),
            Launch(thread, at + 500, at + 504, "all_reduce"),
        ]
        device.append(Execution(0, 2, seq % 2**16, at + 600, at + 90_000))
    host.append(StepTag(0, step, tags.MODEL_END, 0, at + 10**6))
    return host, device


def _slot(slot, frame_seconds, collectives):
    """For each tick, a frame from each rank of the slot's current job."""
    rng, ticks, job = random.Random(slot), itertools.count(), None
    for turn in itertools.count(slot):
        number, (seconds, fate) = turn * SLOTS + slot, LIVES[turn % len(LIVES)]
        job, steps = job or f"job-{number}", seconds // frame_seconds
        for step in range(steps):
            at = EPOCH_NS + next(ticks) * frame_seconds * SECOND
            host, device = _step(number, step, at, collectives)
            done = (step + 1) * collectives - 1
            yield [
                Frame(
                    1,
                    job,
                    rank,
                    f"source-{number}-{rank}",
                    step,
                    host + [execution for execution in device if rng.random() >= LOST],
                    attempt=str(number),
                    world_size=RANKS,
                    node=f"node-{number}",
                    sent_ns=at + SECOND // 2,
                    progress=[Progress(f"group-{number}", done, done)],
                    ended="exit" if fate == "exit" and step == steps - 1 else None,
                )
                for rank in range(RANKS)
            ]
        job = job if fate == "restarted" else None


def tenths(events, *, frame_seconds, collectives):
    """After each tenth of the events: how far the run has come, and the mean of each size over that tenth."""
    engine = Embedded(Settings(history_mebibytes=0.05), trees=True, detail=False)  # so that it is soon full
    slots = [_slot(slot, frame_seconds, collectives) for slot in range(SLOTS)]
    done, now_ns = Counter(), EPOCH_NS
    for tenth in range(1, 11):
        samples = []
        while done["events"] < events * tenth // 10:
            now_ns += frame_seconds * SECOND
            done["seconds"] += frame_seconds
            for frame in itertools.chain(*map(next, slots)):
                engine.consume(frame, {}, now_ns)
                done["events"] += len(frame.events)
                done["sources"] += not frame.seq
            engine.tick(now_ns)
            for tree in engine.stage1.take_trees():
                done["trees"] += 1
                done["unfinished_trees"] += tree.device_end_ns is None
            if done["seconds"] % 60 < frame_seconds:
                samples.append(tuple(_sizes(engine).items()))
        means = {name: sum(dict(sample)[name] for sample in samples) // len(samples) for name, _ in samples[0]}
        del samples
        means["metrics_bytes"] = len(render(engine.snapshot()))
        assert not engine.tallies.unattributed.dropped
        gc.collect()
        yield done.copy(), means


def _sizes(engine):
    caches = engine.stage1.cache_sizes()
    return {
        "blocks": sys.getallocatedblocks(),
        **{name: caches[name] for name in ("sources", "unclaimed", "unpaired", "waiting_trees")},
        "ended_sources": len(engine.stage1.ended),
        "attempts": len(engine.stage2.jobs),
        "open_calls": sum(job.open_calls for job in engine.stage2.jobs.values()),
        "job_tallies": len(engine.tallies.jobs),
        "history": len(engine.process.history),
        "findings": len(engine.findings()),
    }


def growing(rows):
    """The names of the sizes that are not flat. Twenty entries either way are chance."""
    return [
        name
        for name in rows[0]
        if sum(row[name] for row in rows[7:]) > GROWTH * sum(row[name] + 20 for row in rows[2:5])
    ]
