"""Draw one moment of an episode, on the host. An env may bring its own `render(state)`."""

import colorsys
import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from PIL import Image, ImageDraw

from jaxrl.core import Env, PyTree, Wrapper, trees
from jaxrl.core.env import reset_env

WIDTH, HEIGHT = 480, 320
_INK, _BLUE, _ORANGE = "#444444", "#1f77b4", "#ff7f0e"
Pen = ImageDraw.ImageDraw
Point = tuple[float, float]


def picture(env: Env, state: PyTree, obs: PyTree) -> Image.Image:
    """The env's own picture, or a drawing of a classic task, or else the observation itself."""
    env, state, obs = as_itself(env, state, obs)
    if getattr(env, "render", None):
        return Image.fromarray(np.asarray(cast(Any, env).render(state), np.uint8)).convert("RGB")
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    grids = [x for x in jax.tree.leaves(obs) if np.ndim(x) in (2, 3)]
    if drawing := _DRAWINGS.get(getattr(env, "id", "")):
        drawing(ImageDraw.Draw(image), env, state)
    elif grids:
        return _grid(np.atleast_3d(grids[0]))
    else:
        _bars(ImageDraw.Draw(image), np.concatenate([np.ravel(x) for x in jax.tree.leaves(obs)]))
    return image


def as_itself(env: Env, state: PyTree, obs: PyTree) -> tuple[Env, PyTree, PyTree]:
    """The outermost env that has a picture of its own, or else the innermost, with its state.

    A wrapper's state holds its env's somewhere, so that is found by its shapes.
    """
    if not isinstance(env, Wrapper) or hasattr(env, "render"):
        return env, state, obs
    wanted, seen = jax.jit(reset_env).eval_shape(env.env, jax.random.key(0))
    inner = _part_like(wanted, state)
    if inner is None:
        return env, state, obs
    own = obs if _are_alike(seen, obs) else _part_like(seen, state)
    return as_itself(env.env, inner, obs if own is None else own)


def _are_alike(a: PyTree, b: PyTree) -> bool:
    shapes = ([np.shape(x) for x in jax.tree.leaves(tree)] for tree in (a, b))
    return trees.structure(a) == trees.structure(b) and operator.eq(*shapes)


def _part_like(example: PyTree, tree: PyTree) -> PyTree:
    is_wanted = functools.partial(_are_alike, example)
    return next(filter(is_wanted, jax.tree.leaves(tree, is_wanted)), None)


def figure_drawn_by(draw: Callable[[], object]) -> np.ndarray:
    """The pixels of the figure that a suite draws through pyplot, which is then closed."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    before = set(pyplot.get_fignums())
    with pyplot.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*non-interactive")
        draw()
    figure = pyplot.gcf()
    figure.set_dpi(WIDTH / figure.get_figwidth())
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.array(canvas.buffer_rgba())[..., :3]
    for number in set(pyplot.get_fignums()) - before:
        pyplot.close(number)
    return pixels


def color(index: int) -> tuple[int, ...]:
    """Colours whose neighbours are easy to tell apart."""
    return tuple(int(255 * x) for x in colorsys.hsv_to_rgb((0.57 + 0.382 * index) % 1, 0.65, 0.85))


def _rod(pen: Pen, start: Point, angle: float, length: float, fill: str) -> Point:
    """A rod at an angle clockwise from upright; gives its far end."""
    end = start[0] + length * math.sin(angle), start[1] - length * math.cos(angle)
    pen.line([start, end], fill, width=8)
    pen.circle(start, 5, _INK)
    return end


def _cartpole(pen: Pen, env: Any, state: Any) -> None:
    x, y = WIDTH * (0.5 + 0.45 * float(state.x) / env.x_threshold), 0.75 * HEIGHT
    pen.line([(0, y), (WIDTH, y)], _INK)
    pen.rectangle([x - 25, y - 12, x + 25, y + 12], _BLUE)
    _rod(pen, (x, y), float(state.theta), 130, _ORANGE)


def _pendulum(pen: Pen, env: Any, state: Any) -> None:
    pen.circle(_rod(pen, (WIDTH / 2, HEIGHT / 2), -float(state.theta), 120, _ORANGE), 12, _BLUE)


def _acrobot(pen: Pen, env: Any, state: Any) -> None:
    first, centre = math.pi - float(state.joint_angle1), (WIDTH / 2, HEIGHT / 2)
    pen.line([(0, centre[1] - 70), (WIDTH, centre[1] - 70)], _INK)
    elbow = _rod(pen, centre, first, 70, _BLUE)
    _rod(pen, elbow, first - float(state.joint_angle2), 70, _ORANGE)


def _mountain_car(pen: Pen, env: Any, state: Any) -> None:
    def point(position: float, above: float = 0) -> Point:
        share = (position - env.min_position) / (env.max_position - env.min_position)
        return WIDTH * share, HEIGHT * (0.55 - 0.35 * math.sin(3 * position)) - above

    pen.line([point(x) for x in np.linspace(env.min_position, env.max_position, 80)], _INK, 2)
    pen.line([point(env.goal_position), point(env.goal_position, 40)], _ORANGE, 4)
    pen.circle(point(float(state.position), 10), 10, _BLUE)


_DRAWINGS: dict[str, Callable[[Pen, Any, Any], None]] = {
    "CartPole-v1": _cartpole,
    "Pendulum-v1": _pendulum,
    "Acrobot-v1": _acrobot,
    "MountainCar-v0": _mountain_car,
    "MountainCarContinuous-v0": _mountain_car,
}


def _grid(cells: np.ndarray) -> Image.Image:
    """RGB as it is; otherwise each cell in the colour of its strongest channel."""
    if cells.dtype != np.uint8 or cells.shape[2] != 3:
        strength = np.abs(cells.astype(float))
        palette = np.array([color(channel) for channel in range(cells.shape[2])])
        share = strength.max(2, keepdims=True) / max(strength.max(), 1)
        cells = (share * palette[strength.argmax(2)] + (1 - share) * 255).astype(np.uint8)
    zoom = max(1, min(WIDTH // cells.shape[1], HEIGHT // cells.shape[0]))
    return Image.fromarray(cells.repeat(zoom, 0).repeat(zoom, 1))


def _bars(pen: Pen, values: np.ndarray) -> None:
    """A bar per entry, squashed so that any value fits."""
    width, middle = WIDTH / len(values), HEIGHT / 2
    for index, value in enumerate(np.tanh(np.nan_to_num(values.astype(float)))):
        top, bottom = sorted([middle, middle * (1 - 0.9 * value)])
        pen.rectangle([(index + 0.1) * width, top, (index + 0.9) * width, bottom], color(index))
    pen.line([(0, middle), (WIDTH, middle)], _INK)
