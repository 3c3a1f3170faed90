"""The `launchtree` command, run as a user runs it."""

import http.client
import json
import os
import subprocess
import sys
import tempfile

from prometheus_client.parser import text_string_to_metric_families

from tests.components import free_port, wait_until

COMMAND = [sys.executable, "-m", "launchtree"]


def environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("LAUNCHTREE_")} | extra


def launchtree(*arguments, check=True, timeout=200, **variables):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, env=environment(**variables)
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def records(kcat, brokers, topic):
    """The JSON records of a topic, read by a client that shares no code with ours."""
    command = [kcat, "-b", brokers, "-C", "-q", "-e", "-t", topic, "-X", "fetch.wait.max.ms=20"]
    return [
        json.loads(line)
        for line in subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.splitlines()
    ]


class Service:
    """`launchtree serve`, ready for use as a context manager."""

    def __init__(self, *arguments, command="serve", address=None, **variables):
        self.address = address or f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self._output = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*COMMAND, command, "--listen", self.address, *map(str, arguments)],
            stdout=self._output,
            stderr=self._output,
            env=environment(**variables),
        )

    def __enter__(self):
        try:
            self.wait_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.log)
        self._output.close()

    @property
    def log(self):
        with open(self._output.name) as output:
            return output.read()

    def wait_ready(self):
        wait_until(lambda: self.status("/readyz") == 200 or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log

    def request(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.address, timeout=30)
        try:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def status(self, path):
        try:
            return self.request(path)[0]
        except OSError:
            return None

    def samples(self, name, **labels):
        families = text_string_to_metric_families(self.request("/metrics")[1])
        return [
            s for family in families for s in family.samples if s.name == name and labels.items() <= s.labels.items()
        ]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def json(self, path):
        status, body = self.request(path)
        assert status == 200, body
        return json.loads(body)

    def findings(self, **wanted):
        return [f for f in self.json("/v1/findings") if wanted.items() <= f.items()]

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)
