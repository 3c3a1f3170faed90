"""Whatever users call their things, it is shown as text: it ends no label or line, and no terminal obeys it."""

import json
import subprocess

import pytest
from msgspec.structs import replace

from launchtree.wire._encoding import encode_compact, encode_readable
from launchtree.wire._events import Operator, Snapshot
from tests.components import wait_until
from tests.core.making import collective, frame, ran
from tests.serving import Service, launchtree

AWKWARD = '"} 1\\\n\r\x1b[2J\x9b\u202e[/red]<b>%s{0}:x:训'
SHOWN = '"} 1\\\\n\\r\\x1b[2J\\x9b\\u202e[/red]<b>%s{0}:x:训'
JOB, NODE, GROUP, OP, OPERATOR, TENSOR, REASON = (
    f"{name}{AWKWARD}" for name in ("job", "node", "group", "op", "operator", "tensor", "reason")
)


def frames():
    """Rank 2 disagrees on a collective's size, and an operator changes each rank's watched tensor."""
    before = Snapshot(7, 50, 0, TENSOR, OPERATOR, 1, after=False, checksum=1)
    for rank in range(3):
        info = {"op": OP, "group": GROUP, "group_size": 3, "seq": 0, "bytes": 16 if rank == 2 else 8}
        events = [*collective(10, 1, info=info), ran(1, 20, 30), Operator(7, 40, 60, OPERATOR, "execute")]
        events += [before, replace(before, time_ns=55, after=True, checksum=2)]
        yield frame(0, events, rank=rank, job=JOB, world_size=3, node=NODE, dropped={REASON: 1})


def shown_in(text):
    assert all(line.isprintable() for line in text.split("\n"))
    names = ("job", "node", "group", "op", "operator", "tensor", "reason")
    return {name for name in names if f"{name}{SHOWN}" in text}


@pytest.fixture(scope="module")
def service():
    with Service() as service:
        for each in frames():
            assert service.request("/v1/frames", encode_compact(each))[0] == 200
        wait_until(lambda: service.findings(kind="mismatch") and service.findings(kind="tensor_changed"), 60)
        yield service


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a\n\x1b[2J[red].jsonl"
    path.write_bytes(b"\n".join(map(encode_readable, frames())))
    return path


def test_labels_hold_the_names_exactly(service):
    for metric, labels, count in [
        ("rank_info", {"node": NODE}, 3),
        ("collectives_total", {"op": OP}, 3),
        ("operator_calls_total", {"operator": OPERATOR}, 3),
        ("dropped_total", {"reason": REASON}, 3),
    ]:
        assert service.total(f"launchtree_{metric}", training_job=JOB, **labels) == count


def test_prometheus_accepts_them(service, promtool):
    text = service.request("/metrics")[1].encode()
    checked = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_the_log_has_one_printable_line_for_each_message(service):
    assert service.request("/v1/frames", json.dumps({AWKWARD: 1, "version": AWKWARD}).encode())[0] == 400
    assert shown_in(service.log) >= {"job", "group", "op", "operator", "tensor"}
    assert all(line[:4].isdigit() for line in service.log.splitlines())


def test_tables_and_notes_show_them_as_text(path):
    done = launchtree("report", path)
    assert shown_in(done.stdout) == {"job", "node", "group", "op", "operator", "tensor", "reason"}
    assert "a\\n\\x1b[2J[red].jsonl" in done.stderr


def test_json_holds_them_exactly(path):
    trees = [json.loads(line) for line in launchtree("trees", path).stdout.split("\n")[:-1]]
    assert [(tree["job"], tree["group"], tree["op"]) for tree in trees] == [(JOB, GROUP, OP)] * 3
