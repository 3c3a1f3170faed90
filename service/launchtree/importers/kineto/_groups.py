"""Gives process groups ids that all their ranks agree on, and knows their members."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from launchtree.importers._numbers import natural
from launchtree.importers.kineto._records import text
from launchtree.wire._collectives import member_runs
from launchtree.wire._events import Membership
from launchtree.wire._limits import MAX_RANK

_DEFAULT = "0"
"""PyTorch's name for the default group."""
UNNAMED = "unnamed"
"""Holds the collectives that name no group, where they can only be among all ranks."""
_MAX_RUNS = 4096


def _runs(members: Sequence[int]) -> tuple[tuple[int, int, int], ...]:
    if isinstance(members, range):
        return ((members.start, len(members), members.step if len(members) > 1 else 1),)
    return member_runs(members)


@dataclass
class Group:
    id: str
    size: int | None = None
    members: Sequence[int] | None = None
    role: str | None = None
    backends: str | None = None

    def global_rank(self, rank: int | None) -> int | None:
        return self.members[rank] if self.members and rank is not None and rank < len(self.members) else None


def group_size(value: object) -> int | None:
    return natural(value, MAX_RANK + 1) or None


def _whole_list(value: object) -> list[int] | None:
    """Ranks from a list or its text, unless that was shortened."""
    if isinstance(value, str):
        value = re.findall(r"[^\s,\[\]\"]+", value)
    if not isinstance(value, list):
        return None
    ranks = [rank for item in value if (rank := natural(item, MAX_RANK)) is not None]
    return ranks if ranks and len(ranks) == len(value) else None


class Groups:
    def __init__(self, distributed: dict[str, Any]) -> None:
        self.world_size = group_size(distributed.get("world_size"))
        self._groups: dict[str, Group] = {}
        self._unnamed: dict[tuple[tuple[int, int, int], ...], Group] = {}
        configs = distributed.get("pg_config")
        for config in configs if isinstance(configs, list) else ():
            if isinstance(config, dict) and (name := text(config.get("pg_name"))):
                size = group_size(config.get("pg_size"))
                members = self._members(size, config.get("ranks"))
                size = size or (len(members) if members else None)
                role, backends = _role(config.get("pg_desc")), text(config.get("backend_config"))
                self._groups[name] = Group(name, size, members, role, backends)
        self._configured = bool(self._groups)
        # The count includes groups that this rank is not in. Their members cannot assume the default, so nobody may.
        self._has_hidden = (natural(distributed.get("pg_count")) or 0) > max(len(self._groups), 1)

    def _members(
        self, size: int | None, listed: object, first: int | None = None, stride: int | None = None
    ) -> Sequence[int] | None:
        ranks = _whole_list(listed)
        if ranks and size in (None, len(ranks)):
            return ranks
        if size and first is not None and stride and first + (size - 1) * stride <= MAX_RANK:
            return range(first, first + size * stride, stride)
        return range(size) if size and size == self.world_size else None

    def stated(self, args: dict[str, Any]) -> Group | None:
        """The group that a collective's arguments name, or else the one that has their members."""
        name = text(args.get("Process Group Name"))
        if name and (known := self._groups.get(name)) and known.members:
            return known
        size = group_size(args.get("Group size"))
        first, stride = natural(args.get("Global rank start")), natural(args.get("Global rank stride"))
        members = self._members(size, args.get("Process Group Ranks"), first, stride)
        if name:
            group = self._groups.setdefault(name, Group(name, role=_role(args.get("Process Group Description"))))
            group.size = group.size or size or (len(members) if members else None)
            group.members = members if members and len(members) == group.size else None
            return group
        return self._with_members(members) if members else None

    def _with_members(self, members: Sequence[int]) -> Group:
        runs = _runs(members)
        if runs not in self._unnamed:
            group = next((g for g in self._groups.values() if g.members and _runs(g.members) == runs), None)
            if group is None:
                spelled = "ranks:" + ",".join(f"{first}+{stride}x{count}" for first, count, stride in runs)
                name = _DEFAULT if runs == ((0, self.world_size, 1),) else str(text(spelled))
                group = self._groups.setdefault(name, Group(name, len(members), members))
            self._unnamed[runs] = group
        return self._unnamed[runs]

    def only(self, backend: str, looks_like_one: bool) -> Group | None:
        """The one group that a collective of this backend can belong to, if there is just one.

        Where the file lists no groups, the caller says whether the work looks like that of a single group.
        """
        if self._has_hidden:
            return None
        if not self._configured:
            alone = looks_like_one and set(self._groups) <= {_DEFAULT}
            return self._with_members(range(self.world_size)) if alone and self.world_size else None
        groups = list(self._groups.values())
        if len(groups) > 1:
            groups = [group for group in groups if backend in (group.backends or backend)]
        return groups[0] if len(groups) == 1 else None

    def are_all_alike(self) -> bool:
        """If each of this rank's groups is all ranks or itself alone, it does not matter which one a collective is of.

        Groups that it is not in do not matter either: their members leave these collectives out, and shift no number.
        """
        groups = [group for group in self._groups.values() if "nccl" in (group.backends or "nccl")]
        return self._configured and all(group.size in (1, self.world_size) for group in groups)

    def unnamed(self, looks_like_one: bool) -> Group | None:
        """Where the file lists no groups, it has no size: the ranks may be in several that look alike."""
        if UNNAMED not in self._groups and self.world_size:
            if self.are_all_alike():
                self._groups[UNNAMED] = Group(UNNAMED, self.world_size, range(self.world_size))
            elif looks_like_one and not self._configured and set(self._groups) <= {_DEFAULT}:
                self._groups[UNNAMED] = Group(UNNAMED)
        return self._groups.get(UNNAMED)

    def alias(self, name: str, group: Group) -> Group:
        """Declares a further group with the same members."""
        return self._groups.setdefault(name, Group(name, group.size, group.members, group.role))

    def memberships(self) -> list[Membership]:
        events = []
        for group in self._groups.values():
            if group.size:
                runs = _runs(group.members) if group.members else ()
                events.append(Membership(group.id, group.size, runs if len(runs) <= _MAX_RUNS else (), group.role))
        return events


def _role(description: object) -> str | None:
    return None if description == "undefined" else text(description)
