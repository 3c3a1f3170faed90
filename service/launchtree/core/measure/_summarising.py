"""One source's side of the comparison of ranks: its calls, and where its time went between them."""

from operator import attrgetter

from msgspec import Struct, field

from launchtree.core._limits import MAX_GROUPS
from launchtree.core.join._records import Finished, OpenTree
from launchtree.core.measure._busy import Busy
from launchtree.core.measure._step_count import StepCount
from launchtree.core.measure._step_times import StepTimes, add_stretch
from launchtree.wire import _tags as tags
from launchtree.wire._collectives import AWAITED, POINT_TO_POINT
from launchtree.wire._events import Execution, Launch, StepTag
from launchtree.wire._frames import Frame
from launchtree.wire._limits import MAX_INTEGER
from launchtree.wire._packing import pack
from launchtree.wire._summaries import Call, CallKind, HostSide, StepTime, Totals

_STEP_EDGES = (tags.MODEL_BEGIN, tags.ITERATION_END, tags.STEP_BEGIN)
WORKING = (None, "", "train", "training")
_MAX_AHEAD = 1024
_MAX_GRAPH_LAUNCHES = 32
_END = attrgetter("end_ns")


class News(Struct, gc=False):
    """The fields of a summary that come of trees."""

    calls: list[Call]
    kinds: list[CallKind]
    rows: bytes
    peers: list[int]
    step: int | None
    step_ns: int
    step_times: list[StepTime]


class GroupTime(Struct, gc=False):
    step: int = 0
    """The step of its last launch."""
    busy_ns: int = 0
    busy_until_ns: int = 0


