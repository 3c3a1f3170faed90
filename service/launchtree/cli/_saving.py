"""Files that a command was asked to write."""

from collections.abc import Iterable
from pathlib import Path

import click


def save(path: Path, chunks: Iterable[bytes]) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(chunks)
    except OSError as error:
        cause = error.strerror if path.parent.is_dir() else f"there is no folder {path.parent}"
        raise click.ClickException(f"cannot write {path}: {cause}") from None
