"""Findings against the ground truth. docs/simulation.md states these rules in words."""

from collections import Counter, deque
from dataclasses import dataclass, field

from launchtree.simulation._job import simulate
from launchtree.simulation._truth import ground_truth
from launchtree.stream._embedded import Embedded

LEAST_COST = 0.10
TARGETS = {"precision": 0.99, "recall": 0.95, "cause": 0.9}
EXPECTED = {
    "input": ("straggler", "input"),
    "host": ("straggler", "host"),
    "device": ("straggler", "device"),
    "network": ("slow_network", None),
    "hang": ("hang", "not_entered"),
    "silent": ("hang", "silent"),
    "transfer": ("hang", "in_transfer"),
    "stall": ("hang", "all_stalled"),
    "mismatch": ("mismatch", None),
}
BLAMELESS = ("network", "transfer", "stall")
"""Faults that a finding can report without naming the rank."""


@dataclass
class Score:
    counts: Counter = field(default_factory=Counter)
    """By (what, kind of fault or finding)."""
    misses: list = field(default_factory=list)
    lost_ratios: list = field(default_factory=list)
    """A lone straggler's reported lost time over its true one."""

    def add(self, other):
        self.counts += other.counts
        self.misses += other.misses
        self.lost_ratios += other.lost_ratios

    def total(self, what):
        return sum(count for (name, _), count in self.counts.items() if name == what)

    def fractions(self):
        pairs = {"precision": ("right", "claims"), "recall": ("found", "due"), "cause": ("explained", "with_cause")}
        return {name: (self.total(part), self.total(whole)) for name, (part, whole) in pairs.items()}

    def shortfalls(self):
        below = [name for name, (part, whole) in self.fractions().items() if part < TARGETS[name] * whole]
        return below + ["findings in healthy runs"] * bool(self.total("false_alarms"))


def findings_of(job):
    engine = Embedded()
    deque(engine.run_to_end(simulate(job)), maxlen=0)
    return engine.report().findings


def evaluate(job, least_cost=LEAST_COST):
    return score(ground_truth(job), findings_of(job), least_cost)


def score(truths, findings, least_cost=LEAST_COST):
    result = Score()
    counts = result.counts
    if not truths:
        counts["healthy", None] += 1
        counts["false_alarms", None] += len(findings)
    claims = {}
    for finding in findings:
        if _accuses(finding):
            for rank in finding.ranks:
                right = any(rank in _culprits(truth) for truth in truths)
                claims[finding.kind, f"rank {rank}"] = (right, finding)
        else:
            right = any(_bears_out(truth, finding) for truth in truths)
            claims[finding.kind, f"{finding.cause}, {right}"] = (right, finding)
    for (kind, _), (right, _) in claims.items():
        counts["claims", kind] += 1
        counts["right", kind] += right
    for finding in {id(finding): finding for right, finding in claims.values() if not right}.values():
        result.misses.append(f"false {finding.kind} {list(finding.ranks)[:8]} ({finding.cause}): {finding.summary}")
    for truth in truths:
        if truth.cost is None or truth.cost >= least_cost:
            _score_fault(truth, findings, result, alone=len(truths) == 1)
    return result


def _score_fault(truth, findings, result, alone):
    fault, counts = truth.fault, result.counts
    kind, cause = EXPECTED[fault.kind]
    cause = fault.field if kind == "mismatch" else cause
    found = [f for f in findings if f.kind == kind and (fault.kind in BLAMELESS or _names(f, truth))]
    counts["due", fault.kind] += 1
    if not found:
        result.misses.append(f"missed {planted(truth)}")
        return
    counts["found", fault.kind] += 1
    if cause:
        right = all(finding.cause == cause for finding in found)
        counts["with_cause", fault.kind] += 1
        counts["explained", fault.kind] += right
        if not right:
            result.misses.append(f"cause {', '.join(str(f.cause) for f in found)} for {planted(truth)}")
    if kind == "straggler" and alone and truth.lost_ns > 0:
        result.lost_ratios.append(sum(finding.lost_ns or 0 for finding in found) / truth.lost_ns)


def _accuses(finding):
    blameless = finding.kind == "slow_network" or finding.cause in ("in_transfer", "all_stalled")
    return bool(finding.ranks) and not blameless


def _undecidable(truth):
    """When two ranks disagree, neither is the odd one out."""
    return truth.fault.kind == "mismatch" and len(truth.group) == 2


def _culprits(truth):
    return truth.group if _undecidable(truth) else () if truth.fault.kind == "stall" else (truth.fault.rank,)


def _names(finding, truth):
    return truth.fault.rank in finding.ranks or (_undecidable(truth) and set(finding.ranks) <= set(truth.group))


def _bears_out(truth, finding):
    """Whether a finding that blames no rank says something true."""
    fault = truth.fault
    within = truth.group is None or set(finding.ranks) <= set(truth.group)
    if finding.kind == "hang" and fault.kind == "mismatch":
        return within and fault.seconds > 0 and finding.cause == "in_transfer"
    kind, cause = EXPECTED[fault.kind]
    return within and finding.kind == kind and (kind != "hang" or finding.cause == cause)


def planted(truth):
    fault, steps = truth.fault, truth.steps
    name = f"{fault.kind}:{fault.rank}" + {"host": f" at {fault.at}", "mismatch": f" of {fault.field}"}.get(
        fault.kind, ""
    )
    if truth.cost is None:
        return f"{name} in step {steps.start} for {fault.seconds:.0f} s, in a group of {len(truth.group)}"
    beside = f" ({truth.added_cost:.1%} beside the other)" if truth.added_cost != truth.cost else ""
    return f"{name} in steps {steps.start}-{steps.stop - 1}, costing {truth.cost:.1%}{beside}"
