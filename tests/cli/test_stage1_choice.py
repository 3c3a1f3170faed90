"""The log and a metric say which stage 1 runs."""

import pytest

from tests.serving import Service


def said(*arguments, **variables):
    with Service(*arguments, **variables) as service:
        (line,) = (line[line.index("stage 1") :] for line in service.log.splitlines() if "stage 1" in line)
        (sample,) = service.samples("launchtree_stage1_info")
    assert sample.value == 1
    return line, sample.labels["implementation"]


@pytest.mark.parametrize(("flags", "variables"), [([], {}), (["--native"], {"LAUNCHTREE_NATIVE": "false"})])
def test_the_native_one_runs_where_it_is_installed(native, flags, variables):
    assert said(*flags, **variables) == ("stage 1 is native", "native")


@pytest.mark.parametrize(("flags", "variables"), [(["--no-native"], {}), ([], {"LAUNCHTREE_NATIVE": "false"})])
def test_it_can_be_switched_off(flags, variables):
    assert said(*flags, **variables) == ("stage 1 runs in Python: the native one is switched off", "python")


def test_one_of_another_release_is_not_used(tmp_path):
    (tmp_path / "launchtree_native.py").write_text("REVISION = -1")
    line = "stage 1 runs in Python: launchtree-native is of another release"
    assert said(PYTHONPATH=str(tmp_path)) == (line, "python")
