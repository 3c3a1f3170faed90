"""The `launchtree` command. Whatever is the user's to fix ends in one line on standard error."""

import logging
import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from launchtree.broker._topics import BrokerError
from launchtree.cli._terminal import warn
from launchtree.importers._trace import InputError
from launchtree.producer.transport._sinks import DeliveryError

_MODULES = {
    **dict.fromkeys(("demo", "serve", "topics"), "service"),
    **dict.fromkeys(("replay", "trees"), "files"),
    **{name: name for name in ("run", "simulate", "report", "compare", "export", "status", "doctor", "selftest")},
}


class _Commands(UserDict[str, Any]):
    """Imports a command when it is asked for, so that each loads only what it needs."""

    def __getitem__(self, name: str) -> Any:
        return getattr(import_module(f"launchtree.cli.commands._{self.data[name]}"), name)


@click.group(commands=_Commands(_MODULES), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="launchtree")
def launchtree() -> None:
    """Say whether a distributed training job is slow or stuck, which rank, and why."""


def main() -> None:
    logging.getLogger("aiokafka").addHandler(logging.NullHandler())
    try:
        sys.exit(launchtree.main(sys.argv[1:] or ["--help"], prog_name="launchtree", standalone_mode=False))
    except (InputError, BrokerError, DeliveryError, OSError) as error:
        warn(f"launchtree: {error}")
        sys.exit(1)
    except click.ClickException as error:
        warn(f"launchtree: {error.format_message()}")
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
