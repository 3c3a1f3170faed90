import pytest

from tests.serving import Service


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
