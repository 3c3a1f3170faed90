from contextlib import ExitStack

import pytest

from tests.serving import Service
from tests.stream.topics import Topics


@pytest.fixture
def on_kafka(kafka, prefix):
    """The flags that point a command at this test's topics."""
    return ["--brokers", kafka.brokers, "--prefix", prefix]


@pytest.fixture(params=["embedded", "kafka"])
def runner(request):
    """A running service of either kind, and the flags that send frames to it."""
    flags = request.getfixturevalue("on_kafka") if request.param == "kafka" else []
    with Service(*flags, "--partitions", 3) as service:
        yield service, flags or ["--url", service.url]


@pytest.fixture
def topics(kafka, prefix):
    return Topics(kafka.brokers, prefix)


@pytest.fixture
def replica(on_kafka):
    """Starts one, and waits until it is ready."""
    with ExitStack() as stack:

        def start(*more, partitions=1, checkpoint=0.2, session=2):
            flags = ["--partitions", partitions, "--checkpoint-seconds", checkpoint, "--session-seconds", session]
            return stack.enter_context(Service(*on_kafka, *flags, *more))

        yield start
