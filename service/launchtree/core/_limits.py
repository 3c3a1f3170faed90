"""The bounds of the core's caches, in size and in age. Ages run on each source's own clock."""

SECOND_NS = 10**9

MAX_AGE_NS = 600 * SECOND_NS
"""How long a record waits for its parent, its task or its execution: NCCL's default timeout."""
SETTLE_NS = 2 * SECOND_NS
"""How long a doubtful pairing waits for the record that would decide it."""
MAX_GRAPH_IDLE_NS = 86_400 * SECOND_NS
MAX_CLOCK_STEP_NS = 60 * SECOND_NS
"""The most that one frame can age its source, so that one wild timestamp expires nothing."""

MAX_UNCLAIMED = 8192
"""Per thread, each of: tasks, communications, op infos."""
COMPUTE_TAIL = 64
"""Per thread, the latest compute tasks, which a communication around their launches may still claim."""
MAX_UNPAIRED = 131_072
"""Per source, each of: tasks without an execution, executions without a task, captured tasks."""
MAX_REPLAYS_AHEAD = 4096
"""Per captured task, executions that wait for the rest of their replay."""
MAX_THREADS = 4096
MAX_SOURCES = 32_768
"""Per partition."""
SOURCE_MEMORY_NS = 3600 * SECOND_NS
"""How long an ended source's sequence numbers and launch counters are kept."""

MAX_JOBS = 1000
MAX_OPS = 32
MAX_REASONS = 64
OTHER = "other"
"""The label of whatever exceeds a cap on labels."""
