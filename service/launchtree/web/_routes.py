"""The HTTP routes."""

import asyncio
from collections.abc import Callable
from typing import Protocol, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from launchtree.core.views._cluster import Cluster
from launchtree.core.views._jobs import AttemptRow
from launchtree.core.views._nodes import nodes_of
from launchtree.metrics._catalogue import HTTP_CLOSED
from launchtree.metrics._exposition import CONTENT_TYPE, render
from launchtree.metrics._snapshot import Snapshot
from launchtree.web._access import requiring
from launchtree.web._bodies import body_of
from launchtree.web._gate import Gate
from launchtree.web._page import served_page
from launchtree.web._perfetto import trace_of_finding
from launchtree.web._templates import POLICY
from launchtree.web._views import VIEWS, BadAddress, NotFound, View, finding_view
from launchtree.wire._decoding import FrameError
from launchtree.wire._findings import Finding

_PAGE_HEADERS = {"Content-Security-Policy": POLICY, "Cache-Control": "no-store"}
_REFRESH_SECONDS = 0.02
_T = TypeVar("_T")


class Engine(Protocol):
    takes_frames: bool

    async def run(self, stop: asyncio.Event) -> None: ...

    def accept(self, record: bytes) -> None: ...

    def not_ready(self) -> str | None:
        """Why the engine is not consuming, or None when it is."""

    def behind(self) -> str | None:
        """By how much its results are late, or None if by too little to say."""

    def snapshot(self) -> Snapshot: ...

    def findings(self) -> list[Finding]: ...

    def jobs(self, only: str | None = None) -> list[AttemptRow]: ...

    def cluster(self, job: str | None, seconds: float) -> Cluster:
        """With that job, or all, brought up to date for at most so long."""


def application(engine: Engine, token: str | None = None, gate: Gate | None = None) -> web.Application:
    gate = gate or Gate()
    drawing, scraping = asyncio.Lock(), asyncio.Lock()  # one view and one scrape at a time, however many ask

    async def drawn(request: web.Request, draw: Callable[[Cluster], _T]) -> _T:
        async with drawing:
            _check_wanted(request)
            return await asyncio.to_thread(draw, engine.cluster(request.query.get("job"), _REFRESH_SECONDS))

    async def answer(request: web.Request, encode: Callable[[Cluster], bytes]) -> web.Response:
        try:
            return web.Response(body=await drawn(request, encode), content_type="application/json")
        except (BadAddress, NotFound) as error:
            return web.Response(text=f"{error}\n", status=404 if isinstance(error, NotFound) else 400)

    def json_of(view: View) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            return await answer(request, lambda cluster: msgspec.json.encode(view.make(cluster, request.query)))

        return handle

    async def metrics(request: web.Request) -> web.Response:
        async with scraping:
            _check_wanted(request)
            snapshot = engine.snapshot()
            for reason, count in gate.closed.items():
                snapshot.set(HTTP_CLOSED, (reason,), count)
            body = await asyncio.to_thread(_rendered, snapshot, engine.cluster(None, 0))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if cause := engine.not_ready():
            return web.Response(text=f"{cause}\n", status=503)
        # With a 503, a load balancer would take the page away when all replicas are busy.
        return web.Response(text=f"ready, but {behind}\n" if (behind := engine.behind()) else "ready\n")

    async def findings(request: web.Request) -> web.Response:
        chosen = [finding for finding in engine.findings() if request.query.get("job") in (None, finding.job)]
        return web.Response(body=msgspec.json.encode(chosen), content_type="application/json")

    async def jobs(request: web.Request) -> web.Response:
        only = request.query.get("job")
        live = engine.jobs(only)
        return await answer(request, lambda cluster: msgspec.json.encode(cluster.rows(live, only)))

    async def frames(request: web.Request) -> web.Response:
        if not engine.takes_frames:
            return web.Response(text="this service takes frames from Kafka, not by HTTP\n", status=404)
        try:
            engine.accept(await body_of(request))
        except FrameError as error:
            return web.Response(
                text=f"{error.reason}: {error}\n", status=413 if error.reason == "frame_too_large" else 400
            )
        return web.Response(text="accepted\n")

    async def index(request: web.Request) -> web.Response:
        not_ready, origin = engine.not_ready(), f"{request.scheme}://{request.host}"
        body = await drawn(
            request,
            lambda cluster: served_page(
                cluster, request.query, not_ready=not_ready, origin=origin, shared=not engine.takes_frames
            ),
        )
        return web.Response(body=body, content_type="text/html", charset="utf-8", headers=_PAGE_HEADERS)

    async def finding(request: web.Request) -> web.Response:
        query = {"finding": request.match_info["id"]}
        return await answer(request, lambda cluster: msgspec.json.encode(finding_view(cluster, query)))

    async def perfetto(request: web.Request) -> web.Response:
        query = {"finding": request.match_info["id"]}
        return await answer(request, lambda cluster: trace_of_finding(finding_view(cluster, query)))

    app = web.Application(
        middlewares=[gate.middleware, *([requiring(token)] if token else [])],
        handler_args={"auto_decompress": False},  # or a body would be unpacked before its token is looked at
    )
    app.add_routes(
        [
            web.get("/", index),
            web.get("/metrics", metrics),
            web.get("/healthz", healthz),
            web.get("/readyz", readyz),
            web.get("/v1/findings", findings),
            web.get("/v1/findings/{id}", finding),
            web.get("/v1/findings/{id}/perfetto", perfetto),
            web.get("/v1/jobs", jobs),
            *(web.get(f"/{view.route}", json_of(view)) for view in VIEWS.values() if view.route),
            web.post("/v1/frames", frames),
        ]
    )
    return app


def _rendered(snapshot: Snapshot, cluster: Cluster) -> bytes:
    snapshot.add_nodes(nodes_of(cluster))
    return render(snapshot)


def _check_wanted(request: web.Request) -> None:
    """Whoever has waited for its turn may have given up meanwhile."""
    if request.transport is None or request.transport.is_closing():
        raise web.HTTPRequestTimeout
