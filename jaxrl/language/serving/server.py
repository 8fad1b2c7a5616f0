"""The server for outside agents: the endpoint, with `/feedback` and `/commit` into a SQL buffer."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Annotated, Any

import pydantic
from pydantic import Field
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from jaxrl import web
from jaxrl.core import Policy
from jaxrl.errors import logger
from jaxrl.language.models.model import model_of
from jaxrl.language.serving.endpoint import Endpoint
from jaxrl.language.serving.engine import Engine
from jaxrl.language.serving.requests import Lengths
from jaxrl.language.sql.feedback import Feedback, RepeatedError, UnknownError
from jaxrl.language.sql.schema import Database
from jaxrl.language.sql.weights import Subscription

_POLL_SECONDS = 0.2
_Name = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$", coerce_numbers_to_str=True)]


class _Feedback(pydantic.BaseModel, allow_inf_nan=False):
    reward: Annotated[float, Field(ge=-1e30, le=1e30)]
    msg_ids: Annotated[list[_Name], Field(min_length=1, max_length=1000)]
    task_id: _Name | None = None
    run_id: _Name | None = None


@contextlib.contextmanager
def recording_server(
    policy: Policy, database: Database, lengths: Lengths, slots: int, api_key: str | None = None
) -> Iterator[Starlette]:
    """It serves `policy` until a trainer publishes weights in the database."""
    feedback, subscription = Feedback(database), Subscription(database, policy)
    first, stopped = subscription.newer(), threading.Event()
    engine = Engine(first.policy, slots, version=first.version) if first else Engine(policy, slots)
    name = model_of(policy).repository.name

    def follow() -> None:
        said = ""
        while not stopped.wait(_POLL_SECONDS):
            try:
                if published := subscription.newer():
                    engine.use(published.policy, published.version)
            except Exception as error:  # it is tried again
                if said != (said := str(error)):
                    logger.warning("The served weights stay as they are: %s", error)

    async def health(request: Request) -> Any:
        load = {"running": engine.running, "waiting": engine.waiting}
        return {"status": "ok", "model": name, "version": engine.version} | load

    async def metrics(request: Request) -> Any:
        gauges = {name: getattr(engine, name) for name in ("version", "running", "waiting")}
        return PlainTextResponse("".join(f"jaxrl_{name} {x}\n" for name, x in gauges.items()))

    async def reward(request: Request) -> Any:
        given = await web.read(request, _Feedback)
        try:
            named = given.msg_ids, given.reward, given.task_id, given.run_id
            return {"status": "success", "turns": await run_in_threadpool(feedback.reward, *named)}
        except (UnknownError, RepeatedError) as error:
            status = 404 if isinstance(error, UnknownError) else 409
            raise web.RefusedError(status, str(error), param="msg_ids") from None

    async def commit(request: Request) -> Any:
        sizes = await run_in_threadpool(feedback.commit)
        return {"status": "success", "groups": len(sizes), "episodes": sum(sizes)}

    handlers = Endpoint(engine, name, lengths, lambda _, x: feedback.record(x)).handlers()
    handlers |= {"GET /health": health, "GET /metrics": metrics}
    handlers |= {"POST /feedback": reward, "POST /commit": commit}
    follower = threading.Thread(target=follow, daemon=True)
    with engine:
        follower.start()
        try:
            yield web.application(handlers, api_key)
        finally:
            stopped.set()
            follower.join()
