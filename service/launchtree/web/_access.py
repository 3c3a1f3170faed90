"""The optional token: a bearer token for programs, and the password of HTTP Basic for browsers."""

import base64
import hashlib
import hmac

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_OPEN_PATHS = ("/healthz", "/readyz")


def requiring(token: str) -> Middleware:
    # Digests have one length, so the time that comparing takes does not tell the token's.
    expected = hashlib.sha256(token.encode()).digest()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        offered = hashlib.sha256(_offered(request.headers.get("Authorization", ""))).digest()
        if request.path in _OPEN_PATHS or hmac.compare_digest(offered, expected):
            return await handler(request)
        # The page's refresh would wait behind the browser's login box, and never learn why it failed.
        schemes = ("Bearer",) if "X-Requested-With" in request.headers else ("Basic", "Bearer")
        challenges = [("WWW-Authenticate", f'{scheme} realm="launchtree"') for scheme in schemes]
        return web.Response(
            text="the token (LAUNCHTREE_HTTP_TOKEN) is missing or wrong\n", status=401, headers=challenges
        )

    return check


def _offered(authorization: str) -> bytes:
    scheme, _, credentials = authorization.encode(errors="surrogateescape").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""
