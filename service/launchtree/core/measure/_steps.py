"""Cuts one source's step tags into iterations, model by model. docs/steps.md states the rules.

Tags are edges, which begin and end an iteration, or marks inside one. Both wait in time order. An iteration is cut
once it has ended with as many marks as the one before, or else a few ends later. A cut takes marks by their
iteration number where the numbers bear each other out, and by time where not. No cut leaves a debt for the next to
pay, so a lost tag does not travel.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct

from launchtree.core._counts import Counts
from launchtree.core._limits import MAX_CLOCK_STEP_NS
from launchtree.wire._events import StepTag
from launchtree.wire._limits import MAX_INTEGER
from launchtree.wire._tags import (
    ALL_REDUCE,
    BACKWARD_END,
    FORWARD_BEGIN,
    GET_NEXT,
    ITERATION_END,
    MODEL_BEGIN,
    MODEL_END,
    STEP_BEGIN,
    STEP_END,
)

MAX_MODELS = 64
MAX_MARKS = 8192
"""Per model, each of: marks that wait for a cut, spans that wait for their end."""
_MAX_EDGES = 16
_MAX_LAG = 3
"""Iterations by which the device may trail the host, where numbers tell whose its tags are."""
_MAX_LEAD = 8
"""Numbers further apart than this in neighbouring iterations are not a count."""
_PATIENCE = 32
"""Iterations under one number before a stream without edges is taken to have no count."""
_USER_MARK = 11
_BEGINS = (MODEL_BEGIN, STEP_BEGIN)
_CLOSING = (MODEL_END, STEP_END)
_EDGES = frozenset((*_BEGINS, *_CLOSING, ITERATION_END))
_NUMBER = attrgetter("number")
_BY_BEGIN = attrgetter("begin_ns")
_BY_TIME = attrgetter("time_ns", "iteration")


class Interval(Struct, frozen=True, gc=False):
    begin_ns: int
    end_ns: int


class Step(Struct, gc=False):
    model: int
    iteration: int
    begin_ns: int | None = None
    end_ns: int | None = None
    iteration_ns: int | None = None
    forward_backward_ns: int | None = None
    refresh_ns: int | None = None
    data_bound_ns: int | None = None
    all_reduces: list[Interval] = []
    get_nexts: list[Interval] = []


class Mark(Struct, array_like=True, gc=False):
    """A forward begin, a backward end, or a whole span under its first tag."""

    tag: int
    number: int
    begin_ns: int
    end_ns: int


class ModelSteps(Struct, gc=False):
    model: int
    marks: list[Mark] = []
    running: dict[int, StepTag] = {}
    edges: list[StepTag] = []
    step_edges: bool | None = None
    """Whether the edges are 60000 and 60001 or 0, 1 and 4; None until there is one."""
    edge: StepTag | None = None
    """The last that was acted on."""
    latest_ns: int = 0
    awaited: StepTag | None = None
    missing: int = 0
    """The end whose iteration is not whole yet, and how many marks it lacks."""
    recent_tags: set[int] = set()
    recurrences: int = 0
    """Without edges: the tags since one last came again, and how often one has since the last cut."""
    # What the last cut left.
    expected: int | None = None
    number: int | None = None
    counted: bool = False
    iteration: int = 0
    end_ns: int | None = None
    spare_forward_ns: int | None = None

    def add_mark(self, mark: Mark, counts: Counts) -> Sequence[Step]:
        marks = self.marks
        if mark.number == self.number and self.end_ns is not None and mark.begin_ns < self.end_ns:
            self._late(1, counts)
            return ()
        if len(marks) >= MAX_MARKS:
            counts.drop("step_tag_overflow", MAX_MARKS // 2)
            del marks[: MAX_MARKS // 2]
        if marks and mark.begin_ns < marks[-1].begin_ns:
            insort(marks, mark, key=_BY_BEGIN)
        else:
            marks.append(mark)
        if (end := self.awaited) is not None:
            if mark.begin_ns <= end.time_ns or (self.counted and mark.number == end.iteration):
                self.missing -= 1
                if self.missing <= 0:
                    return self._cut_at_edges(counts)
        elif self.step_edges is None:
            if mark.tag in self.recent_tags:
                self.recent_tags, self.recurrences = {mark.tag}, self.recurrences + 1
                return self._cut_without_edges(counts)
            if len(self.recent_tags) < MAX_MARKS:
                self.recent_tags.add(mark.tag)
        return ()

    def add_edge(self, edge: StepTag, counts: Counts) -> Sequence[Step]:
        if self.step_edges is None:
            self.step_edges, self.recent_tags = edge.tag >= STEP_BEGIN, set()
        if self.step_edges != (edge.tag >= STEP_BEGIN) or edge == self.edge or edge in self.edges:
            counts.drop("step_tag_redundant")
            return ()
        if not self.edges and edge.tag in _BEGINS:
            self.edges, self.awaited = [edge], None
            return ()
        if self._ends_plainly(edge):
            (begin,), marks = self.edges, self.marks
            self.edges, self.marks, self.edge, self.awaited, self.missing = [], [], edge, None, 0
            self.number, self.expected = edge.iteration, len(marks)
            return (self._step(edge.iteration, begin.time_ns, edge.time_ns, marks, counts),)
        insort(self.edges, edge, key=_BY_TIME)
        return self._cut_at_edges(counts)

    def _ends_plainly(self, end: StepTag) -> bool:
        """A numbered step is whole, with nothing of another around. Nearly all are, and the general cut is slow."""
        if not (self.counted and len(self.edges) == 1 and self.edge and end.tag in _CLOSING and not self.running):
            return False
        begin, number = self.edges[0], end.iteration
        return (
            begin.tag in _BEGINS
            and self.edge.tag in _CLOSING
            and begin.time_ns <= end.time_ns
            and 0 < begin.iteration == number != self.number
            and self.expected is not None
            and self.expected <= len(self.marks) == list(map(_NUMBER, self.marks)).count(number)
        )

    def close(self, counts: Counts) -> list[Step]:
        cut = self._cut_without_edges if self.step_edges is None else self._cut_at_edges
        steps = cut(counts, closing=True)
        counts.drop("step_tag_unpaired", len(self.running))
        if self.marks or (self.edge is not None and self.edge.tag in _BEGINS):
            counts.drop("step_unfinished")
        return steps

    def _cut_at_edges(self, counts: Counts, *, closing: bool = False) -> list[Step]:
        steps: list[Step] = []
        self.awaited = None
        while self.edges:
            ends = self._ends()
            lag = _MAX_LAG if ends and ends[0].iteration != ends[-1].iteration else 0
            overdue = closing or len(ends) > lag + 1 or len(self.edges) > _MAX_EDGES
            if not overdue and not (ends and self._whole(ends[0])):
                break
            while True:
                before, self.edge = self.edge, (edge := self.edges.pop(0))
                begin = before if before is not None and before.tag not in _CLOSING else None
                if ends and edge is ends[0]:
                    steps += self._cut(begin, edge, ends[1] if len(ends) > 1 else None, counts)
                    break
                if begin is not None:
                    steps += self._abandon(begin, edge, counts)
                if not ends:
                    break
        return steps

    def _ends(self) -> list[StepTag]:
        """The edges that end an iteration."""
        ends, before = [], self.edge
        for edge in self.edges:
            if edge.tag not in _BEGINS and not (edge.tag == MODEL_END and before and before.tag == ITERATION_END):
                ends.append(edge)  # The model end after a loop ends only the loop.
            before = edge
        return ends

    def _whole(self, end: StepTag) -> bool:
        if self.expected is None:
            self.missing, self.awaited = MAX_MARKS, end
            return False
        if self.counted and end.iteration != self.number:
            have = sum(mark.number == end.iteration for mark in self.marks)
            running = sum(tag.iteration == end.iteration for tag in self.running.values())
        else:
            have = sum(_before(mark, end.time_ns) for mark in self.marks)
            running = sum(tag.time_ns < end.time_ns for tag in self.running.values())
        self.missing = max(self.expected - have, running)
        self.awaited = end if self.missing else None
        return not self.missing

    def _cut(self, begin: StepTag | None, end: StepTag, following: StepTag | None, counts: Counts) -> list[Step]:
        number, loop = end.iteration, end.tag == ITERATION_END
        begin_ns = None if begin is None else begin.time_ns
        counted = self._is_counted(begin, end, following)
        steps = []
        if counted:
            earlier, own = self._take_until(number)
            self.expected = min(len(own), MAX_MARKS)
            if earlier:
                orphans = [mark for mark in earlier if self.number is None or mark.number > self.number]
                self._late(len(earlier) - len(orphans), counts)
                if loop and orphans:
                    steps.append(self._step(orphans[0].number, begin_ns, None, orphans, counts))
                    begin_ns = None
                else:
                    counts.drop("step_tag_outside_step", len(orphans))
        else:
            own = self._take([_before(mark, end.time_ns) for mark in self.marks])
            self.expected = len(own)
            while loop and _forward_backwards(own) > 1:
                first, own = _split(own)
                steps.append(self._step(None, begin_ns, None, first, counts))
                begin_ns = None
        if loop and not (counted and self.counted):
            own, ahead = _split_overlap(own)
            self.marks = sorted(ahead + self.marks, key=_BY_BEGIN)
        if self.running:
            self._give_up_spans(number if counted else None, end.time_ns, counts)
        steps.append(self._step(number if counted else None, begin_ns, end.time_ns, own, counts))
        self.number, self.counted = number, counted
        return steps

    def _is_counted(self, begin: StepTag | None, end: StepTag, following: StepTag | None) -> bool:
        """Whether the end's number is new, shared by its iteration, and passed by the next. A lone 0 says nothing."""
        number, marks = end.iteration, self.marks
        at = bisect_left(marks, end.time_ns, key=_BY_BEGIN)
        witnesses = set(map(_NUMBER, marks[:at]))
        if at < len(marks) and marks[at].begin_ns == end.time_ns:
            witnesses.update(mark.number for mark in marks[at:] if _before(mark, end.time_ns))
        if begin is not None and begin.tag in _BEGINS:
            witnesses.add(begin.iteration)
        following = following or next((edge for edge in self.edges if edge.tag in _BEGINS), None)
        return (
            number != self.number
            and (number > 0 if following is None else following.iteration > number)
            and (not witnesses or (number in witnesses and max(witnesses) - number <= _MAX_LEAD))
        )

    def _abandon(self, begin: StepTag, edge: StepTag, counts: Counts) -> list[Step]:
        """What began did not end: its end was lost, or it is the nothing that follows a loop's last iteration."""
        counted = edge.tag in _BEGINS and 0 < edge.iteration - begin.iteration <= _MAX_LEAD
        own = self._take([m.number < edge.iteration if counted else _before(m, edge.time_ns) for m in self.marks])
        if begin.tag in _BEGINS:
            self.number = begin.iteration
            return [self._step(begin.iteration if counted else None, begin.time_ns, None, own, counts)]
        if any(mark.tag == BACKWARD_END for mark in own):
            return [self._step(None, begin.time_ns, None, own, counts)]
        counts.drop("step_tag_outside_step", len(own))
        return []

    def _cut_without_edges(self, counts: Counts, *, closing: bool = False) -> list[Step]:
        """An iteration ends with its last tag, where the next one begins."""
        steps = []
        while self.marks:
            numbers = {mark.number for mark in self.marks}
            number = min(numbers)
            # A number that changes with every tag counts something else.
            plausible = len(numbers) <= self.recurrences + 2 and number != self.number
            if counted := plausible and (len(numbers) > 1 or self.counted):
                chosen = [mark.number == number for mark in self.marks]
                whole = self.expected is not None and sum(chosen) >= self.expected
                if not closing and len(numbers) < (2 if whole else 3):
                    break
                own = self._take(chosen)
            elif closing or self.recurrences >= (_PATIENCE if self.number is None else 2):
                own, self.marks = _split(self.marks)
            else:
                break
            end_ns = max(mark.end_ns for mark in own)
            begin_ns = self.end_ns
            if begin_ns is None and any(mark.tag < ALL_REDUCE for mark in own):
                begin_ns = own[0].begin_ns
            step = self._step(number if counted else None, begin_ns, end_ns, own, counts)
            step.refresh_ns = step.refresh_ns or None
            steps.append(step)
            self.number, self.counted, self.expected = number, counted, len(own)
            self.recurrences = max(self.recurrences - 1, 0)
        return steps

    def _take(self, chosen: list[bool]) -> list[Mark]:
        marks = self.marks
        self.marks = [mark for mark, taken in zip(marks, chosen, strict=True) if not taken]
        return [mark for mark, taken in zip(marks, chosen, strict=True) if taken]

    def _take_until(self, number: int) -> tuple[list[Mark], list[Mark]]:
        """Those with a lower number, and those with this one."""
        earlier: list[Mark] = []
        own: list[Mark] = []
        later: list[Mark] = []
        for mark in self.marks:
            (later if mark.number > number else own if mark.number == number else earlier).append(mark)
        self.marks = later
        return earlier, own

    def _late(self, count: int, counts: Counts) -> None:
        """The next iteration waits for as many more."""
        counts.drop("step_tag_late", count)
        self.expected = min((self.expected or 0) + count, MAX_MARKS)

    def _give_up_spans(self, number: int | None, end_ns: int, counts: Counts) -> None:
        for key, tag in list(self.running.items()):
            if tag.time_ns < end_ns if number is None else tag.iteration <= number:
                del self.running[key]
                counts.drop("step_tag_unpaired")

    def _step(
        self, number: int | None, begin_ns: int | None, end_ns: int | None, marks: list[Mark], counts: Counts
    ) -> Step:
        self.iteration = min(self.iteration + 1, MAX_INTEGER) if number is None else number
        step = Step(self.model, self.iteration, begin_ns, end_ns, _between(begin_ns, end_ns))
        forwards, backward_ns = [], None
        for mark in marks:
            if mark.tag == FORWARD_BEGIN:
                forwards.append(mark.begin_ns)
            elif mark.tag == BACKWARD_END:
                backward_ns = mark.begin_ns
            elif mark.tag >= GET_NEXT:
                step.get_nexts.append(Interval(mark.begin_ns, mark.end_ns))
            elif number is None and begin_ns is not None and (self.end_ns or 0) <= mark.begin_ns < begin_ns:
                counts.drop("step_tag_outside_step")
            else:
                step.all_reduces.append(Interval(mark.begin_ns, mark.end_ns))
        # With its backward end lost, a pipelined iteration has taken the forward begin of the next.
        forward_ns = forwards[0] if forwards else self.spare_forward_ns
        self.spare_forward_ns = forwards[-1] if number is None and backward_ns is None and forwards[1:] else None
        step.forward_backward_ns = _between(forward_ns, backward_ns)
        step.refresh_ns = _between(backward_ns, end_ns)
        if forward_ns is not None and self.end_ns is not None:
            step.data_bound_ns = max(forward_ns - self.end_ns, 0)
        self.end_ns = end_ns
        return step


