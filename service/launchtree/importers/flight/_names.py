"""Which number in a dump's path is its rank. A dump does not state that, and users choose its name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from launchtree.importers._files import plain_name
from launchtree.importers._trace import InputError
from launchtree.importers.flight._groups import stated_world_size
from launchtree.importers.flight._reader import read_dump, true_ranks

_RANK = re.compile(r"rank[-_ .=]?(\d{1,7})(?!\d)", re.IGNORECASE)
_RANK_FOLDER = re.compile(r"(?<![a-z])(?:rank|worker)[-_ .=]?(\d{1,7})(?!\d)", re.IGNORECASE)
_NUMBERED_FOLDER = re.compile(r"^(?!.*(?:run|job|try|attempt|step|iter|pid)[-_ .=]?\d+$).*?(\d+)$", re.IGNORECASE)
_PID_OR_EXTENSION = re.compile(r"[-_.]?(?<![a-z])pid[-_.=]?\d+|(\.[a-z]+)+$")
_LIKELY_WORLD = 1024
"""Where no dump states one, this tells ranks from most pids and dates."""


@dataclass
class _Place:
    """Where paths that are named alike have a number, with each path's."""

    numbers: list[int]
    in_name: bool
    called_rank: bool


def stem_of(path: Path) -> str:
    """The same for a dump's two forms."""
    return _PID_OR_EXTENSION.sub("", plain_name(path))


def shape_of(name: str) -> str:
    """The same for names that differ only in their numbers."""
    return re.sub(r"\d+", "0", name)


def rank_numbers(paths: list[Path]) -> dict[Path, int]:
    """Of absolute paths. Those that have no such number are left out."""
    families: dict[tuple[str, bool], list[Path]] = defaultdict(list)
    for path in paths:
        families[shape_of(stem_of(path)), bool(_RANK_FOLDER.search(path.parent.name))].append(path)
    numbers: dict[Path, int] = {}
    for family in families.values():
        if places := _places(family):
            numbers.update(zip(family, _likeliest(places, family).numbers, strict=True))
    return numbers


def _places(family: list[Path]) -> list[_Place]:
    """Those that may hold the rank, in the order of preference."""
    stems = [stem_of(path) for path in family]
    folders = list(_folder_places(family))
    if called := _name_places(stems, _RANK):
        return called + [place for place in folders if place.called_rank and _varies(place)]
    names = _name_places(stems, re.compile(r"(\d+)"))[::-1]
    if varying := [place for place in names + folders if _varies(place)]:
        return varying
    names = names if stems[0][-1:].isdigit() else []
    folder = family[0].parent.name
    if _RANK_FOLDER.fullmatch(folder) or (_RANK_FOLDER.search(folder) and not names):
        return folders[:1]
    return names


def _name_places(stems: list[str], pattern: re.Pattern[str]) -> list[_Place]:
    columns = zip(*map(pattern.findall, stems), strict=False)
    return [_Place([*map(int, column)], True, pattern is _RANK) for column in columns]


def _folder_places(family: list[Path]) -> Iterator[_Place]:
    for folders in zip(*(path.parents for path in family), strict=False):
        for pattern in (_RANK_FOLDER, _NUMBERED_FOLDER):
            numbers = [int(found[1]) for folder in folders if (found := pattern.search(folder.name))]
            if len(numbers) == len(family):
                yield _Place(numbers, False, pattern is _RANK_FOLDER)
                break


def _varies(place: _Place) -> bool:
    return len(set(place.numbers)) > 1


def _likeliest(places: list[_Place], family: list[Path]) -> _Place:
    """The one that gives the most ranks of the world. Only a choice is worth reading the dumps twice."""
    if len(places) == 1:
        return places[0]
    stated = max(map(_world_size, family))
    world_size = stated or max(_LIKELY_WORLD, len(family))

    def merit(place: _Place) -> tuple[int, ...]:
        ranks = true_ranks(sorted(set(place.numbers)), stated)
        fitting = sum(rank < world_size for rank in ranks.values())
        return (
            fitting > 1 and (place.in_name or place.called_rank),
            fitting,
            place.called_rank,
            max(place.numbers) < world_size,
            place.in_name,
            -max(place.numbers) if fitting > 1 and not stated else 0,
        )

    return max(places, key=merit)


def _world_size(path: Path) -> int:
    with suppress(InputError):
        return stated_world_size({0: read_dump(path)})
    return 0
