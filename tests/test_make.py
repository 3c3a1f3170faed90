"""The targets use Rust where there is a new enough one, and work without."""

import subprocess
from pathlib import Path

import pytest

from tests.components.rust import path_with_rust
from tests.serving import environment

ROOT = Path(__file__).resolve().parents[1]
BUILD = "--force-reinstall ./service/native"


@pytest.fixture
def make(tmp_path, rust):
    """Lists what a target would run in a new clone."""
    variables = environment(PATH=path_with_rust(tmp_path / "bin", rust), VENV=str(tmp_path / "venv"), MAKEFLAGS="")
    return lambda target: subprocess.run(
        ["make", "--dry-run", "--no-print-directory", target], cwd=ROOT, env=variables, capture_output=True, text=True
    )


@pytest.mark.parametrize("rust", [None, "1.9.0", "1.84.1"])
def test_without_a_usable_rust_only_make_native_refuses(make):
    for done in map(make, ["demo", "test", "lint", "format", "benchmark", "fuzz", "chaos"]):
        assert (done.returncode, done.stderr) == (0, "")
        assert "service/native" not in done.stdout
    refused = make("native")
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert "rustup" in refused.stderr


@pytest.mark.parametrize("rust", ["1.85.0", "1.100.0-nightly"])
def test_with_rust_what_is_tested_or_measured_is_built_first(make):
    for target in ("native", "test", "benchmark", "fuzz", "chaos"):
        assert BUILD in make(target).stdout
    assert BUILD not in make("demo").stdout
    lint = make("lint").stdout
    assert "cargo fmt" in lint and "cargo clippy" in lint
