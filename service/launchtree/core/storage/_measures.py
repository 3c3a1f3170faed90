"""What measures a source, to its stored form and back."""

from typing import Any

from launchtree.core.measure._busy import Busy
from launchtree.core.measure._step_count import StepCount
from launchtree.core.measure._step_times import StepTimes, Sums
from launchtree.core.measure._steps import Mark, ModelSteps, Steps
from launchtree.core.measure._summarising import GroupTime, Summariser
from launchtree.core.measure._tensors import OperatorCall, Tensors, Watch
from launchtree.core.storage import _source_format as stored


def save_summariser(live: Summariser) -> dict[str, Any]:
    return {
        "groups": {name: stored.GroupTime(g.step, g.busy_ns, g.busy_until_ns) for name, g in live.groups.items()},
        "peers": live.peers,
        "busy": stored.Busy(live.busy.ends, live.busy.totals, live.busy.total_ns),
        "compute": stored.Busy(live.compute.ends, live.compute.totals, live.compute.total_ns),
        "communication_ns": live.communication_ns,
        "input_ns": live.input_ns,
        "fetch_since_ns": live.fetch_since_ns,
        "disturbances": live.disturbances,
        "steps": live.steps,
        "has_step_edges": live.has_step_edges,
        "completed_steps": live.count.completed,
        "step_since_ns": live.count.since_ns,
        "last_step_end": live.count.last_end,
        "times": _save_times(live.times) if live.times else None,
        "is_live": live.is_live,
        "graph_launches": live.graph_launches,
    }


def load_summariser(saved: stored.Summariser) -> Summariser:
    return Summariser(
        groups={name: GroupTime(g.step, g.busy_ns, g.busy_until_ns) for name, g in saved.groups.items()},
        peers=saved.peers,
        busy=Busy(saved.busy.ends, saved.busy.totals, saved.busy.total_ns),
        compute=Busy(saved.compute.ends, saved.compute.totals, saved.compute.total_ns),
        communication_ns=saved.communication_ns,
        input_ns=saved.input_ns,
        fetch_since_ns=saved.fetch_since_ns,
        disturbances=saved.disturbances,
        steps=saved.steps,
        has_step_edges=saved.has_step_edges,
        count=StepCount(saved.completed_steps, saved.step_since_ns, saved.last_step_end),
        times=_load_times(saved.times) if saved.times else None,
        is_live=saved.is_live,
        graph_launches=saved.graph_launches,
    )


def _save_times(live: StepTimes) -> stored.StepTimes:
    def sums(s: Sums) -> stored.Sums:
        times_ns = s.until_ns, s.uncovered_ns, s.blocked_ns, s.compute_ns, s.collectives_ns
        return stored.Sums(*times_ns, s.calls, s.transfers, s.pauses, s.balance)

    return stored.StepTimes(
        now=sums(live.now),
        mark=sums(live.mark) if live.mark else None,
        ends=live.ends,
        begun_ns=live.begun_ns,
        step=live.step,
        offset=live.offset,
        fetches=live.fetches,
        collections=live.collections,
        blocked_until_ns=live.blocked_until_ns,
        longest_ns=live.longest_ns,
        pauses=live.pauses,
        broken=live.broken,
        peers=live.peers,
    )


def _load_times(saved: stored.StepTimes) -> StepTimes:
    def sums(s: stored.Sums) -> Sums:
        times_ns = s.until_ns, s.uncovered_ns, s.blocked_ns, s.compute_ns, s.collectives_ns
        return Sums(*times_ns, s.calls, s.transfers, s.pauses, s.balance)

    return StepTimes(
        now=sums(saved.now),
        mark=sums(saved.mark) if saved.mark else None,
        ends=saved.ends,
        begun_ns=saved.begun_ns,
        step=saved.step,
        offset=saved.offset,
        fetches=saved.fetches,
        collections=saved.collections,
        blocked_until_ns=saved.blocked_until_ns,
        longest_ns=saved.longest_ns,
        pauses=saved.pauses,
        broken=saved.broken,
        peers=saved.peers,
    )


def save_steps(steps: Steps) -> stored.Steps:
    def model(live: ModelSteps) -> stored.ModelSteps:
        return stored.ModelSteps(
            model=live.model,
            marks=[stored.Mark(mark.tag, mark.number, mark.begin_ns, mark.end_ns) for mark in live.marks],
            running=live.running,
            edges=live.edges,
            step_edges=live.step_edges,
            edge=live.edge,
            latest_ns=live.latest_ns,
            awaited=live.awaited,
            missing=live.missing,
            lap=live.recent_tags,
            laps=live.recurrences,
            expected=live.expected,
            number=live.number,
            counted=live.counted,
            iteration=live.iteration,
            end_ns=live.end_ns,
            spare_forward_ns=live.spare_forward_ns,
        )

    return stored.Steps({number: model(live) for number, live in steps.models.items()})


def load_steps(steps: stored.Steps) -> Steps:
    def model(saved: stored.ModelSteps) -> ModelSteps:
        return ModelSteps(
            model=saved.model,
            marks=[Mark(mark.tag, mark.number, mark.begin_ns, mark.end_ns) for mark in saved.marks],
            running=saved.running,
            edges=saved.edges,
            step_edges=saved.step_edges,
            edge=saved.edge,
            latest_ns=saved.latest_ns,
            awaited=saved.awaited,
            missing=saved.missing,
            recent_tags=saved.lap,
            recurrences=saved.laps,
            expected=saved.expected,
            number=saved.number,
            counted=saved.counted,
            iteration=saved.iteration,
            end_ns=saved.end_ns,
            spare_forward_ns=saved.spare_forward_ns,
        )

    return Steps({number: model(saved) for number, saved in steps.models.items()})


def save_tensors(tensors: Tensors) -> stored.Tensors:
    def watch(live: Watch) -> stored.Watch:
        call, *around = (stored.OperatorCall(c.thread, c.operator, c.number) for c in (live.call, *live.open))
        return stored.Watch(live.checksum, live.finite, live.number, call, around, live.was_non_finite)

    return stored.Tensors({number: watch(live) for number, live in tensors.watches.items()})


def load_tensors(tensors: stored.Tensors) -> Tensors:
    def watch(saved: stored.Watch) -> Watch:
        call, *around = (OperatorCall(c.thread, c.operator, c.number) for c in (saved.call, *saved.open))
        return Watch(saved.checksum, saved.finite, saved.number, call, around, saved.was_non_finite)

    return Tensors({number: watch(saved) for number, saved in tensors.watches.items()})
