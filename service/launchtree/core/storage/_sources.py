"""A source's state as bytes, and back. Restored, it goes on exactly as it would have."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from launchtree.core._joiner import PythonJoiner
from launchtree.core._native import Joiners, NativeJoiner
from launchtree.core._seen import Seen
from launchtree.core._source import Memory, Source
from launchtree.core.measure._tallies import Tallies
from launchtree.core.storage import _measures as measures
from launchtree.core.storage import _source_format as stored
from launchtree.core.storage._joins import load_join, save_join
from launchtree.core.storage._migrations import migrate_source
from launchtree.wire._frames import Frame
from launchtree.wire._unreached import short_rows

_decode = msgspec.msgpack.Decoder(stored.Source).decode


def save_ended(ended: dict[tuple[str, str, str], Memory]) -> bytes:
    return msgspec.msgpack.encode({identity: _save_memory(m, m.first_number) for identity, m in ended.items()})


def load_ended(data: bytes) -> dict[tuple[str, str, str], Memory]:
    return {identity: _load_memory(m) for identity, m in msgspec.msgpack.decode(data, type=stored.Ended).items()}


def save_source(source: Source) -> bytes:
    joiner, measurer = source.joiner, source.measurer
    header = {name: getattr(source.header, name) for name in stored.Frame.__struct_fields__}
    header["progress"] = short_rows(source.header.progress)
    of_join: dict[str, Any]
    of_summariser: dict[str, Any]
    if isinstance(joiner, NativeJoiner):
        of_join, of_summariser = ({k: msgspec.Raw(v) for k, v in each.items()} for each in joiner.compiled.save())
    else:
        assert isinstance(joiner, PythonJoiner)
        of_join, of_summariser = save_join(joiner), measures.save_summariser(joiner.summariser)
    state = stored.Source(
        header=stored.Frame(**header),
        memory=_save_memory(source.memory, joiner.counters()[1]),
        summariser=stored.Summariser(calls=[], memberships=[], new_peers=[], changes=[], computed=[], **of_summariser),
        steps=measures.save_steps(measurer.steps),
        tensors=measures.save_tensors(measurer.tensors),
        beside_live=measurer.beside_live,
        **of_join,
    )
    return msgspec.msgpack.encode(state)


def load_source(data: bytes, tallies: Tallies, joiners: Joiners) -> Source:
    """Raises an error for bytes that are no such state."""
    state = _decode(data)
    migrate_source(state)
    header = Frame(**asdict(state.header))
    source = Source(header, _load_memory(state.memory), tallies.job(header.job), joiners)
    joiner, measurer = source.joiner, source.measurer
    if isinstance(joiner, NativeJoiner):
        joiner.compiled.load(state)
    else:
        assert isinstance(joiner, PythonJoiner)
        load_join(state, joiner)
    measurer.beside_live = state.beside_live
    measurer.steps, measurer.tensors = measures.load_steps(state.steps), measures.load_tensors(state.tensors)
    return source


def _save_memory(live: Memory, first_number: int) -> stored.Memory:
    seen = stored.Seen(live.seen.ranges, live.seen.last)
    return stored.Memory(seen, live.heard_ns, live.reported_drops, live.counters, first_number, live.first_seq)


def _load_memory(saved: stored.Memory) -> Memory:
    seen = Seen(saved.seen.ranges, saved.seen.last)
    return Memory(seen, saved.heard_ns, saved.reported_drops, saved.counters, saved.first_number, saved.first_seq)
