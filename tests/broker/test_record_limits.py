import random

from launchtree.broker._connection import Connection
from launchtree.broker._errors import Unreachable
from launchtree.broker._record_limits import RecordLimits
from launchtree.broker._topics import PROGRESS, TREES


def test_refusals_teach_a_hidden_limit_and_then_a_hidden_codec_and_a_third_is_fatal():
    limits, large = RecordLimits(Connection("127.0.0.1:1", "lt")), random.Random(0).randbytes(2**21)
    assert limits.fits(TREES, large)
    assert isinstance(limits.refused("lt.trees"), Unreachable)
    assert [limits.fits(TREES, value) for value in (large, large[:900_000], bytes(2**21))] == [False, True, True]
    assert limits.fits(PROGRESS, large)
    assert isinstance(limits.refused("lt.trees"), Unreachable)
    assert [limits.fits(TREES, value) for value in (large[:900_000], bytes(2**21))] == [True, False]
    again = limits.refused("lt.trees")
    assert not isinstance(again, Unreachable)
    assert "must be 1000000 or more" in str(again)
