"""Makes JSON of what Kineto wrote. It prints strings and numbers into a template, and escapes next to nothing.

The file is cut at the beginnings of records, and a record that is JSON is copied. In the rest, a key or string that
is not JSON is quoted again, any other such value becomes null, and a spare comma goes. No bracket is ever added, so a
file that was cut short stays so. Each step looks a bounded number of values ahead, which keeps the time linear.
"""

import io
import itertools
import re
from collections.abc import Iterator

import msgspec

_LOOK_AHEAD = 32

_PLAIN = rb'[^"\\\x00-\x1f]*'
_UNICODE = rb"u(?i:(?!d[89a-f])[0-9a-f]{4}|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f][0-9a-f]{2})"
_STRING = rb'"%s(?:\\(?:["\\/bfnrt]|%s)%s)*"' % (_PLAIN, _UNICODE, _PLAIN)
_SCALAR = rb"(?:%s|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null)" % _STRING
_KEY = rb"%s\s*:" % _STRING
_ANY_KEY = rb'(?:%s|"[^"]*"(?:[^",:\[\]{}]*"){0,8}?\s*:)' % _KEY
"""After a raw quote, punctuation could as well be that of the JSON around the key."""
_CLOSED = rb"\s*(?:[,}\]]|\Z)"
_AFTER_MEMBER = rb"\s*(?:,[\s,]*%s|(?:,\s*)?\}%s)" % (_ANY_KEY, _CLOSED)
_SOUND_VALUE = re.compile(rb"%s(?=%s)|(?=\[|\{\s*[\",}])" % (_SCALAR, _AFTER_MEMBER))
_SOUND = re.compile(
    rb"(?:%s\s*(?:%s)" % (_KEY, _SOUND_VALUE.pattern)
    + rb"|%s(?=\s*(?:,|\]%s))" % (_SCALAR, _CLOSED)
    + rb"|[\s\]}]+|[\[{](?:\s*(?=[^\s,])|\s*\Z)|,(?!\s*[,}\]])){0,256}"
)
_SPARE_COMMA = re.compile(rb"([\[{]?\s*),[\s,]*")
_MEMBER = re.compile(rb"%s\s*" % _KEY)
_RAW_MEMBER = re.compile(rb"%s\s*" % _ANY_KEY)
_BRACKET = re.compile(rb"%s|([\[\]{}])" % _STRING)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_MEMBER_STRING_END = re.compile(rb'"(?=%s)' % _AFTER_MEMBER)
_ITEM_STRING_END = re.compile(rb'"(?=\s*(?:,\s*"|\]%s))' % _CLOSED)
_MEMBER_END = re.compile(rb"(?=,\s*%s|\})" % _ANY_KEY)
_BARE_ITEM = re.compile(rb'[^,"\[\]{}]+(?=[,\]])')
_AFTER_NAME = re.compile(rb'"\s*,\s*"pid"\s*:')
_RECORD = re.compile(rb'\{\s*(?:"name"\s*:\s*"[^"]*"\s*,\s*)?"ph"\s*:\s*"\w"\s*,')
_JSON = msgspec.json.Decoder(msgspec.Raw)


def mend(data: bytes) -> tuple[bytes, int]:
    """The file, and how many places in it were changed. What cannot be mended stays as it is."""
    mended, places, begin = io.BytesIO(), 0, 0
    for end in itertools.chain((record.start() for record in _RECORD.finditer(data)), [len(data)]):
        piece, copied = data[begin:end], 0
        begin = end
        if not _is_sound(piece):
            for start, stop, replacement in _changes(piece):
                mended.write(piece[copied:start] + replacement)
                copied = stop
                places += 1
        mended.write(piece[copied:])
    return mended.getvalue(), places


def _is_sound(record: bytes) -> bool:
    """Skipping over JSON does not show whether its surrogates are in pairs."""
    try:
        _JSON.decode(record.rstrip().removesuffix(b","))
    except (msgspec.DecodeError, RecursionError):
        return False
    return not _SURROGATE.search(record)


def _changes(text: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = 0
    brackets: list[bytes] = []
    while at < len(text):
        if (sound := _SOUND.match(text, at)) and sound.end() > at:
            _follow(brackets, sound[0])
            at = sound.end()
            continue
        if comma := _SPARE_COMMA.match(text, at):
            closes = text[comma.end() : comma.end() + 1] in (b"}", b"]")
            yield at, comma.end(), comma[1] or (b"" if closes else b",")
            _follow(brackets, comma[1])
            at = comma.end()
            continue
        if key := _MEMBER.match(text, at):
            at = key.end()
        elif brackets[-1:] != [b"["] and (key := _RAW_MEMBER.match(text, at)):
            quote = text.rindex(b'"', at, key.end())
            yield at, quote + 1, _quoted(text[at + 1 : quote])
            at = key.end()
            if value := _SOUND_VALUE.match(text, at):
                at = value.end()
                continue
        if text.startswith(b'"', at):
            if (end := _string_end(text, at, key[0] if key else None)) is None:
                return
            yield at, end, _quoted(text[at + 1 : end - 1])
        else:
            item = None if key else _BARE_ITEM.match(text, at)
            if (end := _bare_end(text, at) if key else item and item.end()) is None:
                return
            yield at, end, b"null"
        at = end


def _follow(brackets: list[bytes], sound: bytes) -> None:
    """Keeps the open ones, since an item of a list may look like a raw key."""
    for bracket in filter(None, _BRACKET.findall(sound)):
        if bracket in b"[{":
            brackets.append(bracket)
        else:
            del brackets[-1:]


def _quoted(raw: bytes) -> bytes:
    return msgspec.json.encode(raw.decode(errors="replace"))


def _string_end(text: bytes, begin: int, key: bytes | None) -> int | None:
    """Of the quotes that could end it, the first with only pairs before it. An event's name precedes `pid`."""
    first, quotes, counted = None, 0, begin + 1
    is_name = key is not None and key.startswith(b'"name"')
    for end in itertools.islice((_MEMBER_STRING_END if key else _ITEM_STRING_END).finditer(text, counted), _LOOK_AHEAD):
        quotes += text.count(b'"', counted, end.start())
        counted = end.start()
        if quotes % 2 == 0 or (is_name and _AFTER_NAME.match(text, counted)):
            return end.end()
        first = first or end.end()
    return first


def _bare_end(text: bytes, begin: int) -> int | None:
    """The end of `inf`, `N/A`, a Python dictionary or nothing at all, unless that would swallow a key."""
    for end in itertools.islice(_MEMBER_END.finditer(text, begin), _LOOK_AHEAD):
        value = text[begin : end.start()]
        if value.count(b"{") == value.count(b"}"):
            return None if (b'":' if value.startswith(b"{") else b'"') in value else end.start()
    return None
