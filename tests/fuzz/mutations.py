"""Ways to spoil bytes, and documents of lists and objects."""

import json
import re

NUMBERS = [0, 1, 2, 3, 7, 255, 2**16, 2**24 - 1, 2**24, 2**32 - 1, 2**32, 2**53 + 1, 2**62, 2**63 - 1]
TEXTS = ["", " ", "other", 'a"b\\', "a\nb", "\x1b[2J", "[/bold]", "训练", "\0", "x" * 1024, "٣", "²", "9" * 30, "-1"]
_ODD = [None, True, -1, -(2**63), 2**63, 2**64 - 1, 0.5, -1.5, 1e300, "1e999", "nan", "9" * 5000, "[1, 2", [], {}, [[]]]
_BYTES = [b"\xff" * 8, bytes(8), b"\xdd\xff\xff\xff\xff", b"\x91" * 2000, b"[" * 2000, b"\\ud800", b"-", b"e999", b"\n"]
_RAW = [b'"', b"\\", b"\n", b"\x01\xff", b"\\u", b'{"a": "b", "c": 1}', b'", "pid": ', b'{"ph": "X",', b"}", b"]", b","]
_BARE = [b"inf", b"-nan", b"NaN", b"N/A", b"", b"1,", b"{'a': 1}"]
_VALUE = re.compile(rb'(?<=":) ?(?:"[^"]*"|[-\d.]+)')


def misprint(rng, document):
    """As a profiler prints it: with strings that are not escaped, values that are not JSON, or an open end."""
    data = json.dumps(document, **rng.choice([{}, {"indent": 1}, {"separators": (",", ":")}])).encode()
    if data.startswith(b"[") and rng.random() < 0.7:
        return data[:-1] + rng.choice([b"", b",", b",]", b", {"])
    values = list(_VALUE.finditer(data))
    for value in sorted(rng.sample(values, min(len(values), rng.choice([1, 1, 2, 8]))), key=lambda v: -v.start()):
        raw = b"".join(rng.choices(_RAW, k=rng.randint(1, 3)))
        printed = value[0][:-1] + raw + b'"' if value[0].endswith(b'"') else rng.choice(_BARE)
        data = data[: value.start()] + printed + data[value.end() :]
    return data


def spoil_bytes(rng, data, *, keep_length=False):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, source, length = rng.randint(0, len(data)), rng.randint(0, len(data)), rng.choice([1, 1, 2, 4, 8, 64])
        piece = rng.choice([rng.randbytes(length), data[source : source + length], rng.choice(_BYTES)])
        match 0 if keep_length else rng.randrange(8):
            case 0 | 1 | 2 | 3:
                data[at : at + len(piece)] = piece[: len(data) - at]
            case 4 | 5:
                data[at:at] = piece
            case 6:
                del data[at : at + length]
            case 7:
                del data[at:]
    return bytes(data)


def odd_value(rng, old):
    if rng.random() < 0.3:
        return rng.choice(_ODD)
    if isinstance(old, str):
        return rng.choice([*TEXTS, old[: len(old) // 2], old + old, old + "9" * 20])
    if isinstance(old, int | float) and abs(old) < 2**62:
        return rng.choice([*NUMBERS, old + 1, old - 1, -old, old + 10, old - 10, old * 2])
    return rng.choice(NUMBERS)


def spoil_document(rng, document):
    """Change, drop, repeat, copy or swap a few values, in place."""
    places = list(_places(document))
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        parent, key = rng.choice(places)
        alike = [(p, k) for p, k in places if k == key and _has(p, k) and not isinstance(p[k], list | dict)]
        if not _has(parent, key):
            continue
        match rng.randrange(8):
            case 0:
                del parent[key]
            case 1 if isinstance(parent, list):
                parent.insert(rng.randint(0, len(parent)), parent[key])
            case 2 if isinstance(parent, list):
                rng.shuffle(parent)
            case 3 | 4 if alike:
                parent[key] = rng.choice(alike)[0][key]
            case _:
                parent[key] = odd_value(rng, parent[key])
    return document


def _has(parent, key):
    return key in parent if isinstance(parent, dict) else key < len(parent)


def _places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, list | dict):
            yield from _places(child)
