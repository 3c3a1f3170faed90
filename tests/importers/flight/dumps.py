"""NCCL-shaped dumps, made up from PyTorch's source, and the report on a folder of dumps."""

import json
import pickle
from collections import Counter, deque
from pathlib import Path

from launchtree.cli._recordings import engine_for_files
from launchtree.importers._paths import read_paths

RECORDED = Path(__file__).parents[2] / "data" / "flight"
SECOND_NS = 10**9


class Rank:
    """Its clock is hours from any other rank's."""

    def __init__(self, rank, groups, backend="nccl"):
        self.rank, self.groups, self.backend, self.entries = rank, groups, backend, []
        self.now_ns, self.seqs, self.p2p_seqs = 10**18 + (rank * 7 % 5) * 3600 * SECOND_NS, Counter(), Counter()

    def call(self, name="all_reduce", group="0", state="completed", *, times=1, size=256, line=10, **fields):
        for _ in range(times):
            self.seqs[group] += 1
            self.record(name, group, state, size, line, **fields)
        return self

    def transfer(self, *peers, group="0", state="completed"):
        """`->1` sends and `<-1` receives, by the rank within the group. Several are a batch."""
        self.p2p_seqs[group] += 1
        own = self.groups[group].index(self.rank)
        for peer in peers:
            name = f"{'send' if '>' in peer else 'recv'} {own}{peer}"
            self.record(name, group, "scheduled" if peers[1:] else state, 8, 20, is_p2p=True)
        if peers[1:]:
            self.record("coalesced", group, state, 0, 20, input_sizes=[], output_sizes=[], input_dtypes=[])
        return self

    def record(self, name, group, state, size, line, seen_after_s=None, **fields):
        self.now_ns += 10**6
        seen_ns = None if seen_after_s is None else self.now_ns + int(seen_after_s * SECOND_NS)
        entry = {
            "record_id": len(self.entries),
            "pg_id": list(self.groups).index(group),
            "process_group": (group, "default_pg" if group == "0" else "undefined"),
            "collective_seq_id": self.seqs[group],
            "p2p_seq_id": self.p2p_seqs[group],
            "profiling_name": f"{self.backend}:{name}",
            "time_created_ns": self.now_ns,
            "input_sizes": [[size]],
            "input_dtypes": ["Float"],
            "output_sizes": [[size]],
            "output_dtypes": ["Float"],
            "state": state,
            "time_discovered_started_ns": seen_ns,
            "time_discovered_completed_ns": self.now_ns + 1000 if state == "completed" else None,
            "retired": state == "completed",
            "timeout_ms": 600_000,
            "is_p2p": False,
            "frames": [{"name": "step", "filename": "/job/train.py", "line": line}],
        }
        self.entries.append(entry | fields)

    def document(self, keep=2000):
        config = {name: {"name": name, "desc": "", "ranks": str(ranks)} for name, ranks in self.groups.items()}
        status = {"0": {"last_enqueued_collective": self.seqs["0"], "last_completed_collective": self.seqs["0"]}}
        return {"version": "2.4", "pg_config": config, "pg_status": status, "entries": self.entries[-keep:]}


def job(size=4, backend="nccl", **groups):
    """Ranks that have finished three all-reduces."""
    groups = {"0": list(range(size))} | groups
    own = [{name: ranks for name, ranks in groups.items() if rank in ranks} for rank in range(size)]
    return [Rank(rank, own[rank], backend).call(times=3) for rank in range(size)]


def write(folder, ranks, name="nccl_trace_rank_{}", keep=lambda rank: 2000):
    folder.mkdir(parents=True, exist_ok=True)
    for rank in ranks:
        document = rank.document(keep(rank.rank))
        data = json.dumps(document).encode() if name.endswith(".json") else pickle.dumps(document, 2)
        (folder / name.format(rank.rank)).write_bytes(data)
    return folder


def report(*paths):
    engine = engine_for_files({})
    deque(engine.run_to_end(read_paths(paths)), maxlen=0)
    return engine.report()


def verdicts(analysis):
    return [(finding.kind, finding.cause, finding.ranks) for finding in analysis.findings]


def noted(analysis, words):
    return any(words in note for note in analysis.notes)
