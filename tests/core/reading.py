"""Stage 2 behind its backlog, on a topic that is a list."""

from launchtree.core._backlog import Backlog, make_room
from launchtree.core._stage2 import Stage2
from launchtree.core.measure._tallies import Tallies
from launchtree.core.views._jobs import attempt_rows
from launchtree.wire._decoding import decode_forwarded


class Reader:
    """Reads a topic as a replica does. At the offsets in `crashes`, a new one takes over from a checkpoint."""

    def __init__(self, topic, most_bytes=2**30, crashes=()):
        self.found, self.tallies = {}, Tallies()
        self.most_bytes = self.most_open_calls = self.rereads = position = 0
        self._take_over([])
        crashes = set(crashes)
        while position < len(topic):
            record = topic[position]
            self.backlog.consume(decode_forwarded(record) if isinstance(record, bytes) else record, position)
            position += 1
            make_room([self.backlog], most_bytes)
            list(self.backlog.work_off())
            self._note()
            if position in crashes:
                crashes.remove(position)
                position = self.backlog.first_offset(position)
                self._take_over(list(self.backlog.pieces()))
            elif (earlier := self.backlog.go_back(at_end=position == len(topic))) is not None:
                position, self.rereads = earlier, self.rereads + 1

    def _take_over(self, pieces):
        self.stage = Stage2(self.tallies, {})
        self.backlog = Backlog(self.stage)
        for piece in pieces:
            self.backlog.restore(*piece)

    def _note(self):
        assert self.stage.take_fault() is None
        assert self.backlog.bytes == sum(queue.bytes for queue in self.backlog.queues.values())
        self.found.update((finding.id, finding) for finding in self.stage.take_changes())
        self.most_bytes = max(self.most_bytes, self.backlog.bytes)
        self.most_open_calls = max(self.most_open_calls, sum(job.open_calls for job in self.stage.jobs.values()))

    @property
    def verdicts(self):
        return {id: (f.job, f.kind, f.cause, f.ranks, f.severity, f.resolution) for id, f in self.found.items()}

    @property
    def attempts(self):
        return sorted((row.job, row.attempt, row.state, row.steps) for row in attempt_rows([self.stage]))
