"""The command that serves an env."""

import contextlib
import sys
from typing import Annotated

import typer

from jaxrl.cli.common import ApiKey, Host, Overrides, Port, parse, working
from jaxrl.errors import import_extra


def serve_env(
    env: str,
    overrides: Overrides = None,
    host: Host = "127.0.0.1",
    port: Port = 8020,
    api_key: ApiKey = None,
    max_copies: Annotated[int, typer.Option(min=1, help="Of all clients together.")] = 4096,
) -> None:
    """Serve an env over HTTP. Its URL is then an env's name. An FMU runs its own native code.

    \b
    jaxrl serve-env gymnasium/CartPole-v1 --port 8020
    jaxrl serve-env tank.fmu env.step_size=0.5
    jaxrl train ppo http://127.0.0.1:8020
    """
    with working(), contextlib.suppress(KeyboardInterrupt):
        from jaxrl.runs.config.naming import make_env

        web = import_extra("jaxrl.web", "serve")
        from jaxrl.envs.simulators.remote.server import env_server

        web.require_key(host, api_key)
        settings = {f"env.{name.removeprefix('env.')}": x for name, x in parse(overrides).items()}
        with (
            web.listening(host, port) as listener,
            env_server(make_env({"env": env} | settings), max_copies, api_key) as app,
        ):
            print(f"Serving {env} at {web.url_of(listener)}", file=sys.stderr, flush=True)
            web.serve(app, listener)
