"""Small traces, modelled on public bug reports. Each one's `expected.json` says what it is and what is right."""

import json
from collections import Counter
from pathlib import Path

import pytest

from launchtree.cli._tables import print_report
from launchtree.importers._paths import read_paths
from launchtree.web._page import saved_page
from tests.running import run_frames

CASES = Path(__file__).parents[1] / "data" / "field-cases"
COLUMNS = {
    "ranks": lambda tree: tree.rank,
    "ops": lambda tree: tree.op,
    "bytes": lambda tree: tree.bytes,
    "peers": lambda tree: tree.peer,
    "device_spans": lambda tree: [tree.device_begin_ns, tree.device_end_ns],
}


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir() if path.is_dir()))
def test_a_field_case(case, capsys):
    expected, notes = json.loads((CASES / case / "expected.json").read_text()), []
    engine, trees = run_frames(read_paths([CASES / case / "input"], note=notes.append))
    report = engine.report()
    trees = [tree for tree in trees if tree.device_end_ns or not expected.get("ignore_untimed_trees")]
    columns = [name for name in COLUMNS if name in expected]
    rows = Counter(repr([COLUMNS[name](tree) for name in columns]) for tree in trees)
    assert rows == Counter(repr(list(row)) for row in zip(*(expected[name] for name in columns), strict=True))
    assert len(trees) == expected["trees"]

    accused = [(finding.kind, finding.ranks) for finding in report.findings]
    if accused or not (expected.get("or_says_not_compared") and report.not_compared):
        assert accused == [("straggler", [rank]) for rank in expected["stragglers"]]
    if case.startswith(("json-", "not-utf8", "ascend-")):
        warned = Counter(note.partition(": ")[0] for note in notes if not note.startswith("read "))
        assert set(warned.values()) == {1}
    if stray := expected.get("operator_of_no_rank"):
        assert [row.rank for row in report.operators if row.name == stray["name"]] == []
        assert [row.world_size for row in report.jobs] == [stray["world_size"]]
        assert any(note.startswith("passed over") for note in notes)

    print_report(report)
    text, page = capsys.readouterr().out, saved_page(engine.cluster()).decode()
    assert "1970-" not in text + page and " 0 B" not in text
    if expected.get("warns_of_missing_times"):
        assert all("no device times" in each for each in (text, page, " ".join(notes)))
