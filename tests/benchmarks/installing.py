"""Installs the peers in the user's cache, each under a name made from its pinned versions and sources."""

import hashlib
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.components.kafka import CACHE

PEERS = Path(__file__).with_name("peers")


def digest(paths, *more):
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths)) + repr(more).encode()).hexdigest()[:12]


def peers_python():
    """An interpreter that has Quix Streams and HolisticTraceAnalysis."""
    pins = PEERS / "requirements.txt"
    folder = CACHE / f"benchmark-python-{digest([pins], sys.version_info[:2])}"
    if not (folder / "whole").exists():
        with _building(folder):
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            install = ["install", "--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile", "-r", pins]
            subprocess.run([folder / "bin/pip", *install], check=True)
    return folder / "bin/python"


def streams_class_path():
    pom, sources = PEERS / "streams/pom.xml", list(PEERS.glob("streams/*.java"))
    folder = CACHE / f"benchmark-streams-{digest([pom, *sources])}"
    if not (folder / "whole").exists():
        with _building(folder):
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            subprocess.run(["mvn", "-q", "-B", "-f", pom, goal, f"-DoutputDirectory={folder}"], check=True)
            subprocess.run(["javac", "-cp", f"{folder}/*", "-d", folder, *sources], check=True)
    return f"{folder}:{folder}/*"


@contextmanager
def _building(folder):
    print(f"installing into {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    yield
    (folder / "whole").touch()
