"""zstd with contexts that are kept. For a frame of a few kB, making one costs more than the work does."""

import threading

import zstandard

_QUICK = zstandard.ZstdCompressionParameters.from_level(1, window_log=16, hash_log=12, write_content_size=True)
"""On trees, level 1 is both quicker and smaller than the usual 3. Tables that fit a core's cache gain another fifth."""


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.packer = zstandard.ZstdCompressor(compression_params=_QUICK)
        self.unpacker = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def pack(data: bytes) -> bytes:
    return _contexts.packer.compress(data)


def unpack_plain(packed: bytes, most_bytes: int) -> bytes | None:
    """None unless it is one whole zstd frame that states a size within the limit.

    After one that states none, zstandard would pass over a second frame without a word.
    """
    try:
        if not 0 < zstandard.frame_content_size(packed) <= most_bytes:
            return None
        return _contexts.unpacker.decompress(packed, allow_extra_data=False)
    except zstandard.ZstdError:
        return None
