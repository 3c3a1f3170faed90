"""A job's groups, from all its dumps: who is in each, and each rank's calls in it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from launchtree.importers.flight._dump import Call, Dump


@dataclass
class Group:
    name: str
    members: tuple[int, ...] | None
    """In the group's own order. Gloo's dumps do not list a sub-group's."""
    is_default: bool = False
    collectives: dict[int, list[Call]] = field(default_factory=dict)
    """By rank."""
    transfers: dict[tuple[int, int], list[Call]] = field(default_factory=dict)
    """Sends and receives, by rank and peer."""


def stated_world_size(dumps: dict[int, Dump]) -> int:
    """0 if no dump lists any group's ranks."""
    listed = {id(ranks): ranks for dump in dumps.values() for ranks in dump.members.values()}
    return max((max(ranks) + 1 for ranks in listed.values()), default=0)


def groups_of(dumps: dict[int, Dump], world_size: int) -> list[Group]:
    """Groups that were split off together can share a name, so their members tell them apart."""
    groups: dict[tuple[str, int | None], Group] = {}
    defaults = {dump.default_group for dump in dumps.values()}
    misnumbered = {name for dump in dumps.values() for name in dump.misnumbered}
    for rank, dump in dumps.items():
        by_name: dict[str, list[Call]] = defaultdict(list)
        for call in dump.calls:
            by_name[call.group].append(call)
        for name, calls in by_name.items():
            members = None if name in defaults else dump.members.get(name)
            if members is not None and rank not in members:
                dump.dropped["call_outside_own_groups"] += len(calls)
                continue
            key = name, min(members) if members else None
            if key not in groups:
                groups[key] = Group(name, tuple(range(world_size)) if name in defaults else members, name in defaults)
            _add(groups[key], rank, dump, calls, numbered=name not in misnumbered)
    names = Counter(name for name, _ in groups)
    for (name, first), group in groups.items():
        if names[name] > 1 and first is not None:
            group.name = f"{name}@{first}"
    return list(groups.values())


def _add(group: Group, rank: int, dump: Dump, calls: list[Call], *, numbered: bool) -> None:
    collectives: dict[int, Call] = {}
    for call in calls:
        if call.op not in ("send", "recv"):
            if numbered:
                collectives[call.seq] = call
            else:
                dump.dropped["call_without_number"] += 1
        elif call.peer is not None and group.members and call.peer < len(group.members):
            group.transfers.setdefault((rank, group.members[call.peer]), []).append(call)
        else:
            dump.dropped["call_without_peer"] += 1
    if collectives:
        group.collectives[rank] = [collectives[seq] for seq in sorted(collectives)]


def first_difference(group: Group) -> dict[int, Call]:
    """By rank, the first collective that is not the same on all. Its stack is the one worth sending."""
    first: dict[int, Call] = {}
    differing = [
        call.seq
        for calls in group.collectives.values()
        for call in calls
        if _differ(first.setdefault(call.seq, call), call)
    ]
    seq = min(differing, default=None)
    return {rank: call for rank, calls in group.collectives.items() for call in calls if call.seq == seq}


def _differ(one: Call, other: Call) -> bool:
    if one.op != other.op or (one.dtype != other.dtype and None not in (one.dtype, other.dtype)):
        return True
    return one.bytes != other.bytes and None not in (one.bytes, other.bytes) and not (one.uneven or other.uneven)