def _between(begin_ns: int | None, end_ns: int | None) -> int | None:
    return None if begin_ns is None or end_ns is None or end_ns < begin_ns else end_ns - begin_ns


def _before(mark: Mark, edge_ns: int) -> bool:
    """On the edge itself, what ends lies before it and what begins lies after."""
    return mark.begin_ns < edge_ns or (mark.begin_ns == edge_ns and mark.tag == BACKWARD_END)


def _forward_backwards(marks: list[Mark]) -> int:
    """How often a backward end follows a forward begin."""
    points = bytes(mark.tag for mark in marks if mark.tag < ALL_REDUCE)
    return points.count(bytes((FORWARD_BEGIN, BACKWARD_END)))


def _split(marks: list[Mark]) -> tuple[list[Mark], list[Mark]]:
    """The first iteration's marks and the rest, by their order alone: the next begins where something comes again."""
    seen: set[int] = set()
    for index, mark in enumerate(marks):
        if mark.tag in seen or (mark.tag in (FORWARD_BEGIN, GET_NEXT) and BACKWARD_END in seen):
            return marks[:index], marks[index:]
        seen.add(mark.tag)
    return marks, []


def _split_overlap(marks: list[Mark]) -> tuple[list[Mark], list[Mark]]:
    """A loop's iteration, and what the next one has done before this one ended."""
    tags = [mark.tag for mark in marks]
    if BACKWARD_END in tags:
        turn = len(tags) - tags[::-1].index(BACKWARD_END)
    else:
        turn = tags.index(FORWARD_BEGIN) + 1 if FORWARD_BEGIN in tags else len(tags)
    seen = set(tags[:turn])
    begun = BACKWARD_END in seen and FORWARD_BEGIN in tags[turn:]
    own, ahead = marks[:turn], list[Mark]()
    for mark in marks[turn:]:
        again, fetch = mark.tag in seen, mark.tag >= GET_NEXT
        is_next = (again or fetch or mark.tag == FORWARD_BEGIN) if begun else (again and fetch)
        (ahead if is_next else own).append(mark)
        seen.add(mark.tag)
    return own, ahead


