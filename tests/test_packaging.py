"""Installed away from this checkout, with no Rust and nothing but its declared dependencies, `launchtree demo` works,
and with fewer still `launchtree run`."""

import importlib.util
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.request
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from prometheus_client.parser import text_string_to_metric_families

from tests.components import wait_until
from tests.components.rust import path_with_rust
from tests.serving import Service

ROOT = Path(__file__).resolve().parents[1]
MINIMAL_JOB = """
import os, time, launchtree, torch, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
for _ in range(3):
    dist.all_reduce(torch.ones(4))
while not launchtree.attach()._lifecycle.is_running:
    time.sleep(0.05)
assert launchtree.attach().flush(60)
"""


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def dependencies(name, extras=()):
    for requirement in map(Requirement, metadata.requires(name) or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield requirement.name
            yield from dependencies(requirement.name, requirement.extras)


def install(target, folder, *also, only=None):
    """Install into a new environment. Dependencies are linked from this one, so that no network is needed."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    for name in only or {*dependencies("launchtree"), *also}:
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
    python = folder / "bin" / "python"
    flags = ["--no-index", "--no-build-isolation", *(["--no-deps"] if only else [])]
    run(sys.executable, "-m", "pip", "--python", python, "install", *flags, target)
    assert run(python, "-I", "-c", "import launchtree; print(launchtree.__file__)").startswith(str(packages))
    return folder / "bin" / "launchtree"


def trees_served(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/metrics", timeout=30) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return sum(s.value for family in families for s in family.samples if s.name == "launchtree_trees_total")


def check_demo(program, folder):
    output = folder / "output"
    with output.open("w") as stdout:
        demo = subprocess.Popen([program, "demo", "--listen", "127.0.0.1:0"], stdout=stdout, cwd=folder, env={})

    def announced():
        assert demo.poll() is None, output.read_text()
        return re.search(r"http://127\.0\.0\.1:\d+", output.read_text())

    try:
        url = wait_until(announced, 60)[0]
        wait_until(lambda: trees_served(url) > 0)
        demo.terminate()
        assert demo.wait(30) == 0
    finally:
        demo.kill()
        demo.wait()
    assert "all_reduce" in output.read_text()


@pytest.fixture(scope="module", autouse=True)
def _no_rust(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", path_with_rust(tmp_path_factory.mktemp("no-rust") / "bin"))
        yield


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "service", folder / "service", ignore=shutil.ignore_patterns("__pycache__", "target"))
    (folder / "service/native/target").mkdir()
    for left_by_cargo in ("target/built", "Cargo.lock"):
        (folder / "service/native" / left_by_cargo).touch()
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=false"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--message", "The working tree")
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def test_the_demo_works_from_a_wheel_built_from_the_source_archive(wheel, tmp_path):
    check_demo(install(wheel, tmp_path / "venv"), tmp_path)


def test_the_wheel_holds_no_crate_and_the_source_archive_nothing_built(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if re.search(r"(^|/)native/|Cargo|\.(rs|so)$", name)] == []
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as archive:
        crate = {name.partition("/service/native/")[2].split("/")[0] for name in archive.getnames()}
    assert {"Cargo.toml", "src"} <= crate and not {"Cargo.lock", "target"} & crate


def test_installed_from_its_folder_it_serves_in_python_and_says_why(repository, tmp_path, monkeypatch):
    program = install(repository, tmp_path / "venv", "hatchling", *dependencies("hatchling"))
    monkeypatch.setattr("tests.serving.COMMAND", [program])
    with Service() as service:
        assert "stage 1 runs in Python: launchtree-native is not installed" in service.log
        assert service.total("launchtree_stage1_info", implementation="python") == 1


@pytest.mark.parametrize("way", ["url", "brokers"])
def test_a_minimal_install_runs_and_watches_a_job(wheel, torch, tmp_path, way, request):
    libraries = {"msgspec", *(["aiokafka", *dependencies("aiokafka")] if way == "brokers" else [])}
    program = install(wheel, tmp_path / "venv", only=libraries)
    packages = next(tmp_path.glob("venv/lib/python*/site-packages"))
    for name in ("torch", "torchgen", "functorch", "typing_extensions", "sympy", "mpmath"):
        spec = importlib.util.find_spec(name)
        source = Path(spec.submodule_search_locations[0] if spec.submodule_search_locations else spec.origin)
        if not (packages / source.name).exists():
            (packages / source.name).symlink_to(source)
    kafka = []
    if way == "brokers":
        kafka = ["--brokers", request.getfixturevalue("kafka").brokers, "--prefix", request.getfixturevalue("prefix")]
    with Service(*kafka) as service:
        job = [program.with_name("python"), "-c", MINIMAL_JOB]
        said = run(program, "run", "--strict", *(kafka or ["--url", service.url]), "--job=small", "--", *job, env={})
        assert "launchtree:" not in said
        wait_until(lambda: service.total("launchtree_trees_total", training_job="small") == 3, 60)
    refused = subprocess.run([program, "serve"], capture_output=True, text=True, env={})
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1) and "click" in refused.stderr


def test_the_demo_works_from_a_git_url(repository, tmp_path):
    program = install(f"git+{repository.as_uri()}", tmp_path / "venv", "hatchling", *dependencies("hatchling"))
    check_demo(program, tmp_path)
