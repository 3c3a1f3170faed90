"""The tree join on Quix Streams. Arguments: BROKERS PREFIX STATE_FOLDER CHECKPOINT_SECONDS.

One stateful function, keyed by source, with RocksDB and a changelog topic. It is given msgspec for frames, state and
trees, in place of its default JSON.
"""

import sys

import msgspec
from quixstreams import Application
from quixstreams.state.rocksdb import RocksDBOptions

from tests.benchmarks.peers.counts import Counts
from tests.benchmarks.peers.join import Frame, State, join_frame


def main(brokers, prefix, folder, checkpoint_seconds):
    counts, decode = Counts(), msgspec.msgpack.Decoder(Frame).decode

    def trees_of(record, store):
        frame = decode(record)
        state = store.get("join") or State()
        trees = join_frame(state, frame)
        store.set("join", state if frame.ended is None else State(state.seq))
        counts.trees += len(trees)
        counts.events += len(frame.events)
        return [msgspec.json.encode({"version": 1, "trees": trees})] if trees else []

    app = Application(
        broker_address=brokers,
        consumer_group=prefix,
        auto_offset_reset="earliest",
        commit_interval=float(checkpoint_seconds),
        state_dir=folder,
        rocksdb_options=RocksDBOptions(dumps=msgspec.msgpack.encode, loads=msgspec.msgpack.Decoder(State).decode),
        consumer_extra_config={"session.timeout.ms": 120_000, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100},
        producer_extra_config={"compression.type": "zstd", "enable.idempotence": True},
        loglevel="WARNING",
    )
    events = app.topic(f"{prefix}.events", value_deserializer="bytes")
    trees = app.topic(f"{prefix}.trees", value_serializer="bytes")
    app.dataframe(events).apply(trees_of, stateful=True, expand=True).to_topic(trees)
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
