"""Stage 1's worker, beside brokers that stall or refuse. `make chaos` has real ones do so."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from launchtree.stream._outbox import LOG_APPEND_TIME
from launchtree.stream._process import Process
from launchtree.stream._settings import Settings
from launchtree.stream._stage1_worker import Stage1Worker
from launchtree.wire._decoding import decode_forwarded
from launchtree.wire._encoding import encode_compact
from launchtree.wire._heartbeats import contents_of, summaries_in
from tests.core.making import MS, SECOND, collective, frame, ran


@pytest.mark.parametrize("is_stalled", [False, True])
def test_an_idle_partition_proves_no_silence_while_the_brokers_confirm_no_write(is_stalled):
    async def send(*_):
        pass

    began_ns = time.time_ns() - 10 * SECOND
    outbox = SimpleNamespace(brokers_ahead_ns=0, fits=lambda *_: True, send=send)
    outbox.stalled_seconds = lambda: is_stalled * (time.time_ns() - began_ns) / 1e9
    worker = Stage1Worker(0, Process(Settings()), outbox)
    value = encode_compact(frame(0, sent_ns=1))
    worker.consume(SimpleNamespace(timestamp_type=LOG_APPEND_TIME, timestamp=began_ns // MS, value=value, headers=()))
    for second in range(1, 9):
        asyncio.run(worker.publish(began_ns + second * SECOND))
    assert round((worker.watermark_ns - began_ns) / SECOND) == (0 if is_stalled else 8)


@pytest.mark.parametrize("world_size", [2, 1024])
def test_a_summary_that_is_too_large_still_says_that_its_rank_is_there(world_size):
    async def send(topic, key, value):
        sent.append(decode_forwarded(value))

    sent, process = [], Process(Settings(publish_trees=False))
    worker = Stage1Worker(0, process, SimpleNamespace(fits=lambda _, value: len(value) < 1000, send=send))
    events = [
        event
        for n in range(100)
        for event in (*collective(10 * n, n, info={"op": "barrier", "group": "g", "seq": n}), ran(n, 10 * n, 10**4))
    ]
    value = encode_compact(frame(0, events, sent_ns=1, world_size=world_size))
    worker.consume(SimpleNamespace(timestamp_type=LOG_APPEND_TIME, timestamp=1, value=value, headers=()))
    asyncio.run(worker.publish(None))
    assert [(summary.seq, summary.lost_frames) for record in sent for summary in record.summaries] == [(0, 1)]
    assert process.tallies.dropped() == {"summary_too_large": 1}


def test_columns_that_are_too_large_for_a_record_are_split_and_keep_their_order():
    async def send(topic, key, value):
        sent.extend(summaries_in(contents_of(decode_forwarded(value))))

    sent, process = [], Process(Settings(publish_trees=False))
    worker = Stage1Worker(0, process, SimpleNamespace(fits=lambda _, value: len(value) < 1000, send=send))
    values = [encode_compact(frame(seq, sent_ns=seq + 1, world_size=1024)) for seq in range(60)]
    records = [SimpleNamespace(timestamp_type=LOG_APPEND_TIME, timestamp=1, value=v, headers=()) for v in values]
    worker.consume(records[0])
    for record in records[1 + worker.consume_run(records, 1) :]:
        worker.consume(record)
    asyncio.run(worker.publish(None))
    assert ([summary.seq for summary in sent], process.tallies.dropped()) == ([*range(60)], {})
