"""Calls to one server. A request is sent apart from reading its answer, so that servers overlap."""

import http.client
import json
import os
import time
import urllib.parse
from typing import Any

from jaxrl.errors import SimulatorError, UsageError

_MOST_ANSWER_BYTES = 2**28
_IDLE_SECONDS = 2  # after which a server may have closed the connection
_UNAVAILABLE = (404, 410, 429, 502, 503, 504)


class UnreachableError(SimulatorError):
    """The server is down, silent or full, or has forgotten the session. Another may serve."""


def parsed(url: str) -> urllib.parse.SplitResult:
    try:
        parts = urllib.parse.urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or "@" in parts.netloc or parts.query or not url.isascii() or " " in url:
        raise UsageError(
            "A simulator's URL has the form http://HOST:PORT, with an optional path. Its key, if "
            "it needs one, goes in JAXRL_API_KEY."
        )
    return parts


class _Http(http.client.HTTPConnection):
    """Sends a request's head and body in one write, since each write wakes the server."""

    def endheaders(self, message_body: Any = None, *, encode_chunked: bool = False) -> None:
        self._parts: list[bytes] = []
        super().endheaders(message_body)
        super().send(b"".join(self._parts))

    def send(self, data: Any) -> None:
        self._parts.append(data)


class _Https(_Http, http.client.HTTPSConnection):
    pass


class Connection:
    def __init__(self, url: str, timeout: float) -> None:
        parts = parsed(url)
        self.url, self._path, self._call, self._used = url, parts.path.rstrip("/"), "", 0.0
        self._http = (_Https if parts.scheme == "https" else _Http)(parts.netloc, timeout=timeout)
        self._headers = {"Content-Type": "application/json"}
        if key := os.getenv("JAXRL_API_KEY"):
            self._headers["Authorization"] = f"Bearer {key}"

    def wait_at_most(self, seconds: float) -> None:
        self._http.timeout = seconds
        if self._http.sock:
            self._http.sock.settimeout(seconds)

    def send(self, call: str, body: dict[str, Any] | None = None) -> None:
        if time.monotonic() - self._used > _IDLE_SECONDS:
            self.close()
        self._used = time.monotonic()  # the answer may lie unread while another server is slow
        self._call, data = call, None if body is None else json.dumps(body).encode()
        try:
            self._http.request(
                "POST" if data else "GET", f"{self._path}/{call}", data, self._headers
            )
        except (OSError, http.client.HTTPException) as error:
            raise self._lost(error) from None

    def receive_bytes(self) -> bytes:
        try:
            response = self._http.getresponse()
            content = response.read(min(response.length or _MOST_ANSWER_BYTES, _MOST_ANSWER_BYTES))
            if len(content) == _MOST_ANSWER_BYTES:
                raise SimulatorError(f"{self.url} answered /{self._call} with over 256 MiB.")
            response.read()  # which raises if the answer was cut short
        except (OSError, http.client.HTTPException) as error:
            raise self._lost(error) from None
        if response.status >= 300:
            kind = UnreachableError if response.status in _UNAVAILABLE else SimulatorError
            cause = _message(content) or response.reason
            raise kind(f"{self.url} answered /{self._call} with {response.status}: {cause}")
        return content

    def receive(self) -> dict[str, Any]:
        if (answer := _object(self.receive_bytes() or b"{}")) is None:
            raise SimulatorError(f"{self.url} did not answer /{self._call} with a JSON object.")
        return answer

    def call(self, call: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        self.send(call, body)
        return self.receive()

    def close(self) -> None:
        self._http.close()

    def _lost(self, error: Exception) -> UnreachableError:
        self.close()
        late = f"no answer within {self._http.timeout:g} seconds"
        cause = getattr(error, "strerror", None) or type(error).__name__
        cause = late if isinstance(error, TimeoutError) else cause
        return UnreachableError(f"{self.url} failed in /{self._call} ({cause}).")


def _object(content: bytes) -> dict[str, Any] | None:
    try:
        answer = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return answer if isinstance(answer, dict) else None


def _message(content: bytes) -> str:
    """A server's words must not control the terminal."""
    error = (_object(content) or {}).get("error", "")
    text = str(error.get("message", "") if isinstance(error, dict) else error)[:2000]
    return "".join(x if x.isprintable() else " " for x in text)
