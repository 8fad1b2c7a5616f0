"""One moment of a JaxMARL env, drawn by the suite's own code. Each family has another interface."""

import importlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.envs.pictures import figure_drawn_by
from jaxrl.envs.suites.adapter import loading


def _particles(env: Any, state: Any) -> np.ndarray:
    drawing = importlib.import_module("jaxmarl.environments.mpe.mpe_visualizer")
    with loading():
        return figure_drawn_by(lambda: drawing.MPEVisualizer(env, [state]))


def _on_axes(draw: Callable[[Any], object]) -> np.ndarray:
    pyplot = importlib.import_module("matplotlib.pyplot")
    return figure_drawn_by(lambda: draw(pyplot.subplots(figsize=(5, 5))[1]))


def _battle(env: Any, state: Any) -> np.ndarray:
    env, state = getattr(env, "_env", env), jax.device_put(getattr(state, "state", state))
    idle = dict.fromkeys(env.agents, 0)
    return _on_axes(lambda axes: env.init_render(axes, (None, state, idle), 0, 0))


def _robots(env: Any, state: Any) -> np.ndarray:
    return _on_axes(lambda axes: env.init_render(axes, jax.device_put(state), lidar=False))


def _kitchen(env: Any, state: Any) -> np.ndarray:
    drawing = importlib.import_module("jaxmarl.viz.overcooked_visualizer").OvercookedVisualizer
    inside = slice(env.agent_view_size - 2, 2 - env.agent_view_size)
    agents = {"agent_dir_idx": state.agent_dir_idx, "agent_inv": state.agent_inv}
    return drawing._render_grid(np.asarray(state.maze_map)[inside, inside], **agents)


def _second_kitchen(env: Any, state: Any) -> np.ndarray:
    drawing = importlib.import_module("jaxmarl.viz.overcooked_v2_visualizer")
    return np.asarray(drawing.OvercookedV2Visualizer()._render_state(jax.device_put(state)))


BY_FAMILY: dict[str, Callable[[Any, Any], np.ndarray]] = {
    "SimpleMPE": _particles,
    **dict.fromkeys(["SMAX", "EnemySMAX"], _battle),
    "JaxNav": _robots,
    "Overcooked": _kitchen,
    "OvercookedV2": _second_kitchen,
}
