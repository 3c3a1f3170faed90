"""Builds deploy/Dockerfile with buildah, without a registry or a container engine.

BASE and RUST are minimal Debians from debootstrap. As with the default images, the first has no compiler and the
second no Python. `python -m tests.deploy.image` fetches them ahead of the tests.
"""

import json
import os
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

from tests.components.kafka import CACHE

ROOT = Path(__file__).resolve().parents[2]
_SUITE = "bookworm"
_PACKAGES = {"base": "python3,python3-venv", "rust": "cargo-web,gcc,libc6-dev"}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


def _archive(name):
    kept = CACHE / f"{name}-{_SUITE}.tar"
    if not kept.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            root, archive = Path(folder, "root"), Path(folder, "root.tar")
            run("debootstrap", "--variant=minbase", f"--include={_PACKAGES[name]},ca-certificates", _SUITE, root)
            unused = ["dev/*", "var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"]
            run("tar", "-C", root, "-cf", archive, *(f"--exclude=./{path}" for path in unused), ".")
            archive.rename(kept)
    return kept


def _pip_secrets(folder):
    """Lets the build reach the index that this machine's pip uses, trusting whom that trusts."""
    listed = (line.split("=", 1) for line in run(sys.executable, "-m", "pip", "config", "list").splitlines())
    settings = {name.rpartition(".")[2]: value.strip("'") for name, value in listed}
    lines = ["[global]", *(f"{name} = {settings[name]}" for name in ("index-url", "proxy") if name in settings)]
    secrets = {"pip-config": folder / "pip.conf"}
    if trusted := settings.get("cert") or ssl.get_default_verify_paths().cafile:
        lines.append("cert = /run/secrets/pip-ca")
        secrets["pip-ca"] = trusted
    secrets["pip-config"].write_text("\n".join(lines))
    return secrets


def _cargo_secrets(folder):
    """The same for cargo. Its own settings name a mirror, if there is one."""
    own = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"), "config.toml")
    settings = tomllib.loads(own.read_text()) if own.exists() else {}
    http = settings.setdefault("http", {})
    secrets = {"cargo-config": folder / "cargo.toml"}
    if trusted := http.get("cainfo") or ssl.get_default_verify_paths().cafile:
        http["cainfo"] = "/run/secrets/cargo-ca"
        secrets["cargo-ca"] = trusted
    tables = {"http": http} | {f'source."{name}"': source for name, source in settings.get("source", {}).items()}
    lines = [f"{table}.{key} = {json.dumps(value)}" for table, keys in tables.items() for key, value in keys.items()]
    # Optimising takes most of the time, and the other tests have an optimised build.
    lines.append("profile.release = { opt-level = 0, lto = false, codegen-units = 16 }")
    secrets["cargo-config"].write_text("\n".join(lines))
    return secrets


class Image:
    """The image and one container of it, in a store of their own under `folder`."""

    def __init__(self, folder):
        self._buildah = ["buildah", f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
        for name in _PACKAGES:
            container = self.buildah("from", "scratch")
            self.buildah("add", container, _archive(name), "/")
            self.buildah("config", "--env=PATH=/usr/bin:/bin", container)
            self.buildah("commit", "--rm", container, name)
        # Only Docker's format has a health check.
        options = ["--isolation=chroot", "--pull-never", "--format=docker", "--tag=launchtree"]
        options += [f"--build-arg={name.upper()}={name}" for name in _PACKAGES]
        secrets = _pip_secrets(folder) | _cargo_secrets(folder)
        options += [f"--secret=id={name},src={path}" for name, path in secrets.items()]
        self.buildah("bud", *options, f"--file={ROOT}/deploy/Dockerfile", ROOT)
        self.config = json.loads(self.buildah("inspect", "--type=image", "launchtree"))["Docker"]["config"]
        self._container = self.buildah("from", "--pull-never", "launchtree")
        self.files = Path(self.buildah("mount", self._container))

    def buildah(self, *arguments):
        return run(*self._buildah, *arguments)

    def command(self, *arguments, **variables):
        """What runs `arguments` in the container, as the image's user. It shares this machine's network."""
        settings = [f"--env={name}={value}" for name, value in variables.items()]
        return [*self._buildah, "run", "--isolation=chroot", *settings, self._container, "--", *arguments]

    def remove(self):
        self.buildah("rm", "--all")
        self.buildah("rmi", "--all", "--force")


if __name__ == "__main__":
    for name in _PACKAGES:
        _archive(name)
