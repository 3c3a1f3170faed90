"""A thread that carries encoded frames to a sink, in order, and tries again until they are accepted.

What waits is bounded. A patient sender makes room by waiting and fails loudly, which suits a replay. A live one
never fails or waits: it gives up its oldest frames, because the newest say what the job is doing now.
"""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

from launchtree.producer.transport._sinks import DeliveryError, Record, Rejected, Sink, TooLarge

THREAD_NAME = "launchtree-sender"
MAX_WAITING_BYTES = 8 * 2**20
MAX_WAITING_FRAMES = 4096
PATIENCE_SECONDS = 4.0
"""How long failures last before a replay gives up, or a live sender warns."""
OUTAGE_SECONDS = 600.0
"""How long they last before a replay in real time gives up on a destination that has worked."""
_BATCH_BYTES = 2**20
_WARNING_SECONDS = 600.0

log = logging.getLogger("launchtree")


class Sender:
    def __init__(self, sink: Sink, *, live: bool, retrying: Callable[[str], None] | None = None) -> None:
        """With `retrying`, a patient sender outlasts an outage, and tells of each once."""
        self.lost: Counter[str] = Counter(send_failed=0, rejected=0)
        """Events in the frames that were given up, by reason."""
        self._sink = sink
        self._live = live
        self._retrying = retrying
        self._has_worked = self._has_told = False
        self._changed = threading.Condition()
        self._waiting: deque[tuple[int, Record]] = deque()
        self._bytes = 0
        self._numbered = 0
        self._in_flight = 0
        self._singly_until = 0
        """Up to this number frames go one by one, to find those that are too large."""
        self._stopped = False
        self._failure: DeliveryError | None = None
        self._next_warning = 0.0
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def put(self, record: Record) -> None:
        with self._changed:
            if not self._live:
                self._changed.wait_for(lambda: self._failure or not self._is_full())
                self._raise_failure()
            while self._is_full() and len(self._waiting) > self._in_flight:
                self._remove(self._in_flight, "send_failed")
            self._numbered += 1
            self._waiting.append((self._numbered, record))
            self._bytes += len(record.frame)
            self._changed.notify_all()

    def drain(self, timeout_seconds: float | None) -> bool:
        """Wait until nothing that was put before this call is waiting. False if time ran out."""
        with self._changed:
            last = self._numbered
            drained = self._changed.wait_for(
                lambda: bool(self._failure) or not self._waiting or self._waiting[0][0] > last, timeout_seconds
            )
            self._raise_failure()
            return drained

    def discard_backlog(self) -> None:
        with self._changed:
            while len(self._waiting) > self._in_flight:
                self._remove(self._in_flight, "send_failed")

    def stop(self, timeout_seconds: float) -> None:
        """Give up what still waits, and allow the sink this long to close."""
        with self._changed:
            self._stopped = True
            self._in_flight = 0
            self.discard_backlog()
            self._changed.notify_all()
        self._thread.join(timeout_seconds)

    def _is_full(self) -> bool:
        return self._bytes >= MAX_WAITING_BYTES or len(self._waiting) >= MAX_WAITING_FRAMES

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _remove(self, position: int, reason: str | None) -> None:
        _, record = self._waiting[position]
        del self._waiting[position]
        self._bytes -= len(record.frame)
        if reason:
            self.lost[reason] += record.events

    def _run(self) -> None:
        failing_since = None
        while batch := self._next_batch():
            began = time.monotonic()
            error = self._attempt(batch)
            if error is None:
                failing_since, self._has_worked, self._has_told = None, True, False
                continue
            failing_since = failing_since or began
            failing_seconds = time.monotonic() - failing_since
            if isinstance(error, Rejected) or not self._goes_on(error, failing_seconds):
                self._report(error)
            if not isinstance(error, Rejected):
                with self._changed:
                    self._changed.wait_for(lambda: self._stopped, min(0.02 + failing_seconds / 4, 5))
        with suppress(Exception):
            self._sink.close()

    def _next_batch(self) -> list[Record]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopped)
            if self._stopped or self._failure:
                return []
            batch: list[Record] = []
            size = 0
            window = 1 if self._waiting[0][0] <= self._singly_until else self._sink.window
            for _, record in self._waiting:
                if len(batch) == window or size >= _BATCH_BYTES:
                    break
                batch.append(record)
                size += len(record.frame)
            self._in_flight = len(batch)
            return batch

    def _attempt(self, batch: list[Record]) -> DeliveryError | None:
        failure = None
        try:
            self._sink.send(batch)
        except DeliveryError as error:
            failure = error
        except Exception as error:
            failure = DeliveryError.at(self._sink.destination, repr(error))
        with self._changed:
            if isinstance(failure, TooLarge) and self._in_flight > 1:
                self._singly_until, failure = self._waiting[self._in_flight - 1][0], None
            elif failure is None or (self._live and isinstance(failure, Rejected)):
                for _ in range(self._in_flight):
                    self._remove(0, "rejected" if failure else None)
            self._in_flight = 0
            self._changed.notify_all()
        return failure

    def _goes_on(self, error: DeliveryError, failing_seconds: float) -> bool:
        if failing_seconds < PATIENCE_SECONDS:
            return True
        if self._retrying is None or not self._has_worked or failing_seconds >= OUTAGE_SECONDS:
            return False
        if not self._has_told:
            self._has_told = True
            with suppress(OSError):  # a closed terminal must not end this thread
                self._retrying(f"{error}; retrying for up to {OUTAGE_SECONDS / 60:g} minutes")
        return True

    def _report(self, error: DeliveryError) -> None:
        if not self._live:
            with self._changed:
                self._failure = error
                self._changed.notify_all()
        elif time.monotonic() >= self._next_warning and not self._stopped:
            self._next_warning = time.monotonic() + _WARNING_SECONDS
            log.warning("launchtree: %s; the job is not affected", error)
