"""Every metric that the service exports. docs/metrics.md is generated from this list."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    type: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str

    @property
    def per_unit(self) -> int:
        """The core counts time in nanoseconds; Prometheus wants seconds."""
        return 10**9 if "_seconds" in self.name and "_per_second" not in self.name else 1


CATALOGUE: list[Metric] = []


def _metric(name: str, kind: Literal["counter", "gauge", "histogram"], labels: tuple[str, ...], text: str) -> Metric:
    CATALOGUE.append(Metric(f"launchtree_{name}", kind, labels, text))
    return CATALOGUE[-1]


_JOB = ("training_job",)
_COLLECTIVE = (*_JOB, "op", "size")

FRAMES = _metric("frames_total", "counter", _JOB, "Frames consumed, without duplicates.")
EVENTS = _metric("events_total", "counter", (*_JOB, "kind"), "Events consumed.")
TREES = _metric("trees_total", "counter", _JOB, "Trees that came out; a captured tree counts once per replay.")
DROPPED = _metric("dropped_total", "counter", (*_JOB, "reason"), "What was dropped, here or by a producer.")
LOST_FRAMES = _metric("lost_frames_total", "counter", _JOB, "Frames missing from their sources' sequence numbers.")
CACHE_ENTRIES = _metric("cache_entries", "gauge", ("cache",), "Entries in this replica's caches.")
STAGE1_INFO = _metric(
    "stage1_info", "gauge", ("implementation",), "1, for the stage 1 that runs: `native` or `python`."
)
CONSUMER_LAG = _metric(
    "consumer_lag_records", "gauge", ("topic", "partition"), "Records not yet consumed from an owned partition."
)
CONSUMER_DELAY = _metric(
    "consumer_lag_seconds", "gauge", ("topic", "partition"), "How far an owned partition's reading is behind its log."
)
BACKLOG = _metric("backlog_bytes", "gauge", (), "Summaries that wait for an events partition that is behind.")
REREADS = _metric("rereads_total", "counter", (), "Times that summaries were read again, for want of room to wait.")
EXPIRED = _metric(
    "expired_records_total", "counter", ("topic",), "Records that Kafka removed before they had been consumed."
)
JOBS_EVICTED = _metric("evicted_jobs_total", "counter", (), "Ended jobs whose series went early, for a new job.")
JOBS_WITHOUT_DETAIL = _metric(
    "jobs_without_detail", "gauge", (), "Jobs whose detailed series are left out, to stay within `--max-series`."
)
HTTP_CLOSED = _metric(
    "http_connections_closed_total", "counter", ("reason",), "Connections that were cut: `timeout` or `limit`."
)
CHECKPOINTS = _metric(
    "checkpoints_total", "counter", ("topic",), "Checkpoints committed, by the topic whose state they hold."
)

COLLECTIVES = _metric("collectives_total", "counter", _COLLECTIVE, "Collectives, counted once on each rank.")
COLLECTIVE_BYTES = _metric("collective_bytes_total", "counter", _COLLECTIVE, "Their sizes, summed over ranks.")
LAUNCH_TIME = _metric("collective_launch_seconds", "histogram", _COLLECTIVE, "Host time in a collective's launch.")
QUEUE_DELAY = _metric(
    "collective_queue_delay_seconds", "histogram", _COLLECTIVE, "From queueing the first task to the device's start."
)
DEVICE_TIME = _metric(
    "collective_device_seconds", "histogram", _COLLECTIVE, "A collective's device span, waiting for peers included."
)
TREE_TASKS = _metric("collective_tasks", "histogram", _COLLECTIVE, "Device tasks per tree.")

MATCHES = _metric(
    "matched_collectives_total",
    "counter",
    (*_JOB, "ranks"),
    "Collectives matched across `all` their ranks, or only `some`.",
)
UNCOMPARED = _metric(
    "uncompared_calls_total", "counter", (*_JOB, "reason"), "Calls that could not be compared across ranks."
)
TRANSFER_TIME = _metric(
    "collective_transfer_seconds",
    "histogram",
    _COLLECTIVE,
    "The shortest device span among all ranks: the time without waiting.",
)
ALGORITHM_BANDWIDTH = _metric(
    "collective_algorithm_bandwidth_bytes_per_second", "histogram", _COLLECTIVE, "Size over transfer time."
)
BUS_BANDWIDTH = _metric(
    "collective_bus_bandwidth_bytes_per_second",
    "histogram",
    _COLLECTIVE,
    "Algorithm bandwidth times the factor of nccl-tests.",
)

_RANK = (*_JOB, "rank")
RANK_WAIT = _metric(
    "rank_wait_seconds_total", "counter", _RANK, "Time that a rank sat in collectives before the last rank came."
)
RANK_CAUSED_WAIT = _metric(
    "rank_caused_wait_seconds_total", "counter", _RANK, "Time that a rank's own lateness cost its peers."
)
RANK_INFO = _metric("rank_info", "gauge", (*_RANK, "node", "device"), "1, for joins with DCGM or npu-exporter.")
RANKS_REPORTING = _metric(
    "ranks_reporting", "gauge", _JOB, "Ranks of the latest attempt that are not ended, silent or uncovered."
)
RANKS_UNCOVERED = _metric("ranks_uncovered", "gauge", _JOB, "Ranks whose producer runs but could not hook the job.")
RANKS_EXPECTED = _metric("ranks_expected", "gauge", _JOB, "The latest attempt's world size.")
OLDEST_UNFINISHED = _metric(
    "oldest_unfinished_collective_seconds",
    "gauge",
    _JOB,
    "The longest that a reporting rank has been in one call, by its own clock.",
)
JOB_STATE = _metric(
    "job_state", "gauge", (*_JOB, "state"), "1 for the state of the latest attempt, and 0 for the others."
)
JOB_RESTARTS = _metric("job_restarts_total", "counter", _JOB, "Attempts that followed one that did not finish.")
JOB_TIME = _metric(
    "job_time_seconds",
    "gauge",
    (*_JOB, "part"),
    "The latest attempt's wall time by part of the ledger, and the `restart` before it.",
)
JOB_GOODPUT = _metric(
    "job_goodput_ratio", "gauge", _JOB, "The share of the latest attempt's wall time that is work and transfer."
)
JOB_STEP = _metric(
    "job_step_seconds", "gauge", (*_JOB, "part"), "The mean of a running attempt's last 16 ordinary steps, by part."
)
RANKS_IN_PHASE = _metric(
    "ranks_in_phase", "gauge", (*_JOB, "phase"), "Ranks that are in a phase, such as `checkpoint`."
)
FINDINGS = _metric("findings_total", "counter", (*_JOB, "kind"), "Findings that opened.")
FINDINGS_OPEN = _metric("findings_open", "gauge", (*_JOB, "kind", "severity"), "Open findings.")
FINDING_INFO = _metric(
    "finding_info",
    "gauge",
    (*_JOB, "kind", "severity", "id", "ranks", "nodes", "cause"),
    "1 for each open finding, naming its culprits.",
)

NODE_FINDINGS = _metric(
    "node_findings", "gauge", ("node", "kind"), "Findings in the history that count against one of the 100 worst nodes."
)
NODE_JOBS_HIT = _metric("node_jobs_hit", "gauge", ("node",), "The jobs that they are of. All replicas say the same.")
NODE_LOST = _metric("node_lost_accelerator_seconds", "gauge", ("node",), "What they cost, times their jobs' ranks.")
HISTORY_RECORDS = _metric("history_records", "gauge", (), "Records of the history that this replica holds.")
HISTORY_DROPPED = _metric(
    "history_dropped_total", "counter", ("reason",), "Records of the history: `evicted`, `unreadable` or `too_large`."
)

STEP_TIME = _metric(
    "step_seconds",
    "histogram",
    (*_JOB, "model", "part"),
    "Each rank's iterations, and their parts: see the page on steps.",
)
_OPERATOR = (*_JOB, "operator")
OPERATOR_CALLS = _metric("operator_calls_total", "counter", (*_OPERATOR, "phase"), "Spans of an operator's phase.")
OPERATOR_TIME = _metric(
    "operator_seconds_total", "counter", (*_OPERATOR, "phase"), "Host time in them, nested spans included."
)
OPERATOR_DEVICE_TIME = _metric(
    "operator_device_seconds_total",
    "counter",
    (*_OPERATOR, "phase"),
    "Device time of the compute under an `execute` or `launch` span.",
)
OPERATOR_CACHE_LOOKUPS = _metric(
    "operator_cache_lookups_total", "counter", _OPERATOR, "Spans that say whether the executor cache hit."
)
OPERATOR_CACHE_HITS = _metric("operator_cache_hits_total", "counter", _OPERATOR, "Those that say that it did.")
TENSOR_CHANGES = _metric("tensor_changes_total", "counter", (*_JOB, "cause"), "Unexpected changes of watched tensors.")
