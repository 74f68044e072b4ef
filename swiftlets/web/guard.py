"""Checks every request, so that no other site can use a browser's login to drive the router."""

import asyncio
import functools
import ipaddress
import re
import urllib.parse
from collections.abc import Awaitable, Callable
from typing import Final

from aiohttp import hdrs, web

from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.model.errors import ParleyError
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import HOLD_CLIENTS, REFUSE, SEND

from . import health
from .connection_limiter import ConnectionLimiter
from .replies import Refusal, refusal_for
from .swiftlet import WebSettings

log = limited_log("web")

Answer = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

WEBSOCKET_PATHS: Final = ("/ws", "/mqtt")
"""Paho's clients ask for the second by default."""
_HOLD_SECONDS: Final = 5
_HEADERS: Final = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Server": "ParleyMQ",
}


def guarded(
    kernel: Kernel, settings: WebSettings, limiter: ConnectionLimiter, handler: Answer
) -> Answer:
    """Wrap the application's handler in the checks, which costs less than aiohttp's middlewares."""
    accepted = frozenset(("localhost", *map(_name, settings.hosts)))
    origins = frozenset(map(_as_browsers_send_it, settings.websocket_origins))

    async def guard(request: web.BaseRequest) -> web.StreamResponse:
        limiter.mark_busy(request.protocol)
        request = limiter.with_real_client(request)
        try:
            # A probe tells nothing private, and a load balancer may ask it by any name.
            if request.rel_url.raw_path not in health.PATHS:
                _check_host(request.headers.get(hdrs.HOST, "localhost"), accepted)
                if request.path in WEBSOCKET_PATHS:
                    _check_websocket_origin(request, origins)
                else:
                    _check_origin(request)
                if request.path.split("/")[1:2] != ["metrics"]:
                    require_serving(kernel)
            response = await handler(request)
            if kernel.turn.output_verdict() == HOLD_CLIENTS and request.path != "/health/live":
                await _await_output(kernel)
        except Refusal as refusal:
            response = refusal.response()
        except ParleyError as error:
            response = refusal_for(hints.respell(error, hints.in_the_http_api)).response()
        except web.HTTPNotFound:
            response = Refusal(404, "Not Found").response()
        except web.HTTPException as error:
            error.headers.update(_HEADERS)
            raise
        except Exception:
            log.exception("an HTTP request failed")
            response = Refusal(500, "the router failed on this request; see its log").response()
        finally:
            limiter.mark_idle(request.protocol)
        response.headers.update(_HEADERS)
        return response

    return guard


def require_serving(kernel: Kernel) -> None:
    if not kernel.is_serving():
        raise Refusal(503, "this instance stands by, or is starting or stopping")


async def _await_output(kernel: Kernel) -> None:
    """Hold an answer back while another HA instance may have taken over."""
    for _ in range(_HOLD_SECONDS * 100):
        await asyncio.sleep(0.01)
        if (verdict := kernel.turn.output_verdict()) == SEND:
            return
        if verdict == REFUSE:
            break
    raise Refusal(503, "this instance cannot tell whether it is still the active")


def _name(host: str) -> str:
    try:
        return (urllib.parse.urlsplit(f"//{host}").hostname or host).rstrip(".")
    except ValueError:
        return host


@functools.lru_cache(64)
def _check_host(host: str, accepted: frozenset[str]) -> None:
    """Refuse unknown host names, against DNS rebinding. An IP address cannot be rebound."""
    name = _name(host)
    if name not in accepted:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            advice = "add it with --http-host, or to web.hosts"
            raise Refusal(403, f"the host name {name[:255]!r} is not accepted; {advice}") from None


def _as_browsers_send_it(origin: str) -> str:
    origin = re.sub(r"(?<!/)/$", "", origin.lower())
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _foreign_origin(request: web.BaseRequest) -> str | None:
    """Return the origin, if it is another site's. A proxy that ends TLS changes only the scheme."""
    origin, host = request.headers.get(hdrs.ORIGIN), request.headers.get(hdrs.HOST, "").lower()
    is_own = origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
    return None if is_own else origin


def _check_websocket_origin(request: web.BaseRequest, listed: frozenset[str]) -> None:
    """A browser lets any page open a WebSocket, and on this machine that could log in as guest."""
    origin = _foreign_origin(request)
    if origin is not None and origin.lower() not in listed:
        advice = "add it with --websocket-origin, or to web.websocket_origins"
        problem = f"WebSockets from the origin {origin[:255]!r} are refused; {advice}"
        # A browser does not show the answer to a page.
        log.warning("%s: %s", request.remote, problem)
        raise Refusal(403, problem)


def _check_origin(request: web.BaseRequest) -> None:
    """Refuse cross-site requests, except a link that opens the page."""
    if (origin := _foreign_origin(request)) is not None:
        raise Refusal(403, f"requests from the origin {origin[:255]!r} are refused")
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and request.path != "/":
        raise Refusal(403, "requests from another site are refused")
