"""Fixtures for real components and real data. docs/development.md describes them."""

import importlib.util
import os
import shutil
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from launchtree.core import _native
from tests.components.alertmanager import Alertmanager
from tests.components.kafka import JARS, Brokers, Kafka
from tests.components.prometheus import Prometheus


def _missing(what, remedy):
    reason = f"{what} is not installed: {remedy}"
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _program(name, package):
    return shutil.which(name) or _missing(name, f"on Debian, run `apt-get install {package}`")


def _require_kafka():
    _program("java", "default-jre-headless maven")
    if not JARS.is_dir():
        _missing("Kafka", "run `make kafka`, which needs Maven and Java 17 or later")


_ON_BOTH = ("join", "measure", "storage", "test_bounds.py", "test_takeover.py", "test_checkpoints.py")
"""The folders and files of `tests/core` and `tests/release` that run once with each stage 1."""


def pytest_generate_tests(metafunc):
    area, *rest = metafunc.definition.path.relative_to(Path(__file__).parent).parts
    if area in ("core", "release") and rest[0] in _ON_BOTH:
        metafunc.parametrize("_stage1", ["python", "native"], indirect=True)


@pytest.fixture(autouse=True)
def _stage1(request):
    """Other tests use the native one if it has been built."""
    chosen = getattr(request, "param", None)
    if chosen == "native":
        request.getfixturevalue("native")
    elif chosen == "python":
        request.getfixturevalue("monkeypatch").setattr("launchtree.core._native.WHY_MISSING", "this test is of Python")


@pytest.fixture(scope="session")
def native():
    if _native.WHY_MISSING:
        _missing("The native stage 1", "run `make native`, which needs Rust")


@pytest.fixture(scope="session")
def shared_data():
    """Third-party profiler output, which may not be kept in this repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the third-party traces are not at {folder}")
    return folder


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The broker that all tests share. Keep to `prefix`, and use `own_kafka` to stop or secure one."""
    _require_kafka()
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def own_kafka(tmp_path_factory):
    """`own_kafka(properties, protocol=...)` starts a broker for this test alone."""
    _require_kafka()
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(Kafka(tmp_path_factory.mktemp("kafka"), *args, **kwargs))


@pytest.fixture
def brokers(tmp_path_factory):
    """`brokers(count)` gives this test a cluster, which it has to start."""
    _require_kafka()
    with ExitStack() as stack:
        yield lambda count: stack.enter_context(Brokers(tmp_path_factory.mktemp("kafka"), count))


@pytest.fixture
def prefix():
    """A prefix for topics and groups that no other test has."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def prometheus(tmp_path_factory):
    """`prometheus("127.0.0.1:PORT")` starts a Prometheus that scrapes that target until the test ends."""
    program = _program("prometheus", "prometheus")
    with ExitStack() as stack:

        def start(*args, **kwargs):
            server = Prometheus(program, tmp_path_factory.mktemp("prometheus"), *args, **kwargs)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def alertmanager(tmp_path_factory):
    """`alertmanager(config)` starts an Alertmanager whose webhooks the test receives."""
    program = _program("prometheus-alertmanager", "prometheus-alertmanager")
    with ExitStack() as stack:
        yield lambda config: stack.enter_context(Alertmanager(program, tmp_path_factory.mktemp("alertmanager"), config))


@pytest.fixture(scope="session")
def amtool():
    return _program("amtool", "prometheus-alertmanager")


@pytest.fixture(scope="session")
def promtool():
    return _program("promtool", "prometheus")


@pytest.fixture(scope="session")
def kcat():
    return _program("kcat", "kcat")


@pytest.fixture(scope="session")
def chromium():
    return _program("chromium", "chromium")


@pytest.fixture(scope="session")
def nginx():
    return _program("nginx", "nginx")


@pytest.fixture(scope="session")
def cxx():
    """A C++ compiler that finds librdkafka."""
    compiler = _program("g++", "g++ librdkafka-dev")
    probe = b"#include <librdkafka/rdkafka.h>"
    if subprocess.run([compiler, "-E", "-x", "c++", "-"], input=probe, capture_output=True).returncode:
        _missing("librdkafka", "on Debian, run `apt-get install librdkafka-dev`")
    return compiler


@pytest.fixture(scope="session")
def torch():
    """The module, for the CPU."""
    if importlib.util.find_spec("torch") is None:
        _missing("PyTorch", "run `make torch`")
    return importlib.import_module("torch")
