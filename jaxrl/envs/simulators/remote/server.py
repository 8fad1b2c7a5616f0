"""`jaxrl serve-env`: an env behind the protocol. It needs the extra `serve`.

The simulator runs on the server's own thread, a call at a time. Many simulators must stay on one
thread, and handing a call to another costs more than a quick step does.
"""

import contextlib
import io
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np
import pydantic
from PIL import Image
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from jaxrl import web
from jaxrl.core import Env, PyTree, spaces
from jaxrl.core.stepping.simulator import SimulatorEnv
from jaxrl.envs.simulators.compiled import as_simulator
from jaxrl.envs.simulators.description import describe, with_nulls
from jaxrl.envs.simulators.remote import batches
from jaxrl.errors import TooLargeError, UsageError, unknown_name

_MOST_SESSIONS = 256
_IDLE_SECONDS = 1800


class _Make(pydantic.BaseModel):
    copies: Annotated[int, pydantic.Field(ge=1)] = 1


class _InSession(pydantic.BaseModel):
    session: str


class _Reset(_InSession):
    seeds: list[Annotated[int, pydantic.Field(ge=0, lt=2**32)] | None]


class _Step(_InSession):
    action: Any


class _Scenario(_InSession):
    values: dict[str, list[Annotated[float, pydantic.Field(gt=-1e38, lt=1e38)] | None]] = {}


class _Render(_InSession):
    index: Annotated[int, pydantic.Field(ge=0, alias="copy")] = 0


class _Session:
    """A client's copies."""

    def __init__(self, env: SimulatorEnv, copies: int) -> None:
        self.env, self.copies, self.simulators = env, copies, env.open(copies)
        self.has_begun, self.has_ended, self.used = False, np.ones(copies, bool), time.monotonic()
        self.values: dict[str, np.ndarray] = {}

    def scenario(self, asked: _Scenario) -> dict[str, Any]:
        usual = dict(self.env.settable)
        for name, values in asked.values.items():
            if name not in usual:
                raise unknown_name("setting of a scenario", name, usual)
            self._require_each(f"values.{name}", values)
        for name, values in asked.values.items():
            given = np.array(values, np.float32)
            self.values[name] = np.where(np.isnan(given), self.values.get(name, usual[name]), given)
        every = {name: np.full(self.copies, x) for name, x in usual.items() if np.isfinite(x)}
        return {"values": batches.as_json(every | self.values)}

    def reset(self, asked: _Reset) -> dict[str, Any]:
        self._require_each("seeds", asked.seeds)
        due = np.array([seed is not None for seed in asked.seeds])
        if not (due.any() if self.has_begun else due.all()):
            raise UsageError("seeds needs a number for one copy at least, and at first for all.")
        obs = self.simulators.reset(due, np.array([x or 0 for x in asked.seeds]), self.values)
        self.has_begun, self.has_ended = True, self.has_ended & ~due
        return {"observation": batches.as_json(obs)}

    def step(self, asked: _Step) -> dict[str, Any]:
        if self.has_ended.any():
            raise web.RefusedError(409, f"Reset copy {self.has_ended.argmax()} before it steps.")
        try:
            action = batches.from_json("action", asked.action, self.env.action_space, self.copies)
        except ValueError as error:
            raise UsageError(str(error)) from None
        step = self.simulators.step(_within(self.env.action_space, action))
        self.has_ended = step.terminated | step.truncated
        own = {n: getattr(step, n) for n in ("reward", "terminated", "truncated")}
        own |= {"duration": step.duration} if (step.duration != 1).any() else {}
        figures = {name: with_nulls(x, np.isfinite(x)) for name, x in step.info.items()}
        return batches.as_json({"observation": step.obs, **own}) | {"figures": figures}

    def render(self, asked: _Render) -> Response:
        if asked.index >= self.copies or not self.has_begun:
            raise UsageError(f"copy must be below {self.copies}, and must have been reset.")
        if (pixels := self.simulators.render(asked.index)) is None:
            return Response(status_code=204)
        Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
        return Response(content.getvalue(), media_type="image/png")

    def _require_each(self, name: str, values: list[Any]) -> None:
        if len(values) != self.copies:
            raise UsageError(f"{name} needs an entry for each of the {self.copies} copies.")


def _within(space: Any, action: PyTree) -> PyTree:
    """A number is clipped to its bounds, and a choice that does not exist is refused."""
    if isinstance(space, spaces.Dict):
        return {name: _within(part, action[name]) for name, part in space.items()}
    if isinstance(space, spaces.Box):
        return action.clip(space.low, space.high).astype(action.dtype)
    counts = space.n if isinstance(space, spaces.Discrete) else np.asarray(space.nvec)
    if ((action < 0) | (action >= counts)).any():
        raise UsageError(f"action has a choice that is not in {space}.")
    return action


class _Sessions:
    def __init__(self, env: SimulatorEnv, most_copies: int) -> None:
        self.env, self.most_copies = env, most_copies
        self.open: dict[str, _Session] = {}

    async def spaces(self, request: Request) -> dict[str, Any]:
        return describe(self.env)

    async def make(self, request: Request) -> dict[str, Any]:
        asked = await web.read(request, _Make)
        if asked.copies > self.most_copies:
            raise TooLargeError(f"copies is over the limit of {self.most_copies:,}.")
        for name in [n for n, x in self.open.items() if time.monotonic() - x.used > _IDLE_SECONDS]:
            self.open.pop(name).simulators.close()
        copies = asked.copies + sum(session.copies for session in self.open.values())
        if copies > self.most_copies or len(self.open) >= _MOST_SESSIONS:
            limits = f"{self.most_copies:,} copies in {_MOST_SESSIONS} sessions"
            raise web.RefusedError(429, f"The server is full: it holds at most {limits}.")
        name = secrets.token_urlsafe(16)
        self.open[name] = _Session(self.env, asked.copies)
        return {"session": name}

    def calling(self, form: Any, method: Callable[[_Session, Any], Any]) -> web.Handler:
        async def handler(request: Request) -> Any:
            asked = await web.read(request, form)
            session = self._named(asked.session)
            answer, session.used = method(session, asked), time.monotonic()
            return answer

        return handler

    async def close(self, request: Request) -> dict[str, Any]:
        name = (await web.read(request, _InSession)).session
        self._named(name).simulators.close()
        del self.open[name]
        return {}

    def _named(self, name: str) -> _Session:
        if name not in self.open:
            raise web.RefusedError(404, "There is no such session. Start one with /make.")
        return self.open[name]


@contextlib.contextmanager
def env_server(env: Env, most_copies: int, api_key: str | None = None) -> Iterator[Starlette]:
    sessions = _Sessions(as_simulator(env), most_copies)
    handlers = {
        "GET /spaces": sessions.spaces,
        "POST /make": sessions.make,
        "POST /scenario": sessions.calling(_Scenario, _Session.scenario),
        "POST /reset": sessions.calling(_Reset, _Session.reset),
        "POST /step": sessions.calling(_Step, _Session.step),
        "POST /render": sessions.calling(_Render, _Session.render),
        "POST /close": sessions.close,
    }
    try:
        yield web.application(handlers, api_key)
    finally:
        for session in list(sessions.open.values()):
            session.simulators.close()
