import json
import os
import shutil
import signal
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
import tomllib
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.components import free_port, wait_until
from tests.components.processes import Server
from tests.deploy.image import ROOT, run
from tests.test_packaging import dependencies


def test_the_runtime_lock_pins_what_the_service_needs_as_the_tests_have_it():
    runtime, development = (
        {pin.name: pin.specifier for pin in map(Requirement, (ROOT / name).read_text().splitlines())}
        for name in ("deploy/requirements.lock", "requirements.lock")
    )
    declared = [*map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])]
    needed = {canonicalize_name(name) for top in declared for name in (top.name, *dependencies(top.name, top.extras))}
    assert runtime.items() <= development.items(), "run `make lock`"
    assert needed <= runtime.keys(), "run `make lock`"
    assert not runtime.keys() & {"pytest", "hatchling"}
    assert "://" not in (ROOT / "deploy/requirements.lock").read_text()


@pytest.mark.timeout(600)
def test_the_image_is_unprivileged_and_holds_nothing_of_its_build(image):
    assert run(*image.command("id", "-u")) == "10001"
    assert "LAUNCHTREE_LISTEN=0.0.0.0:9464" in image.config["Env"]
    assert [path.name for path in (image.files / "opt").iterdir()] == ["launchtree"]
    assert not (image.files / "source").exists()
    assert not (image.files / "etc/pip.conf").exists()
    toolchain = r".*/\(cargo\|rustc\|cc\|gcc\|maturin\|.*\.rs\)"
    assert run("find", image.files, "-xdev", "!", "-type", "d", "-regex", toolchain) == ""


@pytest.mark.timeout(600)
def test_nothing_that_cargo_has_left_enters_the_context(image, tmp_path):
    for name in ("Cargo.toml", "src/lib.rs", "Cargo.lock", "target/release/liblaunchtree_native.so"):
        (tmp_path / "service/native" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "service/native" / name).touch()
    shutil.copy(ROOT / ".dockerignore", tmp_path)
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY . /\n")
    image.buildah("bud", "--tag=context", tmp_path)
    files = Path(image.buildah("mount", image.buildah("from", "--pull-never", "context")))
    assert {path.name for path in (files / "service/native").iterdir()} == {"Cargo.toml", "src"}


@pytest.mark.timeout(600)
def test_the_image_finds_a_straggler_on_kafka_natively_and_writes_no_file(image, kafka, prefix, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    variables = {"LAUNCHTREE_BROKERS": kafka.brokers, "LAUNCHTREE_PREFIX": prefix, "LAUNCHTREE_LISTEN": address}
    program, check = image.config["Entrypoint"], image.config["Healthcheck"]["Test"][1:]

    def healthy():
        return subprocess.run(image.command(*check, **variables), capture_output=True).returncode == 0

    def get(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{address}{path}", timeout=30) as reply:
            return reply.read().decode()

    assert not healthy()
    service = Server(image.command(*program, *image.config["Cmd"], **variables), tmp_path / "log", "serving http")
    inside = innermost(service.process.pid)
    try:
        wait_until(healthy, 90)
        run(*image.command(*program, "simulate", "--ranks=4", "--steps=12", "--fault=input:3", **variables))
        (finding,) = wait_until(lambda: json.loads(get("/v1/findings")), 60)
        assert (finding["kind"], finding["ranks"], finding["cause"]) == ("straggler", [3], "input")
        assert "stage 1 is native" in service.log.read_text()
        assert 'launchtree_stage1_info{implementation="native"} 1' in get("/metrics")
        os.kill(inside, signal.SIGTERM)
        assert service.process.wait(30) == 0
    finally:
        if service.process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(inside, signal.SIGKILL)
            service.kill()
    # buildah cannot mount the root read-only. The user owns no file in the image, and still owns none.
    assert run("find", image.files, "-xdev", "-uid", "10001") == ""


def innermost(pid):
    """The process that buildah runs, which its own signals do not reach."""
    children = [
        child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    return innermost(int(children[0])) if children else pid
