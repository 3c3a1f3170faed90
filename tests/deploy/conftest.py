import json
import os
import shutil

import pytest

from tests.components.kafka import CACHE
from tests.components.kubernetes import PROGRAMS, Kubernetes
from tests.conftest import _missing, _program
from tests.deploy.image import ROOT, Image, run

_TOOLS = CACHE / "deploy-tools"


def _tool(name):
    remedy = f"run `micromamba create -p {_TOOLS} -c conda-forge kubernetes-helm docker-compose`"
    return shutil.which(name) or shutil.which(name, path=_TOOLS / "bin") or _missing(name, remedy)


@pytest.fixture(scope="session")
def helm():
    return _tool("helm")


@pytest.fixture(scope="session")
def compose():
    """deploy/compose.yaml, as Compose itself understands it."""
    return json.loads(run(_tool("docker-compose"), "--file", ROOT / "deploy/compose.yaml", "config", "--format=json"))


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    _program("openssl", "openssl")
    tools = CACHE / "kubernetes"
    remedy = f"run `micromamba create -p {tools} -c conda-forge kubernetes-server etcd`"
    programs = {
        name: shutil.which(name) or shutil.which(name, path=tools / "bin") or _missing(name, remedy)
        for name in PROGRAMS
    }
    with Kubernetes(programs, tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if os.geteuid():
        pytest.skip("debootstrap needs root: run `sudo .venv/bin/python -m pytest tests/deploy/test_image.py`")
    _program("buildah", "buildah")
    _program("debootstrap", "debootstrap")
    built = Image(tmp_path_factory.mktemp("image"))
    yield built
    built.remove()
