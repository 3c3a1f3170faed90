"""Finds a trace's rank in the arguments of its collectives, without parsing the file.

`Rank` counts within the group, and is the caller's only where a collective has neither a root nor a peer. The other
calls still narrow it down: the caller is in every group that it uses, and is not its own peer.
"""

import re

from launchtree.wire._limits import MAX_RANK

_KEY = b'"Collective name"'
_REACH = 2**13
_ARGUMENT = re.compile(rb'"([A-Z][A-Za-z ]{3,24})"\s*:\s*(?:"([^"]*)"|(\[[^\[\]]*\]|[-\d]+))')
_ROOTLESS = re.compile(rb"all_?(reduce|gather|to_?all)|reduce_?scatter|barrier")
_NUMBER = re.compile(rb"\d{1,7}")
_MOST_MEMBERS = 2**17


def rank_in_collectives(data: bytes) -> int | None:
    possible: set[int] | None = None
    groups: set[range | tuple[int, ...]] = set()
    peers = set()
    end = 0
    while (at := data.find(_KEY, end)) >= 0:
        begin = max(data.rfind(b"{", max(at - _REACH, end), at), at - _REACH, end)
        end = close if (close := data.find(b"}", at, at + _REACH)) >= 0 else at + _REACH
        args = {key: quoted or bare for key, quoted, bare in _ARGUMENT.findall(data, begin, end)}
        members, rank = _members(args), _number(args, b"Rank")
        if rank is not None and _ROOTLESS.search(args.get(b"Collective name", b"")):
            if rank < len(members):
                return members[rank]
            if args.get(b"Process Group Description") == b"default_pg" or args.get(b"Process Group Name") == b"0":
                return rank
        peers |= {_number(args, b"Src Rank"), _number(args, b"Dst Rank")}
        if members and members not in groups:
            groups.add(members)
            possible = set(members) if possible is None else {each for each in possible if each in members}
    left = [rank for rank in possible or () if rank not in peers]
    return left[0] if len(left) == 1 else None


def _number(args: dict[bytes, bytes], key: bytes) -> int | None:
    return int(args[key]) if _NUMBER.fullmatch(args.get(key, b"")) else None


def _members(args: dict[bytes, bytes]) -> range | tuple[int, ...]:
    """The group's global ranks. A long list is shortened, and then only its start and stride tell."""
    size, listed = _number(args, b"Group size"), re.findall(rb"[^\s,\[\]]+", args.get(b"Process Group Ranks", b""))
    if listed and size in (None, len(listed)) and all(map(_NUMBER.fullmatch, listed)):
        return tuple(map(int, listed))
    first, stride = _number(args, b"Global rank start"), _number(args, b"Global rank stride")
    if size and size <= _MOST_MEMBERS and first is not None and stride and first + (size - 1) * stride <= MAX_RANK:
        return range(first, first + size * stride, stride)
    return ()
