"""How a peer tells the benchmark how far it has come: a line of counts for each line on its standard input."""

import os
import sys
import threading


class Counts:
    def __init__(self):
        self.events = self.trees = 0
        threading.Thread(target=self._answer, daemon=True).start()

    def _answer(self):
        for _ in sys.stdin:
            print(self.events, self.trees, flush=True)
        os._exit(0)
