"""Unpacks others' bytes into a buffer of fixed size, so that what is too large is known before it is held."""

from collections.abc import Callable
from mmap import mmap
from typing import Any

from cramjam import DecompressionError

from launchtree.wire._decoding import FrameError

Codec = Callable[[Any, Any], int]
"""One of cramjam's `decompress_into`."""


class Unpacker:
    """For one thread."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._buffer = mmap(-1, most_bytes)  # Only the pages that get used take memory.

    def unpack(self, codec: Codec, packed: Any) -> bytes:
        try:
            return self._buffer[: codec(packed, self._buffer)]
        except DecompressionError as error:
            if "write whole buffer" in str(error):
                raise self.too_large() from None
            raise FrameError("bad_frame", f"it is cut short or wrongly compressed ({error})") from None

    def too_large(self) -> FrameError:
        return FrameError("frame_too_large", f"it unpacks to over {self._most_bytes} bytes")
