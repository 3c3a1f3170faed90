"""The README's commands, as written, on this test's own ports and topics."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.components import free_port, wait_until
from tests.components.rust import path_with_rust
from tests.docs.generated import DOCS
from tests.serving import Service, environment, launchtree

ROOT = DOCS.parent
MAKE, WITHOUT_KAFKA, WITH_KAFKA, FILES = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())
SELFTEST, WATCHING = WITH_KAFKA.split("\n", 1)
TRAIN = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
for _ in range(3):
    dist.all_reduce(torch.ones(8))
dist.destroy_process_group()
"""


def run(block, stack, replacements=(), **variables):
    """Returns the service that the block started, if any, and what its last command printed."""
    service, replacements = None, dict(replacements)
    for line in block.splitlines():
        program, *words = (replacements.get(word, word) for word in shlex.split(line, comments=True))
        assert program == "launchtree"
        if words[-1] == "&":
            service = stack.enter_context(Service(*words[1:-1], command=words[0], **variables))
            replacements["http://127.0.0.1:9464"] = service.url
        else:
            printed = launchtree(*words, **variables).stdout
    return service, printed


def test_make_demo_names_the_slow_rank_without_rust(tmp_path):
    demo, test = (shlex.split(line, comments=True) for line in MAKE.splitlines())
    assert test == ["make", "test"]
    variables = environment(LAUNCHTREE_LISTEN=f"127.0.0.1:{free_port()}", VENV=sys.prefix, MAKEFLAGS="", ARGS="")
    variables["PATH"] = path_with_rust(tmp_path / "bin")
    with open(tmp_path / "out", "w") as out, subprocess.Popen(demo, cwd=ROOT, env=variables, stdout=out) as make:
        try:
            wait_until(lambda: variables["LAUNCHTREE_LISTEN"] in (tmp_path / "out").read_text(), 120)
        finally:
            make.terminate()
    assert "rank 2 was slower" in (tmp_path / "out").read_text()


def test_trying_it_without_kafka():
    with ExitStack() as stack:
        assert "its input fetch takes" in run(WITHOUT_KAFKA, stack)[1]


@pytest.mark.long
def test_the_selftest(torch):
    """`make test` runs it once, with `--json`, in tests/cli."""
    with ExitStack() as stack:
        assert " passed, 0 failed, " in run(SELFTEST, stack)[1]


def test_watching_a_real_job(kafka, prefix, torch, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "torchrun").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m torch.distributed.run "$@"\n')
    (tmp_path / "torchrun").chmod(0o755)
    replacements = {"localhost:9092": kafka.brokers, "train.py": str(tmp_path / "train.py")}
    variables = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PET_MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with ExitStack() as stack:
        service, _ = run(WATCHING, stack, replacements, LAUNCHTREE_PREFIX=prefix, **variables)
        wait_until(lambda: service.total("launchtree_collectives_total", training_job="my-job", op="all_reduce") == 6)


def test_analysing_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    report, compare = FILES.splitlines()
    with ExitStack() as stack:
        assert "straggler (device)" in run(report, stack, {"report.html": str(tmp_path / "report.html")})[1]
        assert "longer than A's, most of all in wait" in run(compare, stack)[1]
    assert "rank 1 was slower" in (tmp_path / "report.html").read_text()
