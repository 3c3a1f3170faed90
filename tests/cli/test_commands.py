import gzip
import json
import socket

import pytest

from launchtree.wire._encoding import encode_readable
from tests.components import free_port, wait_until
from tests.core.making import collective, frame
from tests.running import RECORDED
from tests.serving import Service, launchtree

HEALTHY = RECORDED / "nccl-ddp-healthy"
TRACE = gzip.decompress((HEALTHY / "rank0.pt.trace.json.gz").read_bytes())


def test_trees_are_json_lines_with_the_documented_keys_and_notes_go_to_standard_error():
    done = launchtree("trees", HEALTHY)
    trees = [json.loads(line) for line in done.stdout.splitlines()]
    assert len({tree["id"] for tree in trees}) == 4 * 8 * 2
    keys = "id job rank thread launch_id run name op group bytes begin_ns end_ns device_begin_ns device_end_ns"
    assert all(trees[0][key] is not None for key in keys.split())
    assert {"device", "stream", "task"} <= trees[0]["communications"][0]["tasks"][0].keys()
    assert done.stderr.count("rank3.pt.trace.json.gz") == 1


def test_each_flag_has_a_variable():
    report = json.loads(launchtree("report", HEALTHY, LAUNCHTREE_JSON="1", LAUNCHTREE_JOB="named").stdout)
    assert {"findings", "steps", "operators", "dropped"} <= report.keys()
    assert [(job["job"], job["ranks"]) for job in report["jobs"]] == [("named", [0, 1, 2, 3])]


@pytest.mark.parametrize("content", [b"", TRACE[:5000], b'{"a": 1}', b"{]"], ids=["empty", "cut", "other", "invalid"])
def test_a_bad_file_gives_one_line_that_names_it(tmp_path, content):
    (tmp_path / "bad.json").write_bytes(content)
    done = launchtree("report", tmp_path / "bad.json", check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "bad.json" in line) == (1, "", True)


def test_a_bad_file_in_a_folder_loses_nothing_else(tmp_path):
    (tmp_path / "rank0.pt.trace.json").write_bytes(TRACE)
    (tmp_path / "rank1.pt.trace.json").write_bytes(TRACE.replace(b'"rank": 0', b'"rank": 1')[:50_000])
    done = launchtree("report", tmp_path, "--json", check=False)
    assert (done.returncode, json.loads(done.stdout)["jobs"][0]["trees"]) == (1, 16)
    assert "rank1.pt.trace.json" in done.stderr.splitlines()[-1]


def test_names_stay_text_in_tables(tmp_path):
    (tmp_path / "f.jsonl").write_bytes(
        encode_readable(frame(0, collective(0, 1, info={"op": "[red]x"}), job="\x1b[2Jj\n"))
    )
    shown = launchtree("report", tmp_path / "f.jsonl").stdout
    assert ("\x1b" in shown, r"\x1b[2Jj\n" in shown, "[red]x" in shown) == (False, True, True)


def test_replay_needs_one_destination_that_answers():
    assert "--brokers, --url" in launchtree("replay", HEALTHY, check=False).stderr
    nowhere = f"127.0.0.1:{free_port()}"
    done = launchtree("replay", HEALTHY, "--brokers", nowhere, check=False)
    assert (done.returncode, nowhere in done.stderr.splitlines()[-1], "Traceback" in done.stderr) == (1, True, False)


def test_a_port_in_use_gives_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = launchtree("serve", "--listen", f"127.0.0.1:{taken.getsockname()[1]}", check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "in use" in line) == (1, True)


def test_the_demo_says_where_to_look_and_keeps_serving():
    with Service(command="demo") as demo:
        wait_until(lambda: f"Open {demo.url}" in demo.log)
        assert demo.total("launchtree_trees_total", training_job="demo") == 64
        (finding,) = demo.findings(job="demo")
        assert (finding["kind"], finding["ranks"], finding["cause"]) == ("straggler", [2], "input")
        assert finding["summary"] in demo.log
        jobs = {line["job"]: (line["state"], line["concern"]) for line in demo.json("/v1/overview")}
        assert jobs == {
            "demo": ("finished", "ended_badly"),
            "simulated-crash": ("failed", "critical"),
            "simulated-hang": ("running", "warning"),
            "simulated-slow": ("running", "warning"),
            "simulated-healthy": ("running", None),
        }
        assert [node["node"] for node in demo.json("/v1/nodes") if node["suspect"]] == ["simulated-node-3"]
        assert "are made up" in demo.request("/?job=demo")[1]
        assert demo.stop() == 0


@pytest.mark.parametrize(("command", "flag"), [("report", "--html"), ("export", "--out")])
def test_a_file_that_cannot_be_written_is_named_and_loses_nothing_else(tmp_path, command, flag):
    done = launchtree(command, HEALTHY, flag, tmp_path / "no" / "file", check=False)
    said = f"launchtree: cannot write {tmp_path}/no/file: there is no folder {tmp_path}/no"
    assert (done.returncode, done.stderr.splitlines()[-1], "No findings" in done.stdout) == (1, said, flag == "--html")
