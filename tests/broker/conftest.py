import os

import pytest

from tests.broker.secured import make_certificates, secured_kafka
from tests.conftest import _program, _require_kafka


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    _program("openssl", "openssl")
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def secured(tmp_path_factory, certificates):
    _require_kafka()
    with secured_kafka(tmp_path_factory.mktemp("kafka"), certificates) as kafka:
        yield kafka


@pytest.fixture
def configure(monkeypatch, certificates):
    """`configure(ssl_ca_file="ca.pem")` sets LAUNCHTREE_* variables, and returns them. Files are the certificates'."""
    for name in [name for name in os.environ if name.startswith("LAUNCHTREE_")]:
        monkeypatch.delenv(name)

    def configure(**settings):
        variables = {
            f"LAUNCHTREE_{name.upper()}": str(certificates / value) if value and name.endswith("_file") else value
            for name, value in settings.items()
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return variables

    return configure
