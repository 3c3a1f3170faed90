"""Ports, waiting, and a server process with its log."""

import socket
import subprocess
import time
from pathlib import Path

_given_ports = set()


def free_port():
    """A loopback port that nothing listens on, and that no earlier call has returned."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port


def wait_until(condition, timeout=30):
    """Call `condition` until it returns something truthy, and return that. `timeout` is in seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"after {timeout} s the condition still gives {value!r}")
        time.sleep(0.05)
    return value


class Server:
    """A child process that is ready once its log says so."""

    def __init__(self, command, log, ready, timeout=120):
        self.log = Path(log)
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            wait_until(lambda: self._has_said(ready), timeout)
        except BaseException:
            self.kill()
            raise

    def _has_said(self, words):
        exited = self.process.poll() is not None
        said = self.log.read_text(errors="replace")
        if exited:
            raise RuntimeError(f"{self.process.args[0]} exited with {self.process.returncode}:\n{said[-4000:]}")
        return words in said

    def stop(self, timeout=30):
        self.process.terminate()
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
