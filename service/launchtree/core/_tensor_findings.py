"""Turns the changes that stage 1 saw in watched tensors into findings."""

from launchtree.core._findings import named, open_finding, resolve
from launchtree.core._job import Context, Job
from launchtree.core._limits import SECOND_NS
from launchtree.wire._changes import TensorChange
from launchtree.wire._findings import Evidence

_QUIET_NS = 600 * SECOND_NS


def add_change(job: Job, rank: int, change: TensorChange, context: Context) -> None:
    """The first change names the operator. Repeats only keep its finding open."""
    about = f"tensor_changed:{rank}:{change.cause}:{change.tensor}"
    if about not in job.findings:
        summary = f"{named(job, [rank])}: {change.text}"
        onset = (change.operator, change.call)
        open_finding(job, context, about, onset, ranks=[rank], cause=change.cause, summary=summary, evidence=Evidence())
    if about in job.findings:
        job.tensors_changed_ns[about] = job.clock_ns


def resolve_quiet(job: Job, context: Context) -> None:
    for about, changed_ns in list(job.tensors_changed_ns.items()):
        if job.clock_ns - changed_ns >= _QUIET_NS:
            del job.tensors_changed_ns[about]
            resolve(job, context, about)
