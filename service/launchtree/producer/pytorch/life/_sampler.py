"""What the source's thread sees of the training thread, and what the hooks on that thread leave for it."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from launchtree.producer._identity import local_rank
from launchtree.producer.framing._inbox import Inbox
from launchtree.producer.framing._stacks import places_of, stack_of, thread_ids
from launchtree.producer.pytorch.life._pauses import Evaluation, FirstBatch
from launchtree.producer.pytorch.life._phases import (
    CHECKPOINT,
    COMPILE,
    EVALUATION,
    SETUP,
    awaits_a_thread,
    is_training,
    phase_in,
)
from launchtree.producer.witness._folder import CALL_FAILED, SAVING, STEPS, TICKED_NS
from launchtree.producer.witness._notes import Notes
from launchtree.wire._endings import Stack
from launchtree.wire._frames import RENDEZVOUS, WITNESSED

_SAVERS = {"torch.serialization": "_save", "safetensors.torch": "serialize_file"}
"""These can hold the GIL throughout, when no stack can be read. So the witness is told beforehand, and the
source's thread afterwards."""
_LONG_SAVE_SECONDS = 0.2
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES")


class Sampler:
    def __init__(self, notes: Notes, inbox: Inbox) -> None:
        self.thread = threading.main_thread().ident
        """The one that trains."""
        self.started_ns = time.time_ns()
        self.local_rank: int | None = None
        self.device: str | None = None
        self.capabilities: tuple[str, ...] = ()
        self.has_group = self.has_stepped = False
        self.never_compiled: Callable[[Any], Any] = lambda function: function
        self.spawned_as: int | None = None
        """Its index, if torch.multiprocessing started it."""
        self._notes, self._inbox = notes, inbox
        self._evaluation, self._first_batch = Evaluation(), FirstBatch()
        self._savers = dict(_SAVERS)
        self._looked_at = 0.0
        self._missed_a_save = False

    def look_around(self) -> None:
        """Scripts and launchers set these variables late. The device is a guess until a call has used one."""
        spawned = self.spawned_as is not None and "LOCAL_RANK" not in os.environ
        self.local_rank = self.spawned_as if spawned else local_rank(os.environ)
        visible = visible_devices()
        at = 0 if len(visible) == 1 else self.local_rank
        self.device = visible[at] if at is not None and at < len(visible) else None
        self.capabilities = (WITNESSED,) if self._notes.is_witnessed() else ()

    def forked(self) -> None:
        self.thread, self.started_ns = threading.get_ident(), time.time_ns()

    def phase(self, *, waiting: bool) -> str | None:
        self._notes.state[TICKED_NS], self._notes.state[CALL_FAILED] = time.monotonic_ns(), self._inbox.failed
        self.capabilities = (WITNESSED,) if self._notes.is_witnessed() else ()
        self.hook_savers()
        now, places = time.monotonic(), places_of(self.thread)
        self._looked_at, phase = now, phase_in(places)
        if self._missed_a_save:
            self._missed_a_save, phase = False, CHECKPOINT
        if not self.has_group:
            return RENDEZVOUS if phase == RENDEZVOUS else SETUP
        training = is_training(places)
        # An accelerator's backward pass, which is compiled at its first use, has a thread of its own.
        elsewhere = COMPILE if training else CHECKPOINT if awaits_a_thread(places) and not waiting else None
        if phase is None and elsewhere and any(phase_in(places_of(other)) == elsewhere for other in thread_ids()):
            return elsewhere
        if self._evaluation.holds(now, may_begin=not (waiting or training)):
            phase = phase or EVALUATION
        phase = SETUP if phase == RENDEZVOUS else phase
        return phase or (SETUP if self._first_batch.holds(now) else None)

    def stack(self) -> Stack:
        return stack_of(places_of(self.thread))

    def stop(self) -> None:
        self._notes.state[TICKED_NS] = 0

    def stepped(self) -> None:
        self.thread, self.has_stepped = threading.get_ident(), True
        self._notes.state[STEPS] += 1
        self._evaluation.stepped(time.monotonic())
        self.hook_savers()

    def gradients_switched(self, off: bool, nodes: int) -> None:
        if threading.get_ident() == self.thread:
            self._evaluation.switched(time.monotonic(), nodes, off=off)

    @contextmanager
    def first_batch(self, dataset: object) -> Iterator[None]:
        self._first_batch.begin(time.monotonic(), dataset)
        try:
            yield
        finally:
            self._first_batch.end(time.monotonic(), dataset)

    def hook_savers(self) -> None:
        """Each as soon as the job has imported it."""
        for module, name in self._savers.copy().items():
            if hasattr(sys.modules.get(module), name) and self._savers.pop(module, ""):
                setattr(sys.modules[module], name, self._announced(getattr(sys.modules[module], name)))

    def _announced(self, save: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(save)
        def announce_and_save(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self.thread:
                return save(*args, **kwargs)
            began, self._notes.state[SAVING] = time.monotonic(), True
            try:
                return save(*args, **kwargs)
            finally:
                self._missed_a_save |= self._looked_at < began < time.monotonic() - _LONG_SAVE_SECONDS
                self._notes.state[SAVING] = False

        return announce_and_save


def visible_devices() -> list[str]:
    listed = next(filter(None, map(os.environ.get, _VISIBLE)), "")
    return [device for device in listed.replace(" ", "").split(",") if device not in ("", "-1")]