class Summariser(Struct, gc=False):
    calls: list[Call] = []
    new_peers: list[int] = []
    computed: list[Execution] = []
    """Compute that is not yet in the sums."""
    groups: dict[str | None, GroupTime] = {}
    peers: set[int] = set()
    busy: Busy = field(default_factory=Busy)
    compute: Busy = field(default_factory=Busy)
    communication_ns: int = 0
    input_ns: int = 0
    fetch_since_ns: int | None = None
    disturbances: int = 0
    steps: int = 0
    has_step_edges: bool = False
    step_starts: set[OpenTree] = set()
    """The unfinished trees that are their group's first launch in a step."""
    count: StepCount = field(default_factory=StepCount)
    times: StepTimes | None = field(default_factory=StepTimes)
    """None for a source that c8da8e3 began. Its attempt goes on being judged as it was, so that ids stay the same."""
    is_live: bool = False
    graph_launches: list[int] = []

    def add_graph_launch(self, launch: Launch) -> None:
        self.graph_launches = [*self.graph_launches[1 - _MAX_GRAPH_LAUNCHES :], launch.begin_ns]

    def add_tag(self, tag: StepTag) -> None:
        count, times = self.count, self.times
        if times is not None and times.mark is None:
            times.begin(tag.time_ns, warms_up=self.is_live)
        ends_step = count.add(tag)
        if times is not None and ends_step:
            times.add_end(tag.time_ns, count.completed or 0, tag.iteration)
        elif times is not None and not times.begun_ns:
            times.begun_ns = tag.time_ns
        if tag.tag in _STEP_EDGES:
            self.steps, self.has_step_edges = self.steps + 1, True
        elif tags.GET_NEXT <= tag.tag < tags.STEP_BEGIN:
            if tag.tag % 2 == 0:
                self.fetch_since_ns = tag.time_ns
                self.steps += not self.has_step_edges
            elif self.fetch_since_ns is not None:
                self.input_ns += max(0, tag.time_ns - self.fetch_since_ns)
                if times is not None:
                    add_stretch(times.fetches, self.fetch_since_ns, tag.time_ns, count.completed or 0)
                self.fetch_since_ns = None

    def note_frame(self, frame: Frame, follows_loss: bool) -> None:
        if follows_loss:
            self.fetch_since_ns = None
        self.disturbances += follows_loss or frame.phase not in WORKING
        self.is_live = frame.sent_ns is not None
        if (times := self.times) is not None:
            if follows_loss:
                times.note_loss()
            times.pauses += frame.phase not in WORKING
            for begin_ns, end_ns in frame.gc:
                add_stretch(times.collections, begin_ns, end_ns, 0)

    def note_launch(self, tree: OpenTree) -> None:
        info = tree.info
        if info is None:
            return
        if info.op in POINT_TO_POINT or info.peer is not None:
            peer = -1 if info.peer is None else info.peer
            if peer not in self.peers and len(self.peers) < MAX_GROUPS:
                self.peers.add(peer)
                self.new_peers.append(peer)
                if self.times is not None:
                    self.times.peers = len(self.peers)
        elif info.group is not None:
            group = self.groups.get(info.group) or self._group(info.group)
            if group.step != self.steps:
                group.step = self.steps
                self.step_starts.add(tree)

    def note_overdue(self, tree: OpenTree) -> None:
        if call := _call(tree, 1, tree in self.step_starts):
            self.calls.append(call)

    def note_finished(self, runs: list[Finished], delays: list[int | None]) -> None:
        computed, busy, step_starts, times = self.computed, self.busy, self.step_starts, self.times
        computed.sort(key=_END)
        done = 0
        for at, finished in enumerate(runs):
            tree, span = finished.tree, finished.span
            # A replay counts as launched only if it ran whole.
            starts_step = tree in step_starts and (span is not None or not tree.captured)
            if starts_step:
                step_starts.remove(tree)
            call = _call(tree, finished.run, starts_step)
            if span is None:
                if call is not None:
                    self.calls.append(call)
                continue
            begin_ns, end_ns = span.begin_ns, span.end_ns
            if done < len(computed) and computed[done].end_ns <= end_ns:
                batch = []
                while done < len(computed) and computed[done].end_ns <= end_ns:
                    batch.append(computed[done])
                    done += 1
                self.compute.add(batch)
                batch.append(span)
                busy.add(batch)
            else:
                busy.add((span,))
            name = None if call is None else call.group
            group = self.groups.get(name) or self._group(name)
            added_ns = end_ns - (begin_ns if begin_ns > group.busy_until_ns else min(end_ns, group.busy_until_ns))
            group.busy_ns += added_ns
            group.busy_until_ns = end_ns
            self.communication_ns += added_ns
            compute_ns = self.compute.total_ns
            if times is not None:
                times.add_call(tree, span, busy.total_ns - compute_ns, compute_ns, added_ns)
            if call is not None:
                input_ns = self.input_ns
                elsewhere_ns = self.communication_ns - group.busy_ns
                if input_ns > MAX_INTEGER or elsewhere_ns > MAX_INTEGER:  # nonsense times, which must still encode
                    input_ns = elsewhere_ns = 0
                call.begin_ns, call.duration_ns = begin_ns, end_ns - begin_ns
                call.awaited = tree.communications[0].span.name == AWAITED
                call.totals = Totals(busy.total_ns - compute_ns, elsewhere_ns, compute_ns, input_ns, self.disturbances)
                call.host = _host_side(tree, begin_ns, self._replay_delay_ns(begin_ns) if tree.captured else delays[at])
                call.step = times.step if times is not None and times.mark is not None else self.count.completed
                self.calls.append(call)
        # A producer that reports all compute before any communication must not cost quadratic time.
        if len(computed) - done > _MAX_AHEAD:
            self._add_compute(computed[done:-_MAX_AHEAD])
            done = len(computed) - _MAX_AHEAD
        del computed[:done]

    def take_news(self, frame: Frame, *, packs: bool) -> News:
        if self.computed:
            self._add_compute(sorted(self.computed, key=_END))
            self.computed.clear()
        calls, kinds, rows = pack(self.calls) if packs else (self.calls, [], b"")
        step_times = self.times.take(frame) if self.times is not None else []
        news = News(calls, kinds, rows, self.new_peers, self.count.completed, self.count.take_longest_ns(), step_times)
        self.calls, self.new_peers = [], []
        return news

    def _replay_delay_ns(self, begin_ns: int) -> int | None:
        """From the launch of its graph, which is taken to be the last before it."""
        return next((begin_ns - ns for ns in reversed(self.graph_launches) if ns <= begin_ns), None)

    def _add_compute(self, executions: list[Execution]) -> None:
        self.busy.add(executions)
        self.compute.add(executions)

    def _group(self, name: str | None) -> GroupTime:
        group = self.groups.get(name)
        if group is None:
            if len(self.groups) >= MAX_GROUPS:
                self.groups.clear()
                self.disturbances += 1
            group = self.groups[name] = GroupTime()
        return group


def _call(tree: OpenTree, run: int, starts_step: bool) -> Call | None:
    """None for what cannot be matched across ranks."""
    info = tree.info
    if info is None or info.group is None or info.seq is None or info.peer is not None or info.op in POINT_TO_POINT:
        return None
    run = run if tree.captured else 0
    return Call(
        info.group,
        info.seq,
        run,
        info.op,
        info.group_size,
        info.bytes,
        info.dtype,
        info.uneven,
        info.guessed,
        starts_step,
    )


def _host_side(tree: OpenTree, began_ns: int, delay_ns: int | None) -> HostSide:
    launch, first, last = tree.launch, tree.communications[0].span, tree.communications[-1].span
    host = HostSide(launch.name, len(tree.tasks), None, None, None, None, delay_ns)
    if not tree.captured:
        if not launch.synthetic:
            host.launch_begin, host.launch_end = began_ns - launch.begin_ns, began_ns - launch.end_ns
        if not first.synthetic:
            host.communication_begin, host.communication_end = began_ns - first.begin_ns, began_ns - last.end_ns
    return host
