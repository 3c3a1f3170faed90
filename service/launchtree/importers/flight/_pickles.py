"""An unpickler for plain data: lists, tuples, dicts with text keys, text, numbers, booleans and None.

Python's own runs what a pickle names, and even without that it allocates what a pickle asks for. This one knows no
opcode that names or calls anything, and what it builds is bounded by the size of the file.
"""

import struct
from typing import Any

_MAX_DEPTH = 16
_MAX_SHARING = 64
"""Values for each byte, once shared ones are counted wherever they appear. A dump has about two."""
_CODE = frozenset(b"cioRb\x81\x82\x83\x84\x92\x93PQ")
"""Globals, calls, instances, extensions and persistent ids."""
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False, ord(")"): ()}
_NUMBERS = {ord("M"): struct.Struct("<H"), ord("J"): struct.Struct("<i"), ord("G"): struct.Struct(">d")}
_LENGTH_BYTES = {ord("X"): 4, 0x8C: 1, 0x8D: 8}
_MEMO_BYTES = {ord("q"): 1, ord("r"): 4, 0x94: 0}
_TUPLES = {0x85: 1, 0x86: 2, 0x87: 3}
_CONTAINERS = frozenset({list, dict, tuple})


class PickleError(ValueError):
    """The message is the cause, for a user."""


def load_plain(data: bytes, max_objects: int) -> object:
    try:
        value = _run(data, max_objects)
    except (IndexError, struct.error, KeyError, AttributeError, TypeError, UnicodeDecodeError):
        whole = data.endswith(b".")
        raise PickleError("the pickle is damaged" if whole else "cut short: the pickle ends early") from None
    if _weight(value, {}, _MAX_DEPTH) > _MAX_SHARING * len(data):
        raise PickleError("refused: the pickle refers to its own parts far more often than a dump does")
    return value


def _run(data: bytes, room: int) -> object:
    # One flat loop, with the commonest opcodes first: a dump has some hundred for each of its thousands of calls.
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[int, object] = {}
    at = 0
    while room > 0:
        code = data[at]
        at += 1
        if code == 0x68:  # BINGET
            stack.append(memo[data[at]])
            at += 1
        elif code == 0x6A:  # LONG_BINGET
            stack.append(memo[int.from_bytes(data[at : at + 4], "little")])
            at += 4
        elif code == 0x28:  # MARK
            outer.append(stack)
            stack, room = [], room - 1
        elif code == 0x4B:  # BININT1
            stack.append(data[at])
            at += 1
        elif code == 0x5D or code == 0x7D:  # EMPTY_LIST, EMPTY_DICT
            stack.append([] if code == 0x5D else {})
            room -= 1
        elif code == 0x65:  # APPENDS
            items, stack = stack, outer.pop()
            stack[-1].extend(items)
        elif code in _CONSTANTS:
            stack.append(_CONSTANTS[code])
        elif code in _NUMBERS:
            stack += _NUMBERS[code].unpack_from(data, at)
            at += _NUMBERS[code].size
        elif code == 0x8A:  # LONG1
            end = at + 1 + data[at]
            stack.append(int.from_bytes(data[at + 1 : end], "little", signed=True))
            at = end
        elif code == 0x75:  # SETITEMS
            items, stack = stack, outer.pop()
            _fill(stack[-1], items)
        elif code in _MEMO_BYTES:
            end = at + _MEMO_BYTES[code]
            memo[int.from_bytes(data[at:end], "little") if end > at else len(memo)] = stack[-1]
            at, room = end, room - 1
        elif code in _LENGTH_BYTES:
            begin = at + _LENGTH_BYTES[code]
            at = begin + int.from_bytes(data[at:begin], "little")
            stack.append(data[begin:at].decode(errors="replace"))
        elif code in _TUPLES:
            stack.append(tuple([stack.pop() for _ in range(_TUPLES[code])][::-1]))
            room -= 1
        elif code == 0x74:  # TUPLE
            items, stack = stack, outer.pop()
            stack.append(tuple(items))
        elif code == 0x61:  # APPEND
            stack[-2].append(stack.pop())
        elif code == 0x73:  # SETITEM
            _fill(stack[-3], [stack.pop(-2), stack.pop()])
        elif code == 0x80 or code == 0x95:  # PROTO, FRAME
            at += 1 if code == 0x80 else 8
        elif code == 0x2E:  # STOP
            return stack[-1]
        elif code in _CODE:
            raise PickleError("refused: the pickle names code or objects, and only plain data is loaded")
        else:
            raise PickleError(f"refused: the pickle has the opcode {code:#04x} at byte {at - 1}, which no dump has")
    raise PickleError("refused: the pickle holds far more objects than a dump of its size")


def _fill(target: object, items: list[Any]) -> None:
    """Only text is hashed: other keys can be made to collide, or to take for ever."""
    keys = items[::2]
    if type(target) is not dict or len(items) % 2:
        raise TypeError
    if not set(map(type, keys)) <= {str}:
        raise PickleError("refused: the pickle has a key that is not text")
    target.update(zip(keys, items[1::2], strict=True))


def _weight(value: Any, known: dict[int, int], depth: int) -> int:
    """How much there would be of it if nothing were shared. A cycle is as deep as can be."""
    if type(value) not in _CONTAINERS:
        return 1
    if not depth:
        raise PickleError("refused: the pickle is nested too deeply")
    weight = 1 + len(value)
    for item in value.values() if type(value) is dict else value:
        if type(item) in _CONTAINERS:
            weight += known.get(id(item)) or _weight(item, known, depth - 1)
        elif type(item) is str:
            weight += len(item) >> 6
    known[id(value)] = weight
    return weight
