"""Builds deploy/Dockerfile with buildah, without a registry or a container engine.

The base is a minimal Debian from debootstrap. `python -m tests.deploy.image` fetches it ahead of the tests.
"""

import json
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.components.kafka import CACHE

ROOT = Path(__file__).resolve().parents[2]
_SUITE = "bookworm"
_BASE = CACHE / f"base-{_SUITE}.tar"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


def base_archive():
    if not _BASE.exists():
        _BASE.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_BASE.parent) as folder:
            root, archive = Path(folder, "root"), Path(folder, "base.tar")
            run("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", _SUITE, root)
            unused = ["dev/*", "var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"]
            run("tar", "-C", root, "-cf", archive, *(f"--exclude=./{path}" for path in unused), ".")
            archive.rename(_BASE)
    return _BASE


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
    return [f"--secret=id={name},src={path}" for name, path in secrets.items()]


class Image:
    """The image and one container of it, in a store of their own under `folder`."""

    def __init__(self, folder):
        self._buildah = ["buildah", f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
        base = self.buildah("from", "scratch")
        self.buildah("add", base, base_archive(), "/")
        self.buildah("config", "--env=PATH=/usr/bin:/bin", base)
        self.buildah("commit", "--rm", base, "base")
        # Only Docker's format has a health check.
        options = ["--isolation=chroot", "--pull-never", "--format=docker", "--build-arg=BASE=base", "--tag=launchtree"]
        self.buildah("bud", *options, *_pip_secrets(folder), f"--file={ROOT}/deploy/Dockerfile", ROOT)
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
    base_archive()
