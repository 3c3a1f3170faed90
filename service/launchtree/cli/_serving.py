"""Runs an engine behind the HTTP routes until SIGTERM or SIGINT."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable

import click
from aiohttp import web
from aiohttp.http import HttpProcessingError

from launchtree.broker._secrets import SettingError, http_token
from launchtree.web._gate import Gate
from launchtree.web._routes import Engine, application

_log = logging.getLogger(__name__)
_YOUNG_OBJECTS = 20_000
_STOP_SECONDS = 5
"""With the time that clients get to close, this stays within Docker's ten seconds."""


def run_service(engine: Engine, listen: tuple[str, int], listening: Callable[[str], None]) -> None:
    try:
        token = http_token()
    except SettingError as error:
        raise click.ClickException(str(error)) from None
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)
    # The caches are many lists that live long and form no cycles. By default the collector would keep walking them.
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    asyncio.run(_serve(engine, listen, token, listening))


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs the line at which a request is malformed, and that may be the one with the token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def _serve(engine: Engine, listen: tuple[str, int], token: str | None, listening: Callable[[str], None]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    gate = Gate()
    runner = web.AppRunner(application(engine, token, gate), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            host, port = await gate.open(runner, *listen)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise click.ClickException(
                f"cannot listen on {listen[0]}:{listen[1]}: {cause}; choose with --listen"
            ) from None
        listening(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        running, stopping = asyncio.ensure_future(engine.run(stop)), asyncio.ensure_future(stop.wait())
        await asyncio.wait([running, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        try:
            await asyncio.wait_for(running, _STOP_SECONDS)
        except asyncio.TimeoutError:
            _log.warning("stopped without an answer from Kafka; the next owner repeats the last records")
    finally:
        gate.close()
        await runner.cleanup()
