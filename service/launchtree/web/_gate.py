"""Limits on HTTP connections, so that idle or slow ones cannot use up the files that Kafka's connections also need.

A connection has one period to send a request's head, one for its body and the answer, and one to take that answer and
begin again. When there is no room, the one that has been quiet longest goes, so a probe or a scrape always gets in.
Requests that are half read and answers that are not taken share a budget of memory, past which the largest goes.
"""

import asyncio
import resource
import time
from collections import Counter

from aiohttp import web
from aiohttp.typedefs import Handler

_PERIOD_SECONDS = 90
"""Longer than a scrape interval, and than the minute for which proxies keep an idle connection."""
_MOST = 4096
_MOST_BYTES = 2**27
_OTHER_FILES = 384
"""With those that one turn of the event loop accepts."""


def _most_connections() -> int:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST if files == resource.RLIM_INFINITY else min(_MOST, max(files - _OTHER_FILES, files // 4))


class Gate:
    def __init__(self, most: int | None = None, period_seconds: float = _PERIOD_SECONDS) -> None:
        self.closed = Counter(timeout=0, limit=0)
        self._most = most or _most_connections()
        self._period_seconds = period_seconds
        self._deadlines: dict[asyncio.Transport, float] = {}
        """The nearest first."""
        self._held: Counter[asyncio.Transport] = Counter()
        self._held_bytes = 0
        self._server: asyncio.Server | None = None
        self._timer: asyncio.TimerHandle | None = None

        @web.middleware
        async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._renew(request.transport)
            try:
                return await handler(request)
            finally:
                self._renew(request.transport)
                self.release(request.transport)

        self.middleware = middleware

    async def open(self, runner: web.AppRunner, host: str, port: int) -> tuple[str, int]:
        """Returns the address that it listens on."""
        handlers = runner.server
        assert handlers is not None
        self._server = await asyncio.get_running_loop().create_server(lambda: _Connection(self, handlers()), host, port)
        self._sweep()
        host, port = self._server.sockets[0].getsockname()[:2]
        return host, port

    def close(self) -> None:
        if self._server and self._timer:
            self._server.close()
            self._timer.cancel()

    def admit(self, transport: asyncio.Transport) -> None:
        if len(self._deadlines) >= self._most:
            self._cut(next(iter(self._deadlines)), "limit")
        self._deadlines[transport] = time.monotonic() + self._period_seconds

    def forget(self, transport: asyncio.Transport) -> None:
        self._deadlines.pop(transport, None)
        self.release(transport)

    def hold(self, transport: asyncio.Transport, size: int) -> None:
        self._held[transport] += size
        self._held_bytes += size
        while self._held_bytes > _MOST_BYTES and len(self._held) > 1:
            self._cut(max(self._held.keys() - {transport}, key=self._held.__getitem__), "limit")

    def release(self, transport: asyncio.Transport | None) -> None:
        self._held_bytes -= self._held.pop(transport, 0) if transport else 0

    def _renew(self, transport: asyncio.Transport | None) -> None:
        if transport and self._deadlines.pop(transport, None):
            self._deadlines[transport] = time.monotonic() + self._period_seconds

    def _sweep(self) -> None:
        while self._deadlines and next(iter(self._deadlines.values())) <= time.monotonic():
            self._cut(next(iter(self._deadlines)), "timeout")
        self._timer = asyncio.get_running_loop().call_later(self._period_seconds / 10, self._sweep)

    def _cut(self, transport: asyncio.Transport, reason: str) -> None:
        self.forget(transport)
        self.closed[reason] += 1
        transport.abort()


class _Connection(asyncio.Protocol):
    """aiohttp's protocol, with the gate told of its beginning and its end."""

    def __init__(self, gate: Gate, handler: asyncio.Protocol) -> None:
        self._gate, self._handler = gate, handler

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._gate.admit(transport)
        self._handler.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._gate.forget(self._transport)
        self._handler.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._gate.hold(self._transport, len(data))
        self._handler.data_received(data)

    def eof_received(self) -> bool | None:
        return self._handler.eof_received()

    def pause_writing(self) -> None:
        self._gate.hold(self._transport, self._transport.get_write_buffer_size())
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._gate.release(self._transport)
        self._handler.resume_writing()
