"""Flags that several commands share. Each flag also has a LAUNCHTREE_* variable."""

import os
from collections.abc import Callable
from math import isnan
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from launchtree.broker._connection import CODECS, DEFAULT_PREFIX, Connection
from launchtree.broker._security import MECHANISMS, PROTOCOLS, Security
from launchtree.cli import _values

F = TypeVar("F", bound=Callable[..., Any])


class Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number", param, ctx) if isnan(number) else number


SECONDS = Number(0, 10**7, min_open=True)


def option(flag: str, *names: str, **settings: Any) -> Callable[[F], F]:
    variable = "LAUNCHTREE_" + flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, show_default=True, **settings)


def _checked(check: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    def callback(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
        try:
            return None if value is None else check(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
job = option(
    "--job", callback=_checked(_values.job_name), help="The job's name. By default, the folder's or the file's."
)
bootstrap_servers = option(
    "--brokers", metavar="HOST:PORT,...", callback=_checked(_values.brokers), help="Kafka's bootstrap servers."
)
prefix = option("--prefix", default=DEFAULT_PREFIX, help="Names all topics and consumer groups.")
url = option("--url", metavar="URL", help="The base URL of a service that runs without Kafka.")
listen = option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:9464",
    callback=_checked(_values.address),
    help="Where to serve HTTP.",
)


def _export(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if context.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE:
        os.environ[str(parameter.envvar)] = value or ""


def brokers(command: F) -> F:
    """--brokers, and the flags for security and compression. Those set their variables, for every `Connection`."""
    file = click.Path(readable=False)
    for name, kind, text in [
        ("ssl_key_file", file, "The client certificate's key, if it is not in the same file."),
        ("ssl_cert_file", file, "A client certificate for Kafka, as PEM."),
        ("ssl_ca_file", file, "Who may sign the brokers' certificates, as PEM. By default, whom the system trusts."),
        ("sasl_username", str, "The user. The password is in LAUNCHTREE_SASL_PASSWORD or its _FILE twin."),
        (
            "sasl_mechanism",
            click.Choice(MECHANISMS, case_sensitive=False),
            "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.",
        ),
        (
            "security_protocol",
            click.Choice(PROTOCOLS, case_sensitive=False),
            "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, as Kafka's listener has it.",
        ),
    ]:
        command = option(
            f"--{name.replace('_', '-')}",
            type=kind,
            metavar="PATH" if kind is file else "NAME",
            default=getattr(Security, name),
            callback=_export,
            expose_value=False,
            help=text,
        )(command)
    command = option(
        "--compression",
        type=click.Choice(CODECS, case_sensitive=False),
        metavar="NAME",
        callback=_export,
        expose_value=False,
        help="For what is written to Kafka: zstd (the default), lz4, snappy, gzip or none.",
    )(command)
    return bootstrap_servers(command)


def one_of(**values: Any) -> str:
    """Which of some exclusive flags applies. One on the command line beats another's variable."""
    context = click.get_current_context()
    given = [name for name, value in values.items() if value]
    typed = [name for name in given if context.get_parameter_source(name) is ParameterSource.COMMANDLINE]
    if len(typed or given) != 1:
        raise click.UsageError("give exactly one of " + ", ".join(f"--{name}" for name in values))
    return (typed or given)[0]


def connection(brokers: str, prefix: str) -> Connection:
    chosen = Connection(brokers, prefix)
    chosen.client_options()  # A setting that cannot work ends the command before it starts anything.
    return chosen
