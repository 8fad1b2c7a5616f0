"""A simulator's copies, shared out among servers, any of which may be lost.

Each server has a share of the copies. A share whose server is lost starts afresh on whichever
server answers, and goes back once its own does again.
"""

import contextlib
import io
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from jaxrl.core import PyTree, Step
from jaxrl.core.stepping import watchdog
from jaxrl.core.stepping.simulator import LostCopiesError, SimulatorEnv
from jaxrl.envs.simulators.description import describe, described, with_nulls
from jaxrl.envs.simulators.finite import require_finite_action
from jaxrl.envs.simulators.remote import batches
from jaxrl.envs.simulators.remote.connection import Connection, UnreachableError
from jaxrl.errors import SimulatorError, UsageError, logger

FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 600.0  # in seconds, before a lost server is tried again
_GLANCE_SECONDS, _POLL_SECONDS = 2.0, 0.5
_MOST_LOSSES_IN_A_ROW = 3  # for each server


class _Pause(NamedTuple):
    until: float = 0.0
    seconds: float = 0.0


_paused: dict[str, _Pause] = {}  # by URL, so that an evaluation avoids what training has lost


def _pause(url: str) -> None:
    last, now = _paused.get(url, _Pause()), time.monotonic()
    is_recent = now < last.until + _LONGEST_PAUSE
    seconds = min(max(2 * last.seconds * is_recent, FIRST_PAUSE), _LONGEST_PAUSE)
    _paused[url] = _Pause(now + seconds, seconds) if now >= last.until else last


def _is_paused(url: str) -> bool:
    return time.monotonic() < _paused.get(url, _Pause()).until


class RemoteEnv(SimulatorEnv):
    """Build one with `jaxrl.make(url)`."""

    urls: tuple[str, ...] = ()
    timeout: Any = 60.0

    def open(self, copies: int) -> "Replicas":
        return Replicas(self, copies)

    def require_alike(self, connection: Connection) -> None:
        """Refuse a server that has another simulator."""
        theirs = describe(described(connection.call("spaces"), f"{connection.url}/spaces"))
        ours = describe(self)
        for name in ("observation_space", "action_space", "figures", "scenario", "sensor_names"):
            if theirs[name] != ours[name]:
                raise SimulatorError(f"{connection.url} has another simulator: see its {name}.")


def connect(urls: tuple[str, ...], timeout: float, **fields: Any) -> RemoteEnv:
    """The env that the servers describe. One must answer, and those that do must agree."""
    env, faults = None, []
    for url in urls:
        with contextlib.closing(Connection(url, timeout)) as connection:
            try:
                if env is None:
                    own = {"urls": urls, "timeout": timeout} | fields
                    env = described(connection.call("spaces"), f"{url}/spaces", RemoteEnv, **own)
                elif not _is_paused(url):
                    env.require_alike(connection)
            except UnreachableError as error:
                faults.append(str(error))
                _pause(url)
    if env is None:
        raise SimulatorError(f"No simulator answers. {' '.join(faults)}")
    for fault in faults:
        logger.warning("%s The other replicas take its share.", fault)
    return env


class _Share:
    """Some neighbouring copies, in one session of a server.

    Attributes:
        obs, lengths: what they last showed, and the steps of their episodes.
        answer: their step, while it waits for other shares'.
    """

    connection: Connection

    def __init__(self, home: str, rows: np.ndarray) -> None:
        self.home, self.rows, self.session = home, rows, None
        self.lengths = np.zeros(rows.size, int)
        self.obs: PyTree = None
        self.answer: Step | None = None

    def send(self, call: str, **body: Any) -> None:
        self.connection.send(call, {"session": self.session} | body)

    def close(self) -> None:
        if self.session is not None:
            with contextlib.suppress(SimulatorError), contextlib.closing(self.connection):
                self.connection.wait_at_most(_GLANCE_SECONDS)
                self.send("close")
                self.connection.receive()
        self.session = self.obs = self.answer = None


