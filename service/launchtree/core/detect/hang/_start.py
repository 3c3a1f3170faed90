"""A job that cannot start: ranks wait for one that has not joined them."""

from itertools import islice

from launchtree.core._limits import MAX_RANKS
from launchtree.core.compare._job import Job
from launchtree.core.compare.life._outcome import not_joined
from launchtree.core.detect._evidence import named
from launchtree.core.detect.hang._advice import ALL_JOINED, NOT_STARTED
from launchtree.core.detect.hang._diagnosis import Diagnosis


def in_rendezvous(job: Job, waiting: list[int]) -> Diagnosis:
    return _diagnosis(job, not_joined(job), f"{named(job, waiting)} {_wait(waiting)} in init_process_group")


def in_first_call(job: Job, waiting: list[int]) -> Diagnosis | None:
    """NCCL connects lazily, so its ranks leave init_process_group at once, and wait in their first collective."""
    if any(entry.finished is not None for member in job.members.values() for entry in member.progress):
        return None
    missing = list(islice((rank for rank in range(job.world_size) if rank not in job.members), MAX_RANKS))
    sitting = f"{named(job, waiting)} {_wait(waiting)} in the job's first collective"
    return _diagnosis(job, missing, sitting) if missing else None


def _diagnosis(job: Job, missing: list[int], sitting: str) -> Diagnosis:
    if not missing:
        return Diagnosis(NOT_STARTED, [], None, f"{sitting}, {ALL_JOINED}: check their network")
    has, does = ("has", "does") if len(missing) == 1 else ("have", "do")
    doubt = "" if all(rank in job.members for rank in missing) else f", or {does} not report"
    why = f"{sitting}, and {named(job, missing)} {has} not reached init_process_group{doubt}"
    return Diagnosis(NOT_STARTED, missing, None, why)


def _wait(waiting: list[int]) -> str:
    return "waits" if len(waiting) == 1 else "wait"
