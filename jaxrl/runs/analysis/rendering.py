"""One episode of a policy as a GIF, as a web page for Brax, or as an animated SVG for Pgx."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from jaxrl.core import Agent, Env, Policy
from jaxrl.core.env import unwrapped
from jaxrl.core.policy import as_policy
from jaxrl.core.settings import checked
from jaxrl.core.stepping.rollout import Episodes, start, stepping, take_step
from jaxrl.core.stepping.simulator import is_external
from jaxrl.core.stepping.simulator_rollout import playing
from jaxrl.envs.pictures import as_itself, picture
from jaxrl.errors import UsageError, writing

_MOST_STEPS = 5_000


def suffix(env: Env) -> str:
    return ".gif" if hasattr(env, "render") else getattr(unwrapped(env), "episode_format", ".gif")


@checked()
def render(
    env: Env,
    policy: Policy | Agent,
    out: str | os.PathLike[str],
    *,
    seed: int = 0,
    steps: int = 500,
    fps: float = 25,
) -> None:
    """Play one greedy episode, and write it as an animation.

    Args:
        env: the environment.
        policy: a trained policy, or a bare agent such as a heuristic.
        out: the file: `.html` for Brax, `.svg` for Pgx, and otherwise `.gif`.
        seed: chooses the episode.
        steps: the most steps to play, up to 5,000.
        fps: the frames per second.
    """
    path = Path(out)
    if path.suffix.lower() != suffix(env):
        raise UsageError(f"{path} must end in {suffix(env)} for this env.")
    if not 1 <= steps <= _MOST_STEPS:
        raise UsageError(f"steps={steps} is out of range: it must be from 1 to {_MOST_STEPS}.")
    episode = env, as_policy(policy, env), seed, min(steps, env.max_steps or steps)
    moments = [] if is_external(env) else _play(*episode)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix(env) != ".gif":
            inner: Any = unwrapped(env)
            states = [as_itself(env, moment.env_state, moment.obs)[1] for moment in moments]
            path.write_text(inner.episode_document(states, fps), "utf-8")
            return
        drawn = ((x, picture(env, x.env_state, x.obs)) for x in moments)  # a cluster's take 4 MB
        frames = itertools.starmap(_frame, drawn if moments else _drawn_by_simulator(*episode))
        next(frames).save(path, save_all=True, append_images=frames, duration=1000 / fps, loop=0)


def _drawn_by_simulator(
    env: Env, policy: Policy, seed: int, steps: int
) -> Iterator[tuple[Episodes, Image.Image]]:
    with playing(env, policy, 1, greedy=True) as (rollout, constants):
        for moment, pixels in rollout.frames(constants, jax.random.key(seed), steps):
            if pixels is None:
                raise UsageError(
                    "The simulator draws no picture. A Gymnasium env needs render_mode=rgb_array."
                )
            yield moment, Image.fromarray(pixels).convert("RGB")


def _frame(moment: Episodes, image: Image.Image) -> Image.Image:
    frame = ImageOps.expand(image, (0, 20, 0, 0), "white")
    caption = f"step {moment.episode_length}   return {moment.episode_return:.1f}"
    ImageDraw.Draw(frame).text((10, 4), caption, "black")
    return frame


def _play(env: Env, policy: Policy, seed: int, steps: int) -> list[Episodes]:
    """The episode before its first step and after each."""
    keys = jax.random.split(jax.random.key(seed), (steps + 1, 2, 1))

    def one_step(now: Episodes, keys: jax.Array) -> tuple[Episodes, tuple[Episodes, jax.Array]]:
        after, row = take_step(stepping(env), policy, now, keys[0], keys[1], greedy=True)
        return after, (now, row.done)

    play = jax.jit(lambda: jax.lax.scan(one_step, start(env, policy, keys[0, 1]), keys)[1])
    moments, done = jax.device_get(play())
    count = min(int(np.append(done, True).argmax()) + 2, steps + 1)
    return [jax.tree.map(lambda x, time=time: x[time, 0], moments) for time in range(count)]
