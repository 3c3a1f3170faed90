"""`launchtree serve` with one stage only: `python -m tests.benchmarks.one_stage TOPIC serve ...`.

TOPIC is `events` for stage 1 and `progress` for stage 2. The other stage's consumer never starts.
"""

import sys

from launchtree.cli._main import main
from launchtree.stream._follower import Follower

if __name__ == "__main__":
    kept, run, not_ready = "." + sys.argv.pop(1), Follower.run, Follower.not_ready
    Follower.run = lambda self, stop: run(self, stop) if self.topic.endswith(kept) else stop.wait()
    Follower.not_ready = lambda self: not_ready(self) if self.topic.endswith(kept) else None
    main()
