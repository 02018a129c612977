"""Same-origin enforcement and security headers."""

import re

from aiohttp import web
from aiohttp.typedefs import Handler

# Any port, to allow tunnels. A DNS-rebinding request still carries its own host name.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # an upgrade must not be served a cached page
}


@web.middleware
async def require_same_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    expected_origin = f"http://{host}"
    if (
        not _LOOPBACK_HOST.fullmatch(host)
        or request.headers.get("Origin", expected_origin) != expected_origin
    ):
        raise web.HTTPForbidden(text="the playground answers only its own page, on 127.0.0.1")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response
