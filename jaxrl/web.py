"""What jaxrl's HTTP servers share: access rules, limits, errors, and listening.

It needs the extra `serve`. Errors have the form of OpenAI's.
"""

import contextlib
import functools
import hmac
import ipaddress
import signal
import socket
import threading
import urllib.parse
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar

import pydantic
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from jaxrl.errors import TooLargeError, UsageError, logger

MOST_BODY_BYTES = 2**25
Handler = Callable[[Request], Awaitable[Any]]  # gives a response, or what to send as JSON
Form = TypeVar("Form", bound=pydantic.BaseModel)
_STOP_SECONDS = 3
_IDLE_SECONDS = 120  # longer than clients keep a connection, so that they close it first


class RefusedError(Exception):
    def __init__(
        self, status: int, message: str, code: str | None = None, param: Any = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @staticmethod
    def of(error: Exception) -> "RefusedError":
        if isinstance(error, RefusedError):
            return error
        if isinstance(error, HTTPException):
            return RefusedError(error.status_code, error.detail)
        if isinstance(error, UsageError | ClientDisconnect):
            return RefusedError(413 if isinstance(error, TooLargeError) else 400, str(error))
        logger.error("A request failed: %s", error, exc_info=not isinstance(error, OSError))
        return RefusedError(
            503 if isinstance(error, OSError) else 500, f"The server failed: {error}"
        )

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        message = str(self).encode(errors="replace").decode()
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}


def is_loopback(host: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


@functools.lru_cache(maxsize=64)
def _names_loopback(host_header: str) -> bool:
    with contextlib.suppress(ValueError):
        return is_loopback(urllib.parse.urlsplit(f"//{host_header or 'localhost'}").hostname)
    return False


def require_key(host: str, api_key: str | None) -> None:
    if not (api_key or is_loopback(host)):
        raise UsageError(f"Listening on {host!r} needs an API key. Set JAXRL_API_KEY.")


def _require_access(request: Request, api_key: str | None) -> None:
    if api_key:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), api_key.encode())
        if not (is_right and scheme.lower() == "bearer"):
            raise RefusedError(
                401, "Send the API key, as `Authorization: Bearer KEY`.", "invalid_api_key"
            )
    # Any web page can make a browser call loopback, under that name or one of its own.
    elif "origin" in request.headers or not _names_loopback(request.headers.get("host", "")):
        raise RefusedError(403, "A web page, or a caller by another host name, needs an API key.")


async def read(request: Request, form: type[Form]) -> Form:
    """The JSON body, checked."""
    stated, body = int(request.headers.get("content-length", 0)), bytearray()
    chunks = request.stream()
    while max(stated, len(body)) <= MOST_BODY_BYTES and (chunk := await anext(chunks, b"")):
        body += chunk
    if max(stated, len(body)) > MOST_BODY_BYTES:
        raise TooLargeError(f"The body is over the limit of {MOST_BODY_BYTES // 2**20} MiB.")
    try:
        return form.model_validate_json(body or b"{}")
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"])) or None
        raise RefusedError(400, f"{param or 'The body'}: {first['msg']}.", param=param) from None


async def hung_up(request: Request) -> None:
    """Returns once the client has gone. The body must have been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def application(handlers: Mapping[str, Handler], api_key: str | None) -> Starlette:
    """From handlers by `METHOD /path`."""

    async def refused(_: Request, error: Exception) -> Response:
        refusal = RefusedError.of(error)
        return JSONResponse(refusal.body, refusal.status)

    def route(name: str, handler: Handler) -> Route:
        async def guarded(request: Request) -> Response:
            try:
                _require_access(request, api_key)
                result = await handler(request)
                return result if isinstance(result, Response) else JSONResponse(result)
            except Exception as error:
                return await refused(request, error)

        method, path = name.split()
        return Route(path, guarded, methods=[method])

    routes = [route(name, handler) for name, handler in handlers.items()]
    return Starlette(routes=routes, exception_handlers={HTTPException: refused})


def listening(host: str, port: int) -> socket.socket:
    """Port 0 takes any that is free."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(f"Cannot listen on port {port} of {host}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: Any) -> None:
        if self.should_exit:  # a handler that hangs must not outlast a second signal
            signal.signal(sig, signal.SIG_DFL)
            signal.raise_signal(sig)
        super().handle_exit(sig, frame)


def _server(app: Starlette) -> uvicorn.Server:
    times: Any = {"timeout_graceful_shutdown": _STOP_SECONDS, "timeout_keep_alive": _IDLE_SECONDS}
    quiet: Any = {"log_config": None, "access_log": False}
    quiet |= dict.fromkeys(["proxy_headers", "server_header", "date_header"], False)
    return _Server(uvicorn.Config(app, lifespan="off", ws="none", **times, **quiet))


def serve(app: Starlette, listener: socket.socket) -> None:
    """Until Ctrl-C or SIGTERM."""
    _server(app).run([listener])


@contextlib.contextmanager
def serving(app: Starlette) -> Iterator[str]:
    """On a free port of loopback, from another thread. Gives the URL."""
    server, listener = _server(app), listening("127.0.0.1", 0)
    url = url_of(listener)
    threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
    try:
        yield url
    finally:
        server.should_exit = True
