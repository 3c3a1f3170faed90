"""What we rely on inside aiokafka's fetcher, against a real broker."""

import asyncio
import random
from collections import Counter

import cramjam
import pytest
import zstandard
from aiokafka import codec

from launchtree.stream._fetching import _snappy_decode, _zstd_decode
from launchtree.stream._member import Member
from launchtree.stream._settings import MAX_BATCH_BYTES, POLL_BYTES
from launchtree.wire._decoding import FrameError
from launchtree.wire._encoding import encode_compact
from tests.components import wait_until
from tests.core.making import frame

LARGE = {"max_request_size": 4 * MAX_BATCH_BYTES}


def polls(kafka, prefix, count, **options):
    """The partition, offset and size of each poll's records, until there have been `count`."""

    async def read():
        found = []
        where = {"bootstrap_servers": kafka.brokers, "group_id": prefix, "auto_offset_reset": "earliest"}
        async with Member(**where, enable_auto_commit=False, **options) as member:
            member.subscribe([f"{prefix}.events"])
            while sum(map(len, found)) < count:
                batches = (await member.poll(100)).values()
                found.append([(r.partition, r.offset, len(r.value)) for batch in batches for r in batch])
        return found

    return asyncio.run(asyncio.wait_for(read(), 120))


def test_a_poll_holds_little_of_a_backlog_that_packs_well(kafka, prefix, topics):
    size = 5 * 2**20
    topics.create({}, partitions=3)
    for partition in range(3):
        topics.write("events", [(None, bytes(size))] * 10, partition, compression_type="zstd", **LARGE)
    found = polls(kafka, prefix, 30)
    assert max(map(len, found)) * size < POLL_BYTES + size
    for partition in range(3):
        assert [offset for poll in found for at, offset, _ in poll if at == partition] == list(range(10))


def test_little_is_fetched_while_nobody_polls(kafka, prefix, topics):
    size, partitions = 5 * 2**20, 12
    topics.create({}, partitions)
    for partition in range(partitions):
        topics.write("events", [(None, bytes(size))], partition, **LARGE)

    async def read():
        where = {"bootstrap_servers": kafka.brokers, "group_id": prefix, "auto_offset_reset": "earliest"}
        async with Member(**where, enable_auto_commit=False, fetch_max_bytes=size) as member:
            member.subscribe([f"{prefix}.events"])
            while len(member._fetched) * size <= POLL_BYTES:
                await asyncio.sleep(0.05)
            await asyncio.sleep(1)  # Each further fetch would take a tenth of this.
            held, count = len(member._fetched), 0
            while count < partitions:
                count += len(await member.poll(100))
            return held

    assert asyncio.run(asyncio.wait_for(read(), 60)) == 4


def test_batches_larger_than_a_share_get_their_turn_beside_busy_partitions(kafka, prefix, topics):
    rng, share = random.Random(0), 2**14
    topics.create({}, partitions=8)
    topics.write("events", [(None, rng.randbytes(2 * share)) for _ in range(20)], 0)
    for partition in range(1, 8):
        topics.write("events", [(None, rng.randbytes(share * 3 // 4)) for _ in range(60)], partition)
    read = [at for poll in polls(kafka, prefix, 440, max_partition_fetch_bytes=share) for at, _, _ in poll]
    assert Counter(read[: 8 * 30])[0] == 20


@pytest.mark.parametrize("compression", ["gzip", "snappy", "lz4", "zstd"])
def test_a_batch_that_unpacks_past_the_limit_is_rejected_alone(replica, topics, compression):
    service = replica()
    for value in (encode_compact(frame(0)), bytes(MAX_BATCH_BYTES), encode_compact(frame(1))):
        topics.write("events", [(b"node/0", value)], compression_type=compression, **LARGE)
    wait_until(lambda: service.total("launchtree_frames_total") == 2)
    assert service.total("launchtree_dropped_total", reason="frame_too_large") == 1
    (rejected,) = wait_until(lambda: topics.read("rejected"))
    assert dict(rejected.headers)["detail"].startswith(b"the batch from offset 1: it unpacks to over")


@pytest.mark.parametrize("pack", [codec.snappy_encode, cramjam.snappy.compress_raw], ids=["java", "raw"])
def test_both_forms_of_snappy_are_measured_before_they_are_unpacked(pack):
    assert bytes(_snappy_decode(bytes(pack(b"abc" * 50_000)))) == b"abc" * 50_000
    with pytest.raises(FrameError, match="unpacks to over"):
        _snappy_decode(bytes(pack(bytes(MAX_BATCH_BYTES + 1))))


@pytest.mark.parametrize("states_size", [True, False])
@pytest.mark.parametrize("size", [0, 3000, 3 * 2**20])
def test_every_form_of_zstd_is_unpacked_whole_or_refused(states_size, size):
    pack, data = zstandard.ZstdCompressor(write_content_size=states_size).compress, random.Random(0).randbytes(size)
    skippable = b"\x50\x2a\x4d\x18\1\0\0\0x"
    assert _zstd_decode(pack(data)) == _zstd_decode(skippable + pack(data)) == data
    assert _zstd_decode(pack(data) + pack(b"more")) == data + b"more"
    with pytest.raises(FrameError, match="cut short"):
        _zstd_decode(pack(data + b"x")[:-1])
    with pytest.raises(FrameError, match="unpacks to over"):
        _zstd_decode(pack(bytes(MAX_BATCH_BYTES + 1)))
    assert _zstd_decode(pack(data)) == data