class Steps(Struct, gc=False):
    """One source's open iterations."""

    models: dict[int, ModelSteps] = {}

    def add(self, tag: StepTag, counts: Counts) -> Sequence[Step]:
        """The steps that this tag shows to be whole."""
        model = self.models.get(tag.model)
        if model is None or tag.time_ns < model.latest_ns - MAX_CLOCK_STEP_NS:
            return self._restart(tag, counts)
        if tag.time_ns > model.latest_ns:
            model.latest_ns = tag.time_ns
        value = tag.tag
        if ALL_REDUCE <= value < STEP_BEGIN:
            key = (tag.stream & 0xFFFF_FFFF) << 16 | value >> 1
            begin = model.running.pop(key, None)
            if value & 1:
                if begin is not None and begin.time_ns <= tag.time_ns:
                    return model.add_mark(Mark(begin.tag, begin.iteration, begin.time_ns, tag.time_ns), counts)
                counts.drop("step_tag_unpaired")
                return ()
            if len(model.running) >= MAX_MARKS:
                begin = model.running.pop(next(iter(model.running)))
            if begin is not None:
                counts.drop("step_tag_unpaired")
            model.running[key] = tag
        elif value in _EDGES:
            return model.add_edge(tag, counts)
        elif value in (FORWARD_BEGIN, BACKWARD_END):
            return model.add_mark(Mark(value, tag.iteration, tag.time_ns, tag.time_ns), counts)
        elif value != _USER_MARK:
            counts.drop("step_tag_unknown")
        return ()

    def close(self, counts: Counts) -> Sequence[Step]:
        """The steps that have ended but were held for more tags."""
        models, self.models = self.models, {}
        return [step for model in models.values() for step in model.close(counts)]

    def _restart(self, tag: StepTag, counts: Counts) -> list[Step]:
        """A model is new, or its clock was set back. Past the limit, the one that is idle longest makes room."""
        old = self.models.pop(tag.model, None)
        iteration = 0
        if old is None and len(self.models) >= MAX_MODELS:
            old = self.models.pop(min(self.models, key=lambda model: self.models[model].latest_ns))
            counts.drop("step_model_evicted")
        steps = [] if old is None else old.close(counts)
        if old is not None and old.model == tag.model:
            iteration = old.iteration
        self.models[tag.model] = ModelSteps(tag.model, latest_ns=tag.time_ns, iteration=iteration)
        return [*steps, *self.add(tag, counts)]
