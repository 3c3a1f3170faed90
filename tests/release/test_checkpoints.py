"""What a release stored opens whole, and going on from it gives what that release's unbroken run gave."""

import json

import msgspec
import pytest

from launchtree.stream._checkpoints import from_records
from tests.release.checkpoints import Run, goldens_in
from tests.release.jobs import shelved_compute
from tests.release.released import PINNED, lost

CASES = {f"{folder.name}-{name}": golden for folder in PINNED for name, golden in goldens_in(folder).items()}
STARTS_STEP, MISSING, SHELVES = 6, 7, 7
SETS = ("replaced", "stalled", "disputed", "signatures", "dtypes", "peers", "lap")
IDENTITY = ("kind", "job", "attempt", "ranks", "cause", "severity", "lost_ns", "opened_ns", "resolution", "summary")


@pytest.fixture(params=CASES)
def golden(request):
    return CASES[request.param]


def gathered(outputs):
    return {
        "trees": {tree["id"]: tree for output in outputs for tree in json.loads(output.trees)},
        "steps": dict(enumerate(step for output in outputs for step in output.steps)),
        "findings": {f["id"]: {key: f[key] for key in IDENTITY} for output in outputs for f in output.findings},
    }


def verdicts(findings):
    return sorted((f["kind"], f["ranks"], f["resolution"]) for f in findings.values())


def unordered(value, field=None):
    if isinstance(value, dict):
        return {key: unordered(inner, key) for key, inner in value.items()}
    return sorted(value, key=repr) if field in SETS else value


def without_leftovers(piece):
    """Two fields can hold an old value where, as their structs say, they mean nothing."""
    if not isinstance(piece, dict):
        return piece
    for tree in piece.get("trees", ()):
        tree[STARTS_STEP] &= tree[MISSING] > 0
    for rank in piece["members"].keys() - piece["stalled"] if "members" in piece else ():
        piece["members"][rank]["stalled_ns"] = None
    if "findings" in piece:  # a migration may file one under another subject
        piece["findings"] = {finding["id"]: finding for finding in piece["findings"].values()}
    return piece


def without_later_fields(old, new):
    """A struct that is stored by position has since got fields at its end, which hold no value here."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: without_later_fields(old.get(key), inner) for key, inner in new.items()}
    if isinstance(old, list) and isinstance(new, list) and not any(new[len(old) :]):
        return [without_later_fields(*pair) for pair in zip(old, new, strict=False)]
    return new


def pieces(checkpoint):
    return [
        {
            piece: without_leftovers(unordered(msgspec.msgpack.decode(data)))
            for piece, data in from_records("name", records)
        }
        for records in checkpoint
    ]


def test_going_on_gives_the_trees_steps_and_findings_of_an_unbroken_run(golden):
    """A sentence may have gained an end. A job that the release had not begun is judged by today's rules."""
    for first, checkpoint in golden.checkpoints.items():
        run = Run(checkpoint)
        found = gathered([*(run.consume(*each) for each in golden.frames[first:]), run.end(golden.frames[-1][0])])
        expected = gathered(golden.outputs[first:])
        if not any(pieces(checkpoint)[0]):
            assert verdicts(found.pop("findings")) == verdicts(expected.pop("findings"))
        assert {part: found[part].keys() for part in found} == {part: expected[part].keys() for part in expected}
        for key, finding in expected.get("findings", {}).items():
            found["findings"][key]["summary"] = found["findings"][key]["summary"][: len(finding["summary"])]
        assert lost(expected, found) == []


def test_every_stored_value_comes_through_memory_unchanged(golden):
    for checkpoint in golden.checkpoints.values():
        for old, new in zip(pieces(checkpoint), pieces(Run(checkpoint).checkpoint()), strict=True):
            old = {name: piece for name, piece in old.items() if not has_shelves(piece)}
            assert lost(old, without_later_fields(old, new)) == []


def has_shelves(piece):
    return isinstance(piece, dict) and any(thread[SHELVES:] != [[]] for thread in piece.get("threads", {}).values())


def test_shelved_tasks_become_tasks_like_any_other():
    golden = CASES["c8da8e3-shelved_compute"]
    (checkpoint,) = golden.checkpoints.values()
    ((name, old),) = [(name, piece) for name, piece in pieces(checkpoint)[0].items() if has_shelves(piece)]
    new = pieces(Run(checkpoint).checkpoint())[0][name]
    frames = [one for _, one in shelved_compute()[0] if one.rank == 0]
    sent = [list(msgspec.to_builtins(event)) for one in frames for event in one.events]
    thread, tasks = old["threads"][7], [new["tasks"][at] for at in new["threads"][7][0]]
    assert len(tasks) == len(thread[0]) + sum(shelf[1] for shelf in thread[SHELVES])
    assert [task[0] for task in tasks] == [event for event in sent if event[:2] == [1, 7]][-len(tasks) :]
    assert [task[2] for task in tasks] == [event for event in sent if event[0] == 4][-len(tasks) :]
    assert {tuple(task[3:7]) for task in tasks} == {(True, True, "k", None), (True, True, "k", "matmul")}


@pytest.mark.parametrize("folder", PINNED, ids=lambda folder: folder.name)
def test_each_kind_of_finding_is_open_in_some_checkpoint_and_opens_after_another(folder):
    kinds = json.loads((folder / "interface.json").read_text())["outputs"]["launchtree_findings_total"]["kind"].keys()
    open_in_one, opened_later = set(), set()
    for golden in goldens_in(folder).values():
        for first, checkpoint in golden.checkpoints.items():
            held = {
                f["id"] for job in pieces(checkpoint)[1].values() if "findings" in job for f in job["findings"].values()
            }
            for finding in (finding for output in golden.outputs[first:] for finding in output.findings):
                (open_in_one if finding["id"] in held else opened_later).add(finding["kind"])
    assert open_in_one == opened_later == kinds
