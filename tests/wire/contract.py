"""The generated files of schemas/. Run as a module (`make schemas`), it brings them up to date.

Schemas are rewritten. Golden files are only ever added, each with a line in SHA256SUMS.
"""

import hashlib
import json
from pathlib import Path

import msgspec

from launchtree.wire._encoding import encode_compact, encode_readable
from launchtree.wire._schemas import json_schemas
from tests.wire.examples import FINDINGS, FRAMES, TREE_BATCHES

SCHEMAS = Path(__file__).resolve().parents[2] / "schemas"
GOLDEN = SCHEMAS / "golden"


def schema_files():
    return {name: json.dumps(schema, indent=2).encode() + b"\n" for name, schema in json_schemas().items()}


def golden_frames():
    readable = {f"{name}.json": encode_readable(frame) + b"\n" for name, frame in FRAMES.items()}
    return readable | {f"{name}.msgpack": encode_compact(frame) for name, frame in FRAMES.items()}


def golden_files():
    records = TREE_BATCHES | FINDINGS
    return golden_frames() | {f"{name}.json": msgspec.json.encode(record) + b"\n" for name, record in records.items()}


def released(golden):
    """Each released file's checksum, by name."""
    return {name: checksum for checksum, name in map(str.split, (golden / "SHA256SUMS").read_text().splitlines())}


def regenerate(schemas):
    for name, content in schema_files().items():
        (schemas / name).write_bytes(content)
    golden = schemas / "golden"
    with (golden / "SHA256SUMS").open("a") as checksums:
        known = released(golden)
        for name, content in sorted(golden_files().items()):
            if name not in known:
                (golden / name).write_bytes(content)
                checksums.write(f"{hashlib.sha256(content).hexdigest()}  {name}\n")


if __name__ == "__main__":
    regenerate(SCHEMAS)
