"""What to do about a hang. One cause covers several cases, and their sentences tell them apart by these words.

Stored findings have the words too, so they never change.
"""

from launchtree.core.detect._detector import Case
from launchtree.core.detect._mismatch import Mismatch

NOT_STARTED = "not_started"

DISAGREE = "the ranks disagree: "
DEADLOCK = "deadlock: "
EXITED = "exited without entering it"
ERRED = "ended with an error"
MUTE = "stopped reporting, though still alive"
VANISHED = "stopped reporting: killed, frozen or cut off"
QUEUED = "queued it, but the device has not reached it"
UNREPORTED = "ranks do not report, and may be the cause"
UNSIZED = "its size is not reported"
IN_PHASE = ", in the phase "
NO_DUMP = "left no dump"
ALL_JOINED = "which every rank has reached"

BY_CAUSE: dict[str | None, str] = {
    "not_entered": "Compare the culprit's stack with its peers'. If there is none, get it with py-spy dump.",
    "silent": "Check the node, and its kernel log for an out-of-memory kill.",
    "in_transfer": "Check the group's links and devices.",
    "all_stalled": "Check shared storage.",
    NOT_STARTED: "Check that the missing rank was started, its log, and that it can reach MASTER_ADDR.",
}
_MISSING = "Look at the ranks that do not report, and start every rank under `launchtree run`."
_LONG_PHASE = (
    "Check what the phase waits for, such as storage or a compiler. If it is only long, raise --phase-seconds."
)

CASES = (
    Case(Mismatch.advice[None], DISAGREE),
    Case("Make every rank call its groups' collectives, sends and receives in the same order.", DEADLOCK),
    Case("Look for why the culprit left early: fewer batches than its peers, or an exit that only it takes.", EXITED),
    Case("Read the end of the culprit's log.", ERRED, "silent"),
    Case("Look in the culprit's stack or log for a native call that holds the GIL.", MUTE, ended=True),
    Case("The culprit is stopped, or a native call holds its GIL. Get its stack with py-spy dump --native.", MUTE),
    Case("Check the culprit's device, its kernel log for Xid errors, and the kernels before that call.", QUEUED),
    Case("Read the end of the culprit's log, and its node's kernel log. Check that no dump was left behind.", NO_DUMP),
    Case(_MISSING, UNREPORTED),
    Case(_MISSING, UNSIZED),
    Case("Check the firewall, MASTER_ADDR and the interfaces that the ranks use to reach each other.", ALL_JOINED),
    Case(_LONG_PHASE, IN_PHASE, "not_entered"),
    Case(_LONG_PHASE, IN_PHASE, "all_stalled"),
    Case("Compare the culprit's stack with its peers'. If there is none, read its log.", "", "not_entered", ended=True),
)
