"""The bounds of the core's caches, in size and in age. Ages run on each source's own clock."""

SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
DAY_NS = 24 * HOUR_NS

MAX_AGE_NS = 600 * SECOND_NS
"""How long a record waits for its parent, its task or its execution: NCCL's default timeout."""
SETTLE_NS = 2 * SECOND_NS
"""How long a doubtful pairing waits for the record that would decide it."""
MAX_GRAPH_IDLE_NS = 86_400 * SECOND_NS
MAX_CLOCK_STEP_NS = 60 * SECOND_NS
"""The most that one frame can age its source, so that one wild timestamp expires nothing."""

RECONNECT_NS = 15 * SECOND_NS
"""How long producers need to be back after an outage: a time-out, and the longest pause between two tries."""

MAX_UNCLAIMED = 8192
"""Per thread, each of: tasks, communications, op infos."""
COMPUTE_TAIL = 64
COMPUTE_TAIL_NS = 10**6
"""A communication around compute launches may claim a thread's latest tasks, and up to 1,024 that are this recent."""
MAX_UNPAIRED = 131_072
"""Per source, each of: tasks without an execution, executions without a task, captured tasks."""
MAX_REPLAYS_AHEAD = 4096
"""Per captured task, executions that wait for the rest of their replay."""
MAX_THREADS = 4096
MAX_SOURCES = 32_768
MAX_SOURCES_OF_JOB = 16_384
"""Per partition. Past either, a new source is refused, so that a flood evicts nobody."""
SOURCE_MEMORY_NS = 3600 * SECOND_NS
"""How long an ended source's sequence numbers and launch counters are kept."""
MAX_GROUPS = 1024
"""Per source, each of: groups, peers."""

MAX_ATTEMPTS = 4096
"""Per partition of stage 2, running and lately ended."""
MAX_ATTEMPTS_OF_JOB = 64
MAX_RANKS = 131_072
MAX_GROUPS_OF_JOB = 65_536
"""Per job, as are the next two."""
MAX_OPEN_CALLS = 500_000
"""Those that wait for other ranks'. Past it, the oldest collectives are judged on what is there."""
MAX_OPEN_STEPS = 16_384
MAX_OPEN_STEP_ROWS = 500_000
"""Steps that wait for other ranks', and ranks' parts in them. Past either, the oldest are judged on what is there."""
MAX_FINDINGS = 64
"""Open ones of one kind."""
MAX_SIGNATURES = 256
"""Per group, pairs of operation and size."""
MAX_STACKS = 1024
"""Per job, those that ranks share one copy of."""
MAX_SAMPLED_STACKS = 96
"""Per job, those whose time is kept by rank."""

HISTORY_NS = 30 * DAY_NS

MAX_JOBS = 1000
MAX_OPS = 32
MAX_MODELS = 8
MAX_OPERATORS = 200
MAX_TRACKED_OPERATORS = 4 * MAX_OPERATORS
"""Per job and phase: those that have series, and those whose sums are kept, to tell which are the costliest."""
MAX_DETAIL = 1_000_000
"""In a report: a job's steps, and a rank's operators of one phase."""
MAX_REASONS = 64
MAX_PHASES = 16
OTHER = "other"
"""The label of whatever exceeds a cap on labels."""