class Replicas:
    def __init__(self, env: RemoteEnv, copies: int) -> None:
        self._env, self._copies, self._losses = env, copies, 0
        parts = zip(env.urls, np.array_split(np.arange(copies), len(env.urls)), strict=True)
        self._shares = [_Share(url, rows) for url, rows in parts if rows.size]

    def reset(self, due: np.ndarray, seeds: np.ndarray, attributes: Mapping[str, Any]) -> PyTree:
        shares = [share for share in self._shares if due[share.rows].any()]
        for share in shares:
            share.answer = None
            if share.session is None:
                self._place(share)

        def own(share: _Share, values: np.ndarray) -> list[Any]:
            return with_nulls(values[share.rows], due[share.rows])

        def scenario(share: _Share) -> dict[str, Any]:
            return {"values": {name: own(share, x) for name, x in attributes.items()}}

        def observe(share: _Share, answer: dict[str, Any]) -> None:
            share.obs = self._observation(share, answer)
            share.lengths[due[share.rows]] = 0

        if attributes:
            self._call_each(shares, "scenario", scenario, lambda *_: None)
        self._call_each(shares, "reset", lambda x: {"seeds": own(x, seeds)}, observe)
        return _joined([share.obs for share in self._shares])

    def step(self, action: PyTree) -> Step:
        require_finite_action(action)
        self._return_home()

        def own(share: _Share) -> dict[str, Any]:
            return {"action": batches.as_json(jax.tree.map(lambda x: x[share.rows], action))}

        self._call_each([x for x in self._shares if x.answer is None], "step", own, self._keep)
        step, self._losses = _joined([share.answer for share in self._shares]), 0
        for share in self._shares:
            share.answer = None
        return step

    def render(self, copy: int) -> np.ndarray | None:
        share = next(share for share in self._shares if copy in share.rows)
        with watchdog.calling():
            share.send("render", copy=int(copy - share.rows[0]))
            content = share.connection.receive_bytes()
        if not content:
            return None
        return np.asarray(Image.open(io.BytesIO(content), formats=["PNG"]).convert("RGB"))

    def close(self) -> None:
        for share in self._shares:
            share.close()

    def _observation(self, share: _Share, answer: dict[str, Any]) -> PyTree:
        space = self._env.observation_space
        return batches.from_json("observation", answer.get("observation"), space, share.rows.size)

    def _keep(self, share: _Share, answer: dict[str, Any]) -> None:
        def each(name: str, given: Any, dtype: Any = np.float32) -> np.ndarray:
            return batches.numbers(name, given, share.rows.shape, dtype)

        share.obs, shown = self._observation(share, answer), dict(answer.get("figures") or {})
        reward = each("reward", answer.get("reward"))
        ended, cut = (each(name, answer.get(name), bool) for name in ("terminated", "truncated"))
        figures = {name: _figure(name, shown.get(name), reward) for name in self._env.figures}
        share.lengths += 1
        cut |= share.lengths >= (self._env.max_steps or np.inf)
        duration = each("duration", answer["duration"]) if "duration" in answer else 0 * reward + 1
        share.answer = Step(share.obs, reward, ended, cut, figures, duration)

    def _call_each(
        self,
        shares: list[_Share],
        call: str,
        body: Callable[[_Share], dict[str, Any]],
        read: Callable[[_Share, dict[str, Any]], None],
    ) -> None:
        faults: dict[_Share, UnreachableError] = {}
        with watchdog.calling():
            for share in shares:
                try:
                    share.send(call, **body(share))
                except UnreachableError as error:
                    faults[share] = error
            for share in [share for share in shares if share not in faults]:
                try:
                    read(share, share.connection.receive())
                except UnreachableError as error:
                    faults[share] = error
                except (TypeError, ValueError) as error:
                    url = share.connection.url
                    raise SimulatorError(f"{url} answered /{call} wrongly: {error}") from None
        if faults:
            self._lose(faults)

    def _lose(self, faults: dict[_Share, UnreachableError]) -> None:
        self._losses += 1
        for share, fault in faults.items():
            if self._losses > _MOST_LOSSES_IN_A_ROW * len(self._env.urls):
                raise SimulatorError(f"{fault} If it needs longer, raise the env's timeout.")
            logger.warning("%s The %d episodes there start afresh.", fault, share.rows.size)
            _pause(share.connection.url)
            share.close()
        raise self._lost([*faults], str(next(iter(faults.values()))))

    def _lost(self, shares: list[_Share], cause: str) -> LostCopiesError:
        rows = np.concatenate([share.rows for share in shares])
        return LostCopiesError(np.isin(np.arange(self._copies), rows), cause)

    def _place(self, share: _Share) -> None:
        """Start a session on the best server that answers, waiting for one for the timeout."""
        deadline = time.monotonic() + self._env.timeout

        def burden(url: str) -> tuple[Any, ...]:
            guests = [x for x in self._shares if x.session is not None and x.connection.url == url]
            return _is_paused(url), url != share.home, len(guests)

        with watchdog.calling():
            while True:
                faults = []
                for url in sorted(self._env.urls, key=burden):
                    try:
                        return self._move(share, url)
                    except UnreachableError as error:
                        faults.append(str(error))
                if time.monotonic() > deadline:
                    raise SimulatorError(f"No simulator answers. {' '.join(faults)}")
                time.sleep(_POLL_SECONDS)

    def _move(self, share: _Share, url: str) -> None:
        timeout = self._env.timeout
        # A server that was lost gets only a moment to show that it is back.
        connection = Connection(url, min(timeout, _GLANCE_SECONDS) if url in _paused else timeout)
        try:
            self._env.require_alike(connection)
            connection.wait_at_most(timeout)
            session = connection.call("make", {"copies": share.rows.size}).get("session")
        except UnreachableError:
            _pause(url)
            raise
        except UsageError as error:
            raise SimulatorError(str(error)) from None
        if session is None:
            raise SimulatorError(f"{url} answered /make without a session.")
        share.close()
        share.connection, share.session = connection, session

    def _return_home(self) -> None:
        for share in self._shares:
            is_away = share.connection.url != share.home and share.answer is None
            if is_away and not _is_paused(share.home):
                with contextlib.suppress(UnreachableError), watchdog.calling():
                    self._move(share, share.home)
                    logger.warning("%s answers again, and takes its share back.", share.home)
                    raise self._lost([share], f"{share.home} keeps coming and going.")


def _figure(name: str, given: Any, like: np.ndarray) -> np.ndarray:
    """Null stands for NaN, and a figure that is left out is 0."""
    values = np.zeros_like(like) if given is None else np.array(given, np.float32)
    if values.shape != like.shape:
        raise ValueError(f"figures.{name} must have a number for each of {like.size} copies.")
    return values


def _joined(parts: list[PyTree]) -> PyTree:
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *parts)
