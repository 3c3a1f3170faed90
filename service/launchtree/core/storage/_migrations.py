"""Brings a stored job or source up to date. An earlier release drops the fields that it does not know."""

from collections import Counter

import msgspec

from launchtree.core.compare._job import Job, Outcome
from launchtree.core.compare.life._outcome import FAILED, FINISHED
from launchtree.core.compare.life._reports import ended_badly
from launchtree.core.detect._findings import finding_id
from launchtree.core.detect._mismatch import subject_of
from launchtree.core.storage import _job_format as stored
from launchtree.core.storage import _source_format as stored_source
from launchtree.wire._endings import LOST
from launchtree.wire._events import Execution, Task

_decode_shelf = msgspec.msgpack.Decoder(list[tuple[int, int, int, int, bool, int, int, int]]).decode


def migrate_source(saved: stored_source.Source) -> None:
    """The tasks on shelves become tasks like any other."""
    for thread in saved.threads.values():
        if thread.shelves:
            first = len(saved.tasks)
            saved.tasks += [queued for shelf in thread.shelves for queued in _tasks_on(shelf)]
            positions = [*range(first, len(saved.tasks)), *thread.tasks]
            thread.tasks, thread.shelves = sorted(positions, key=lambda at: saved.tasks[at].task.time_ns), []


def _tasks_on(shelf: stored_source.Shelf) -> list[stored_source.Queued]:
    tasks = []
    for at, row in enumerate(_decode_shelf(shelf.numbers)):
        device, stream, number, batch, master, queued_ns, waited_ns, took_ns = row
        name, kernel, operator = shelf.texts[3 * at : 3 * at + 3]
        task = Task(shelf.thread, shelf.since_ns + queued_ns, device, stream, number, name, True, batch, master)
        ran = Execution(device, stream, number, task.time_ns + waited_ns, task.time_ns + waited_ns + took_ns, batch)
        tasks.append(stored_source.Queued(task, shelf.stamp_ns, ran, True, True, kernel or "", operator, None, None))
    return tasks


def migrate(saved: stored.Job, job: Job) -> None:
    """`job` is what has been loaded of it."""
    if saved.detectors is None:
        saved.detectors = {}
        if hang := saved.findings.get("hang:"):
            saved.hang_why = hang.summary.partition(": ")[2]  # c8da8e3 stored it nowhere else
        saved.findings = {_key_now(key, saved, job): finding for key, finding in saved.findings.items()}
    if saved.life is None:
        job.life.started_ns = job.created_ns or job.clock_ns
        job.phases = dict(Counter(member.phase for member in job.members.values() if member.phase is not None))
        if any(map(ended_badly, job.members.values())):
            job.life.trouble_ns = job.clock_ns
        if job.ended:
            state = FINISHED if job.life.trouble_ns is None else FAILED
            job.life.outcome = Outcome(LOST if job.running and state == FINISHED else state, job.heard_ns)


def _key_now(key: str, saved: stored.Job, job: Job) -> str:
    """In c8da8e3 a mismatch of captured calls has its group's own key. Only its id tells that it is no eager one."""
    finding, group = saved.findings[key], key.removeprefix("mismatch:")
    if finding.kind != "mismatch" or (group, True) not in saved.lanes:
        return key
    eager = finding.id == finding_id(job, "mismatch", group, (0, finding.evidence.seq), finding.ranks)
    return key if eager else f"mismatch:{subject_of((group, True))}"
