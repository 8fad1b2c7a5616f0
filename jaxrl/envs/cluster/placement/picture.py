"""Draw each node as a column for each GPU, above a bar for its CPU."""

import math

import numpy as np
from jax import Array
from PIL import Image, ImageDraw

from jaxrl.envs.cluster.nodes import CPU, GPU
from jaxrl.envs.cluster.placement.files import WHOLE_GPU

_MOST_NODES = 2048
_FREE, _GPU_USED, _CPU_USED = "#e4e4e4", "#1f5fa8", "#e08a2e"


def render(title: str, capacity: np.ndarray, free: Array) -> np.ndarray:
    """`capacity` is `[nodes, 4]` as in `Workload.kinds`, and `free` is `[2 + G, nodes]`."""
    left = np.asarray(free).T[:_MOST_NODES]
    cell = 8 if len(left) <= 256 else 3
    width, height = cell * (left.shape[1] - GPU + 1), 5 * cell
    columns = max(math.ceil(math.sqrt(1.5 * len(left) * height / width)), 480 // width)
    rows = math.ceil(len(left) / columns)
    image = Image.new("RGB", (columns * width + 20, rows * height + 40), "white")
    pen = ImageDraw.Draw(image)
    pen.text((10, 8), f"{title}. Blue is GPU, orange CPU.", "black")
    for node, (own, (cpu, _, gpus, _)) in enumerate(zip(left, capacity, strict=False)):
        x, y = 10 + node % columns * width, 30 + node // columns * height
        bottom, right = y + 3 * cell, x + max(gpus, 1) * cell - 2
        for gpu, units in enumerate(own[GPU : GPU + gpus]):
            sides = x + gpu * cell, x + (gpu + 1) * cell - 2
            pen.rectangle([sides[0], y, sides[1], bottom], _FREE)
            if units < WHOLE_GPU:
                top = y + 3 * cell * units / WHOLE_GPU
                pen.rectangle([sides[0], top, sides[1], bottom], _GPU_USED)
        bar = bottom + 2, bottom + 1 + cell // 2
        pen.rectangle([x, bar[0], right, bar[1]], _FREE)
        if own[CPU] < cpu:
            pen.rectangle([x, bar[0], x + (right - x) * (1 - own[CPU] / cpu), bar[1]], _CPU_USED)
    return np.asarray(image)
