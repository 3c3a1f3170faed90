"""Stands in for a machine with another Rust, or with none."""

import os


def path_with_rust(folder, version=None):
    """A PATH on which Rust's programs only say `version`. Without one they fail, as missing programs do."""
    folder.mkdir()
    for name in ("cargo", "rustc", "maturin", "cc"):
        (folder / name).write_text(
            "#!/bin/sh\n" + (f"echo {name} {version} '(0 2025-01-01)'" if version else "exit 127")
        )
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"
