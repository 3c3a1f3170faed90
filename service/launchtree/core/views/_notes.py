"""What limits the analysis of an attempt."""

from collections.abc import Iterable

from launchtree.core._words import rank_list
from launchtree.core.compare._job import Job
from launchtree.core.detect._detector import Detector


def notes_on(job: Job, detectors: Iterable[Detector]) -> list[str]:
    partial = [group for group in job.groups.values() if len(group.reached) < (group.size or 0) and group.reached]
    notes = [
        f"{job.name}: only part of group {group.name} reported, {len(group.reached)} of {group.size} ranks "
        f"({rank_list(group.reached)}); a rank that did not report may be the one that the others wait for"
        for group in partial[:4]
    ]
    if partial[4:]:
        notes.append(f"{job.name}: only part of {len(partial) - 4} more groups reported")
    if not partial and len(job.members) < job.world_size:
        notes.append(f"{job.name}: only part of the job reported, {len(job.members)} of {job.world_size} ranks")
    notes += [
        f"{job.name}: the ranks of group {group.name} made different numbers of calls, and only their order tells them "
        "apart; if a profiler lost an early one, a late rank can have been missed"
        for group in job.groups.values()
        if not job.live and len(set(group.reached.values())) > 1 and all(size is None for _, size in group.counts)
    ][:4]
    if uncovered := [rank for rank, member in job.members.items() if member.uncovered]:
        notes.append(
            f"{job.name}: ranks {rank_list(uncovered)} could not be hooked, so nothing is known of their health"
        )
    notes += [f"{job.name}: {note}" for detector in detectors for note in detector.notes()]
    if job.lost_frames:
        notes.append(f"{job.name}: {job.lost_frames:,} frames were lost, and the steps that they touch were not judged")
    return notes
