"""The readable encoding: the same structs as JSON objects, with named kinds and strings in place."""

from functools import reduce
from operator import or_
from typing import Annotated, Any

import msgspec
from msgspec import NODEFAULT, Meta, Struct
from msgspec.structs import astuple, fields

from launchtree.wire._events import KINDS, String, Text
from launchtree.wire._frames import Frame, Progress
from launchtree.wire._limits import MAX_EVENTS, MAX_PROGRESS


def _mirror(struct: type[Struct], kind: str | None = None, **types: Any) -> type[Struct]:
    """Define the object form of a positional struct. `types` replaces fields' types; None leaves a field out."""
    plain: dict[Any, Any] = {Text: String, Text | None: String | None}
    mirrored: list[Any] = []
    for field in fields(struct):
        annotation = types[field.name] if field.name in types else plain.get(field.type, field.type)
        if annotation is None:
            continue
        default = field.default if field.default_factory is NODEFAULT else field.default_factory()
        mirrored.append((field.name, annotation) if field.required else (field.name, annotation, default))
    return msgspec.defstruct(
        struct.__name__,
        mirrored,
        namespace={"__doc__": struct.__doc__},
        tag_field="kind" if kind else None,
        tag=kind,
        omit_defaults=True,
        forbid_unknown_fields=True,
        gc=False,
    )


EVENTS = {struct: _mirror(struct, kind) for struct, kind in KINDS.items()}
PROGRESS: Any = _mirror(Progress)
_Event: Any = reduce(or_, EVENTS.values())
FRAME: Any = _mirror(
    Frame,
    events=Annotated[list[_Event], Meta(max_length=MAX_EVENTS)],
    progress=Annotated[list[PROGRESS], Meta(max_length=MAX_PROGRESS)],
    strings=None,
)
_POSITIONAL: dict[type, Any] = {mirror: struct for struct, mirror in EVENTS.items()}


def from_readable(readable: Any) -> Frame:
    frame = Frame(**msgspec.structs.asdict(readable))
    frame.events = [_POSITIONAL[type(event)](*astuple(event)) for event in readable.events]
    frame.progress = [Progress(*astuple(progress)) for progress in readable.progress]
    return frame


def to_readable(frame: Frame) -> Any:
    readable = FRAME(**{name: getattr(frame, name) for name in FRAME.__struct_fields__})
    readable.events = [EVENTS[type(event)](*astuple(event)) for event in frame.events]
    readable.progress = [PROGRESS(*astuple(progress)) for progress in frame.progress]
    return readable


def text_fields(struct: type[Struct]) -> tuple[str, ...]:
    """The fields that the compact encoding may give as an index into the frame's strings."""
    return tuple(field.name for field in fields(struct) if field.type in (Text, Text | None))
