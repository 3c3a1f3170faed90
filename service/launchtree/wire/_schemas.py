"""The JSON Schemas that schemas/ publishes, derived from the structs.

The structs refuse unknown fields and kinds, which is how the decoder notices and counts them. A published schema
must also accept what later releases will send, so both are allowed again here.
"""

from typing import Any

import msgspec

from launchtree.wire import _readable
from launchtree.wire._events import KINDS
from launchtree.wire._findings import Finding
from launchtree.wire._frames import Frame
from launchtree.wire._limits import VERSION
from launchtree.wire._trees import TreeBatch


def json_schemas() -> dict[str, dict[str, Any]]:
    """Each schema by the name of its file."""
    return {
        "frame.schema.json": _readable_frame(),
        "frame-compact.schema.json": _compact_frame(),
        "tree-batch.schema.json": _open_schema(TreeBatch),
        "finding.schema.json": _open_schema(Finding),
    }


def _readable_frame() -> dict[str, Any]:
    schema = _open_schema(_readable.FRAME)
    header = schema["$defs"]["Frame"]["properties"]
    header["version"] = {"const": VERSION}
    kind = {"type": "string", "not": {"enum": list(KINDS.values())}}
    _allow_later_kinds(header["events"], {"type": "object", "properties": {"kind": kind}, "required": ["kind"]})
    return schema


def _compact_frame() -> dict[str, Any]:
    schema = _open_schema(Frame)
    header = schema["$defs"]["Frame"]["prefixItems"]
    header[Frame.__struct_fields__.index("version")] = {"const": VERSION}
    tag = {"type": "integer", "not": {"enum": [struct.__struct_config__.tag for struct in KINDS]}}
    events = header[Frame.__struct_fields__.index("events")]
    _allow_later_kinds(events, {"type": "array", "prefixItems": [tag], "minItems": 1})
    return schema


def _open_schema(struct: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(struct)
    for definition in schema["$defs"].values():
        definition.pop("additionalProperties", None)
        definition.pop("maxItems", None)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _allow_later_kinds(events: dict[str, Any], later: dict[str, Any]) -> None:
    events["items"] = {"anyOf": [*events["items"]["anyOf"], {"title": "A later kind", **later}]}
