"""Clients that are idle, slow or gone cost the service little, and keep nobody else out."""

import asyncio
import gzip
import threading
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import http_parser, web

from launchtree.stream._embedded import Embedded
from launchtree.web import _routes as routes
from launchtree.web._gate import Gate
from launchtree.wire._unpacking import Unpacker

POST = b"POST /v1/frames HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\n"


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode()


@asynccontextmanager
async def serving(gate, token=None):
    runner = web.AppRunner(routes.application(Embedded(detail=False), token, gate), shutdown_timeout=1)
    await runner.setup()
    address, writers = await gate.open(runner, "127.0.0.1", 0), []

    async def connect(first=b""):
        reader, writer = await asyncio.open_connection(*address)
        writers.append(writer)
        writer.write(first)
        return reader, writer

    try:
        yield connect, "http://{}:{}".format(*address)
    finally:
        for writer in writers:
            writer.close()
        gate.close()
        await runner.cleanup()


def run(scenario):
    asyncio.run(asyncio.wait_for(scenario, 60))


@pytest.mark.parametrize(
    ("first", "drip"),
    [(b"", b""), (get("/healthz"), b""), (b"GET / HTTP/1.1\r\nX-Slow: ", b"x"), (POST, b"x")],
    ids=["idle", "idle-after-a-request", "slow-head", "slow-body"],
)
def test_a_connection_that_gets_nowhere_is_cut(first, drip, caplog):
    async def scenario():
        async with serving(gate := Gate(period_seconds=0.3)) as (connect, _):
            reader, writer = await connect(first)
            ended = asyncio.ensure_future(reader.read())
            while not ended.done():
                writer.write(drip)
                await asyncio.wait([ended], timeout=0.1)
            assert isinstance(ended.exception(), ConnectionError | None)
            assert gate.closed == {"timeout": 1, "limit": 0}

    run(scenario())
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_at_the_limit_the_quietest_connection_makes_way():
    async def scenario():
        async with serving(Gate(most=4)) as (connect, url), aiohttp.ClientSession() as session:
            reader, writer = await connect()
            for _ in range(10):
                await connect()
                writer.write(get("/healthz"))
                await reader.readuntil(b"ok\n")
            text = await (await session.get(f"{url}/metrics")).text()
            assert 'launchtree_http_connections_closed_total{reason="limit"} 8.0' in text

    run(scenario())


@pytest.mark.parametrize("what", ["answers", "bodies"])
def test_unread_answers_and_unfinished_bodies_share_a_budget(what, monkeypatch):
    size = 15 * 10**6
    monkeypatch.setattr(routes, "render", lambda _: bytes(size))
    first = get("/metrics") if what == "answers" else POST.replace(b"1000", b"16000000") + bytes(size)

    async def scenario():
        async with serving(gate := Gate()) as (connect, url), aiohttp.ClientSession() as session:
            for _ in range(40):
                await connect(first)
            while gate.closed["limit"] < 20:
                await asyncio.sleep(0.05)
            assert (await session.get(f"{url}/healthz")).status == 200

    run(scenario())


def test_answers_that_are_read_use_up_no_budget(monkeypatch):
    monkeypatch.setattr(routes, "render", lambda _: bytes(15 * 10**6))

    async def scenario():
        async with serving(gate := Gate()) as (connect, _):
            for _ in range(20):
                reader, _ = await connect(get("/metrics"))
                await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(15 * 10**6)
            assert gate.closed["limit"] == 0

    run(scenario())


def test_a_body_is_not_unpacked_without_the_token(monkeypatch):
    unpacked = []
    monkeypatch.setattr(Unpacker, "unpack", lambda *_: unpacked.append("by us") or b"")
    monkeypatch.setattr(http_parser.DeflateBuffer, "feed_data", lambda *_: unpacked.append("by aiohttp"))

    async def scenario():
        async with serving(Gate(), "secret") as (_, url), aiohttp.ClientSession() as session:
            body, headers = gzip.compress(bytes(2**20)), {"Content-Encoding": "gzip"}
            assert (await session.post(f"{url}/v1/frames", data=body, headers=headers)).status == 401
            assert not unpacked
            await session.post(f"{url}/v1/frames", data=body, headers=headers | {"Authorization": "Bearer secret"})
            assert unpacked == ["by us"]

    run(scenario())


def test_a_scrape_that_was_given_up_is_not_rendered(monkeypatch):
    rendered, go_on = [], threading.Event()
    monkeypatch.setattr(routes, "render", lambda _: (rendered.append(1), go_on.wait(30), b"done")[-1])

    async def scenario():
        async with serving(Gate()) as (connect, _):
            first, _ = await connect(get("/metrics"))
            for _ in range(5):
                reader, writer = await connect(get("/metrics"))
                writer.write_eof()
                assert await reader.read() == b""
            go_on.set()
            last, _ = await connect(get("/metrics"))
            await asyncio.gather(first.readuntil(b"done"), last.readuntil(b"done"))

    run(scenario())
    assert len(rendered) == 2
