"""A posted body, read and unpacked no further than it takes to know that it is too large."""

import cramjam
from aiohttp import web

from launchtree.wire._decoding import FrameError
from launchtree.wire._limits import MAX_FRAME_BYTES
from launchtree.wire._unpacking import Unpacker

_CODECS = {"gzip": cramjam.gzip, "deflate": cramjam.zlib, "zstd": cramjam.zstd, "br": cramjam.brotli}
_unpacker = Unpacker(MAX_FRAME_BYTES)


async def body_of(request: web.Request) -> bytes:
    body = bytearray()
    try:
        while len(body) <= MAX_FRAME_BYTES and (chunk := await request.content.read(2**18)):
            body += chunk
    except (web.RequestPayloadError, ConnectionError):
        raise FrameError("bad_frame", "the body is cut short") from None
    codec = _CODECS.get(request.headers.get("Content-Encoding", "").lower())
    if codec is None or len(body) > MAX_FRAME_BYTES:
        return bytes(body)
    if codec is cramjam.zlib and body and body[0] & 0xF != 8:  # Some clients mean `deflate` without zlib's header.
        codec = cramjam.deflate
    return _unpacker.unpack(codec.decompress_into, body)
