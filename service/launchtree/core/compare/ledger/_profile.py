"""Adds a rank's stack samples to its job's profile."""

from itertools import chain, compress

import numpy as np

from launchtree.core._limits import MAX_SAMPLED_STACKS, SECOND_NS
from launchtree.core.compare._table import Ledger
from launchtree.wire._endings import Stack
from launchtree.wire._samples import Sample, Samples

_HALF_LIFE_NS = 20 * SECOND_NS


def add_samples(ledger: Ledger, rank: int, samples: Samples) -> None:
    profile, column = ledger.profile, ledger.column_of(rank)
    rows = [_row_of(ledger, sample.stack, column) for sample in samples]
    recent_ns = profile.recent_ns
    recent_ns[:, column] *= 0.5 ** (sum(sample.time_ns for sample in samples) / _HALF_LIFE_NS)
    for row, sample in zip(rows, samples, strict=True):
        recent_ns[row, column] += sample.time_ns
        profile.total_ns[row] += sample.time_ns
    if len(profile.rows) > MAX_SAMPLED_STACKS:
        _keep_heaviest(ledger)


def add_shared_samples(
    ledger: Ledger, ranks: list[int], samples: list[tuple[tuple[int, int], ...]], stacks: list[Stack]
) -> None:
    """Those of many ranks, with places in `stacks`. They go in together unless the profile has to grow for them."""
    profile, ranks, samples = ledger.profile, list(compress(ranks, samples)), list(filter(None, samples))
    columns, counts = np.array(list(map(ledger.column_of, ranks))), list(map(len, samples))
    places, times_ns = np.array(list(chain.from_iterable(samples)), np.float64).T
    rows = np.array([profile.rows.get(stack, -1) for stack in stacks])[places.astype(np.intp)]
    if rows.min() < 0 or columns.max() >= profile.recent_ns.shape[1] or len(set(ranks)) < len(ranks):
        for rank, own in zip(ranks, samples, strict=True):
            add_samples(ledger, rank, tuple([Sample(stacks[place], time_ns) for place, time_ns in own]))
        return
    sums_ns = np.add.reduceat(times_ns, np.cumsum(counts) - counts)
    profile.recent_ns[:, columns] *= (0.5 ** (sums_ns / _HALF_LIFE_NS)).astype(np.float32)
    np.add.at(profile.recent_ns, (rows, np.repeat(columns, counts)), times_ns.astype(np.float32))
    profile.total_ns = (profile.total_ns + np.bincount(rows, times_ns, len(profile.total_ns))).tolist()


def _row_of(ledger: Ledger, stack: Stack, column: int) -> int:
    profile = ledger.profile
    row = profile.rows.setdefault(stack, len(profile.rows))
    if row == len(profile.total_ns):
        profile.total_ns.append(0.0)
    rows, columns = profile.recent_ns.shape
    if row >= rows or column >= columns:
        more = (max(0, row + 8 - rows) if row >= rows else 0, 2 * column + 2 - columns if column >= columns else 0)
        profile.recent_ns = np.pad(profile.recent_ns, [(0, count) for count in more])
    return row


def _keep_heaviest(ledger: Ledger) -> None:
    """Those on which any one rank spends most. The others' time goes to the empty stack."""
    profile = ledger.profile
    stacks, recent_ns = list(profile.rows), profile.recent_ns
    order = 1 + np.argsort(-recent_ns[1 : len(stacks)].max(axis=1), kind="stable")
    kept, dropped = [0, *order[: MAX_SAMPLED_STACKS // 2].tolist()], order[MAX_SAMPLED_STACKS // 2 :].tolist()
    recent_ns[0] += recent_ns[dropped].sum(axis=0)
    profile.total_ns[0] += sum(profile.total_ns[row] for row in dropped)
    profile.rows = {stacks[row]: at for at, row in enumerate(kept)}
    profile.recent_ns, profile.total_ns = recent_ns[kept], [profile.total_ns[row] for row in kept]
