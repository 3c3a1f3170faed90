import msgspec

from launchtree.core.measure._tallies import JobTally
from launchtree.core.measure._tensors import MAX_OPEN_CALLS, MAX_WATCHES, Tensors
from launchtree.core.storage import _source_format as stored
from launchtree.core.storage._measures import load_tensors, save_tensors
from launchtree.wire._events import Snapshot


def before(operator, checksum, *, thread=1, watch=0, **more):
    return Snapshot(thread, 0, watch, "w", operator, 7, False, checksum, **more)


def after(*arguments, **more):
    return msgspec.structs.replace(before(*arguments, **more), after=True)


def texts(*snapshots, tensors=None, tally=None):
    tensors, tally = tensors or Tensors(), tally or JobTally()
    return [change.text for snapshot in snapshots for change in tensors.add(snapshot, tally)]


def stray(operator):
    return f"Tensor w changed inside call 7 of {operator}, which declares no write to it."


def test_nested_calls_blame_the_innermost_once():
    assert texts(before("op", 1), before("kernel", 1), after("kernel", 2), after("op", 2)) == [stray("kernel")]


def test_a_change_outside_the_inner_call_belongs_to_the_outer():
    assert texts(before("op", 1), before("kernel", 2), after("kernel", 2), after("op", 3)) == [stray("op")] * 2


def test_a_change_between_calls_names_both():
    (text,) = texts(before("A", 1), after("A", 1), before("B", 2), after("B", 2))
    assert text.startswith("Tensor w changed between call 7 of A and call 7 of B")


def test_a_call_on_another_thread_is_a_suspect_too():
    first, second = texts(before("A", 1), before("B", 2, thread=2), after("B", 3, thread=2))
    assert first == stray("A")
    assert second == stray("B") + " Another thread was in call 7 of A, which may have done it."


def test_each_turn_to_nan_is_noted_even_in_a_declared_write():
    states = [True, False, False, True, False]
    assert texts(*(after("step", n, finite=finite, declared=True) for n, finite in enumerate(states))) == [
        "Tensor w got its first NaN or Inf inside call 7 of step.",
        "Tensor w got a NaN or Inf again inside call 7 of step.",
    ]


def test_a_nan_that_came_in_a_gap_is_noted_and_accuses_no_call():
    assert texts(before("A", 1, finite=True, number=0), after("B", 2, finite=False, number=3)) == [
        "Tensor w got its first NaN or Inf at some time between call 7 of A and call 7 of B."
    ]


def test_a_tensor_that_starts_with_inf_is_no_finding():
    assert texts(before("mask", 1, finite=False), after("mask", 2, finite=False, declared=True)) == []


def test_a_gap_in_the_numbers_accuses_nobody():
    snapshots = [before("A", 1, number=0), after("B", 2, number=3), before("C", 2, number=4), after("C", 3, number=5)]
    assert texts(*snapshots) == [stray("C")]


def test_an_interruption_accuses_nobody():
    tensors = Tensors()
    texts(before("A", 1), tensors=tensors)
    tensors.interrupt()
    assert texts(after("A", 2), before("B", 2), after("B", 3), tensors=tensors) == [stray("B")]


def test_the_state_survives_encoding():
    tensors = Tensors()
    texts(before("op", 2**63 - 1), tensors=tensors)
    restored = load_tensors(msgspec.msgpack.decode(msgspec.msgpack.encode(save_tensors(tensors)), type=stored.Tensors))
    assert texts(before("kernel", 2), tensors=restored) == [stray("op")]


def test_the_state_is_bounded_and_what_goes_is_counted():
    tensors, tally = Tensors(), JobTally()
    texts(*(after("A", 1, watch=n + 1) for n in range(MAX_WATCHES + 2)), tensors=tensors, tally=tally)
    texts(*[before("A", 1)] * (MAX_OPEN_CALLS + 5), tensors=tensors, tally=tally)
    assert (len(tensors.watches), len(tensors.watches[0].open)) == (MAX_WATCHES, MAX_OPEN_CALLS)
    assert tensors.news.keys() == tensors.watches.keys()
    assert tally.dropped == {"watch_evicted": 3, "snapshot_without_after": 5}
