"""`launchtree run`: it prepares the environment and becomes the job's launcher. Each flag only sets its variable.

A setting that cannot work costs the job its watching, and never its start.
"""

import os
import re
import signal
import sys
from contextlib import suppress
from getopt import GetoptError, getopt
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from launchtree import producer
from launchtree.broker._connection import Connection
from launchtree.broker._errors import BrokerError
from launchtree.cli import _values as values
from launchtree.cli._terminal import warn
from launchtree.producer._lifecycle import is_disabled, is_set
from launchtree.producer.transport._sinks import DeliveryError, HttpSink
from launchtree.producer.witness._folder import VARIABLE
from launchtree.producer.witness._witness import start_witness

FLAGS = (
    *("brokers=", "url=", "prefix=", "job=", "off-file=", "compression="),
    *("security-protocol=", "sasl-mechanism=", "sasl-username=", "ssl-ca-file=", "ssl-cert-file=", "ssl-key-file="),
    *("stacks", "no-stacks", "sampling", "no-sampling", "strict", "no-strict"),
)
_STARTUP = Path(producer.__file__).with_name("_startup")
_DESTINATIONS = ("LAUNCHTREE_BROKERS", "LAUNCHTREE_URL")
_USAGE = 2


def launch(arguments: list[str]) -> None:
    """Returns only if it is asked for help."""
    try:
        flags, command = getopt(arguments, "h", [*FLAGS, "help"])
    except GetoptError as error:
        _refuse(error, _USAGE)
    if any(flag in ("-h", "--help") for flag, _ in flags):
        return
    if not command:
        _refuse("give the job's command, as in: launchtree run -- torchrun train.py", _USAGE)
    if not is_disabled():
        _export(dict(_setting(flag.removeprefix("--"), value) for flag, value in flags))
        try:
            _check_settings()
        except (ValueError, BrokerError, DeliveryError) as error:
            if is_set("LAUNCHTREE_STRICT"):
                _refuse(error, _USAGE if isinstance(error, ValueError) else 1)
            _say(f"the job runs unwatched: {error}")
            os.environ["LAUNCHTREE_DISABLE"] = "1"
        else:
            _watch()
    _become(command)


def _setting(flag: str, value: str) -> tuple[str, str]:
    variable = "LAUNCHTREE_" + flag.removeprefix("no-").replace("-", "_").upper()
    return variable, value if f"{flag}=" in FLAGS else "0" if flag.startswith("no-") else "1"


def _export(typed: dict[str, str]) -> None:
    """A destination on the command line beats the other's variable."""
    if any(map(typed.get, _DESTINATIONS)):
        for name in _DESTINATIONS:
            os.environ.pop(name, None)
    os.environ.update(typed)


def _check_settings() -> None:
    brokers, url = (os.environ.get(name, "") for name in _DESTINATIONS)
    if bool(brokers) == bool(url):
        raise ValueError("give exactly one of --brokers, --url")
    if job := os.environ.get("LAUNCHTREE_JOB"):
        values.job_name(job)
    if url:
        HttpSink(url)
    elif find_spec("aiokafka") is None:
        raise BrokerError("--brokers needs the package aiokafka")
    elif not re.fullmatch(r"[A-Za-z0-9._-]*", os.environ.get("LAUNCHTREE_PREFIX", "")):
        raise ValueError("a prefix has only letters, digits, dots, hyphens and underscores")
    else:
        Connection(values.brokers(brokers)).client_options()


def _watch() -> None:
    os.environ.pop(VARIABLE, None)
    try:
        os.environ[VARIABLE] = start_witness(dict(os.environ))
    except OSError as error:
        _say(f"no witness can start ({error}), so a rank that is killed will only be seen to vanish")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))


def _become(command: list[str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        _refuse(f"cannot run {command[0]!r}: {cause}", 127 if isinstance(error, FileNotFoundError) else 126)


def _refuse(cause: object, status: int) -> NoReturn:
    _say(cause)
    sys.exit(status)


def _say(what: object) -> None:
    with suppress(OSError, AttributeError):  # Standard error is full or closed.
        warn(f"launchtree: {what}")
