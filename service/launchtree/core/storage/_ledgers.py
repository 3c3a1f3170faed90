"""The step ledger, to its stored form and back."""

from array import array

import numpy as np

from launchtree.core.compare._table import ROWS, Account, Arrival, Ledger, OpenStep, Profile, Series, Step, Times
from launchtree.core.storage import _ledger_format as stored


def save_ledger(live: Ledger) -> stored.Ledger:
    profile = live.profile
    rows, columns = profile.recent_ns.shape
    return stored.Ledger(
        ranks=list(live.columns),
        spans={
            rank: (first, last)
            for rank, first, last in zip(live.columns, live.firsts, live.lasts, strict=True)
            if first is not None
        },
        open={
            number: stored.OpenStep(step.heard_ns, np.asarray(step.rows, "<f8").tobytes(), step.ranks)
            for number, step in live.open.items()
        },
        closed=live.closed,
        arrivals={number: save_arrivals(arrivals) for number, arrivals in live.arrivals.items()},
        window=[stored.LedgerStep(s.number, s.length_ns, _packed(s.table), s.microbatches) for s in live.window],
        compared=live.compared,
        unjudged=live.unjudged,
        blind=live.blind,
        lengths_ns=live.lengths_ns,
        calls=_packed(live.calls),
        stages=live.stages.tolist(),
        caused_ns=live.caused_ns,
        profile=stored.Profile(list(profile.rows), _packed(profile.recent_ns), (rows, columns), profile.total_ns),
    )


def load_ledger(saved: stored.Ledger) -> Ledger:
    profile, spans = saved.profile, [saved.spans.get(rank, (None, 0)) for rank in saved.ranks]
    return Ledger(
        columns={rank: column for column, rank in enumerate(saved.ranks)},
        firsts=[first for first, _ in spans],
        lasts=[last for _, last in spans],
        open={
            number: OpenStep(step.heard_ns, array("d", np.frombuffer(step.rows, "<f8").tolist()), step.ranks)
            for number, step in saved.open.items()
        },
        open_rows=sum(step.ranks for step in saved.open.values()),
        closed=saved.closed,
        arrivals={number: load_arrivals(arrivals) for number, arrivals in saved.arrivals.items()},
        window=[
            Step(s.number, s.length_ns, _unpacked(s.table).reshape(ROWS, -1), s.microbatches) for s in saved.window
        ],
        compared=saved.compared,
        unjudged=saved.unjudged,
        blind=saved.blind,
        lengths_ns=saved.lengths_ns,
        calls=_unpacked(saved.calls),
        stages=np.array(saved.stages, np.intp),
        caused_ns=saved.caused_ns,
        profile=Profile(
            {stack: row for row, stack in enumerate(profile.stacks)},
            _unpacked(profile.recent_ns).reshape(profile.shape),
            profile.total_ns,
        ),
    )


def save_arrivals(live: dict[int, Arrival]) -> dict[int, stored.Arrival]:
    return {rank: stored.Arrival(each.late_ns, each.size, dict(each.calls)) for rank, each in live.items()}


def load_arrivals(saved: dict[int, stored.Arrival]) -> dict[int, Arrival]:
    return {rank: Arrival(each.late_ns, each.size, each.calls) for rank, each in saved.items()}


def save_account(a: Account) -> stored.Account:
    return stored.Account(
        a.parts_ns, a.steps, a.unsplit_ns, a.paused_ns, a.paused_steps, a.hung_ns, a.hung_steps, a.first_ns
    )


def load_account(a: stored.Account) -> Account:
    return Account(a.parts_ns, a.steps, a.unsplit_ns, a.paused_ns, a.paused_steps, a.hung_ns, a.hung_steps, a.first_ns)


def save_series(live: Series) -> stored.Series:
    return stored.Series(live.stride, live.stretches, live.phases_ns, live.recent_ns)


def load_series(saved: stored.Series) -> Series:
    return Series(saved.stride, saved.stretches, saved.phases_ns, saved.recent_ns)


def _packed(times: Times) -> bytes:
    return np.asarray(times, "<f4").tobytes()


def _unpacked(data: bytes) -> Times:
    return np.frombuffer(data, "<f4").astype(np.float32)
