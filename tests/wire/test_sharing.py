import msgspec

from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.wire import _sharing as sharing
from launchtree.wire._decoding import decode_frame
from launchtree.wire._encoding import encode_compact
from launchtree.wire._summaries import Forwarded
from tests.core.making import collective, frame, ran

FRAME = frame(0, [*collective(0, 1, info={"op": "all_reduce", "group": "world", "seq": 0}), ran(1, 10, 20)])


def test_frames_share_their_names_but_only_so_many():
    sharing.shared([str(n) for n in range(10_000)])
    assert len(sharing._known) < 10_000
    one, other = (decode_frame(encode_compact(FRAME))[0] for _ in range(2))
    assert one == other == FRAME
    assert one.events[3].name is other.events[3].name


def test_summaries_share_their_names_and_say_the_same():
    stage = Stage1(Tallies())
    stage.consume(FRAME, {}, 0)
    sent = Forwarded(1, "job", 0, stage.take_summaries()["job"] * 2)
    record = msgspec.msgpack.decode(msgspec.msgpack.encode(sent), type=Forwarded)
    sharing.share_names(record.summaries)
    assert record == sent
    (one,), (other,) = (summary.calls for summary in record.summaries)
    assert one.group is other.group and one.op is other.op and one.host.name is other.host.name
