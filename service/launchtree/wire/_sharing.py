"""One copy of each name. Every rank says the same few again and again, and much of what carries them is kept."""

from typing import Any

from launchtree.wire._summaries import Summary

_MAX_KNOWN = 8192
_known: dict[Any, Any] = {}


def shared(strings: list[str]) -> list[str]:
    strings = list(map(_known.setdefault, strings, strings))
    _make_room()
    return strings


def share_names(summaries: list[Summary]) -> None:
    share = _known.setdefault
    for summary in summaries:
        for call in summary.calls:
            call.group = share(call.group, call.group)
            call.op, call.dtype = share(call.op, call.op), share(call.dtype, call.dtype)
            if call.host is not None:
                call.host.name = share(call.host.name, call.host.name)
    _make_room()


def _make_room() -> None:
    if len(_known) > _MAX_KNOWN:
        _known.clear()
