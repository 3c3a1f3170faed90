"""An attempt's life and pace, to their stored form and back."""

from launchtree.core.compare._job import Life, Outcome, Pace
from launchtree.core.compare._table import Account, Series
from launchtree.core.storage import _job_format as stored
from launchtree.core.storage._ledgers import load_account, load_series, save_account, save_series


def save_pace(live: Pace) -> stored.Pace:
    return stored.Pace(live.steps, live.recent_ns, live.other_ns, live.had_phase, live.pause_ns, live.pause_until_ns)


def load_pace(saved: stored.Pace) -> Pace:
    return Pace(saved.steps, saved.recent_ns, saved.other_ns, saved.had_phase, saved.pause_ns, saved.pause_until_ns)


def save_life(live: Life) -> stored.Life:
    end = live.outcome
    return stored.Life(
        started_ns=live.started_ns,
        joining=live.joining,
        trouble_ns=live.trouble_ns,
        unheard_ns=live.unheard_ns,
        outcome=stored.Outcome(end.state, end.ended_ns, end.cause, end.culprits, end.victims) if end else None,
        phases_ns=live.phases_ns,
        restart_ns=live.restart_ns,
        next_started_ns=live.next_started_ns,
        next_holds=live.next_holds,
        account=save_account(live.account),
        stalled_ns=live.stalled_ns,
        has_run=live.has_run,
        recorded_ns=live.recorded_ns,
        series=save_series(live.series),
        has_compared=live.has_compared,
        own_ns=live.own_ns,
        gap_ns=live.gap_ns,
        outage_ns=live.outage_ns,
    )


def load_life(saved: stored.Life) -> Life:
    end = saved.outcome
    return Life(
        started_ns=saved.started_ns,
        joining=saved.joining,
        trouble_ns=saved.trouble_ns,
        unheard_ns=saved.unheard_ns,
        outcome=Outcome(end.state, end.ended_ns, end.cause, end.culprits, end.victims) if end else None,
        phases_ns=saved.phases_ns,
        restart_ns=saved.restart_ns,
        next_started_ns=saved.next_started_ns,
        next_holds=saved.next_holds,
        account=load_account(saved.account) if saved.account else Account(),
        stalled_ns=saved.stalled_ns,
        has_run=saved.has_run,
        recorded_ns=saved.recorded_ns,
        series=load_series(saved.series) if saved.series else Series(),
        has_compared=saved.has_compared,
        own_ns=saved.own_ns,
        gap_ns=saved.gap_ns,
        outage_ns=saved.outage_ns,
    )
