import os
import socket
from contextlib import ExitStack

import pytest

from launchtree import Publisher
from tests.producer.receiver import Receiver


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("LAUNCHTREE_", "SLURM", "TORCHELASTIC_", "KUBERNETES_")) or name in ("RANK", "WORLD_SIZE"):
            monkeypatch.delenv(name)
    monkeypatch.setattr("launchtree.producer._lifecycle._warned", set())


@pytest.fixture
def receiver():
    server = Receiver()
    yield server
    server.stop()


@pytest.fixture
def publish(receiver):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Publisher(url=receiver.url, **settings))


@pytest.fixture
def publisher(publish):
    return publish(job="job", rank=3, world_size=8)


@pytest.fixture
def refusing_address():
    """A port that is ours and takes no connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def mute_address():
    """A port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as held:
        yield f"127.0.0.1:{held.getsockname()[1]}"
