"""What comes of the same frames, in the same partitions, if each arrives when it is due and nothing fails."""

from collections import defaultdict

import msgspec

from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Stage2
from launchtree.core.measure._tallies import Tallies
from launchtree.wire._decoding import decode_frame
from launchtree.wire._summaries import Forwarded
from tests.core.making import SECOND

SOURCE_TIMEOUT_SECONDS = 30
"""Less than a long outage, which must close no source."""


class Undisturbed:
    def __init__(self, sent):
        self.trees, self.findings = {}, {}
        tallies = Tallies()
        self._stage1, self._stage2 = defaultdict(lambda: Stage1(tallies)), Stage2(tallies, {})
        self._now_ns = sent[0].due_ns
        for due_ns, partition, packed in sent:
            self.run_until(due_ns)
            self._consume(partition, decode_frame(packed)[0], max(due_ns, self._now_ns))

    def run_until(self, end_ns):
        while self._now_ns + SECOND // 2 <= end_ns:
            self._now_ns = now_ns = self._now_ns + SECOND // 2
            for partition, stage in self._stage1.items():
                for closing in stage.closing_frames(now_ns - SOURCE_TIMEOUT_SECONDS * SECOND):
                    self._consume(partition, closing, now_ns)
            self._stage2.consume(Forwarded(1, watermarks={0: now_ns}, partitions=1))
            self.findings.update((finding.id, finding) for finding in self._stage2.take_changes())

    def _consume(self, partition, frame, now_ns):
        stage = self._stage1[partition]
        stage.consume(frame, {}, now_ns)
        self.trees.update(((tree.job, tree.id), msgspec.json.encode(tree)) for tree in stage.take_trees())
        for job, summaries in stage.take_summaries().items():
            self._stage2.consume(Forwarded(1, job, 0, summaries))
