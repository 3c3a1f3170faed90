"""A file's bytes, gzipped or not, with every failure turned into one line that names the file."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from launchtree.importers._trace import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_ALWAYS_UNPACKED_BYTES = 2**26
_MAX_RATIO = 200
"""A file that is read whole may unpack to this many times its size. Gzip itself goes up to 1,032."""


def shown(path: Path | str) -> str:
    """A path as one printable line of valid text."""
    text = os.fsencode(path).decode(errors="replace")
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def plain_name(path: Path) -> str:
    """The file's name in lower case and without `.gz`."""
    return path.name.lower().removesuffix(".gz")


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedIOBase]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    except EOFError:
        raise InputError(f"{shown(path)}: cut short: the gzip data ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{shown(path)}: damaged gzip data: {error}") from None
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{shown(path)}: no such file or folder")
    return InputError(f"{shown(path)}: cannot be read: {error.strerror or error}")


def unpack_into(target: BinaryIO, path: Path) -> None:
    with opened(path) as file:
        most = max(_ALWAYS_UNPACKED_BYTES, _MAX_RATIO * path.stat().st_size)
        while chunk := file.read(2**20):
            if target.tell() + len(chunk) > most:
                raise InputError(f"{shown(path)}: it unpacks to over {_MAX_RATIO} times its size; unpack it first")
            target.write(chunk)


def read_bytes(path: Path) -> bytes:
    unpack_into(whole := io.BytesIO(), path)
    return whole.getvalue().removeprefix(codecs.BOM_UTF8)


def read_head(path: Path) -> bytes:
    """Enough of a file's beginning to tell its format. A gzip file that is cut short still has one."""
    head = b""
    with opened(path) as file:
        try:
            while len(head) < 2**16 and (chunk := file.read1(2**16)):
                head = (head + chunk).removeprefix(codecs.BOM_UTF8).lstrip()
        except EOFError:
            if not head:
                raise
    return head
