"""Two games in text. Each task's seed gives its board."""

import re
from collections import deque
from typing import Annotated

import numpy as np

from jaxrl.core import Struct
from jaxrl.core.settings import Count, Range
from jaxrl.language.rewards import Reply, final_text
from jaxrl.language.tasks import Task
from jaxrl.language.text_env import TextEnv, TextStep

Cell = tuple[int, int]
Lake = tuple[np.ndarray, Cell, Cell]  # where it is frozen, the player, and the goal

_MOVES = {"left": (0, -1), "down": (1, 0), "right": (0, 1), "up": (-1, 0)}
_NAMED_MOVES = _MOVES | {str(number): move for number, move in enumerate(_MOVES.values(), 1)}
_FARTHEST_GOAL = 8
_MOST_ENTRIES = 5


class FrozenLake(TextEnv, Struct):
    """Walk to the goal, which pays 1, without falling into a hole. A bad move wastes the turn.

    Attributes:
        size: the side of the square lake.
        frozen: each cell's chance of being safe. The goal is always within 8 moves.
        max_turns: the most replies in an episode.
    """

    size: Annotated[int, Range(2, 32)] = 4
    frozen: Annotated[float, Range(0, 1)] = 0.8
    max_turns: Count = 10

    def reset(self, task: Task) -> tuple[Lake, str]:
        rng, cells = np.random.default_rng(task.seed), self.size**2
        while True:
            player, goal = (divmod(int(x), self.size) for x in rng.choice(cells, 2, replace=False))
            safe = rng.random((self.size, self.size)) < self.frozen
            safe[player] = safe[goal] = True
            if self._distances(safe, player).get(goal, cells + _FARTHEST_GOAL) <= _FARTHEST_GOAL:
                break
        rules = (
            "You are P on a frozen lake. Reach G, and keep out of the holes, O. End your reply "
            "with one move, left, down, right or up, between triple backticks, as in ```up```.\n"
        )
        return (safe, player, goal), rules + self._picture((safe, player, goal))

    def step(self, state: Lake, reply: Reply) -> tuple[Lake, TextStep]:
        safe, player, goal = state
        spans = final_text(reply).split("```")[1:-1:2]
        move = _NAMED_MOVES.get(spans[-1].strip().lower()) if spans else None
        player = self._moved(player, move or (0, 0))
        state, won = (safe, player, goal), player == goal
        shown = ("" if move else "That is not a move.\n") + self._picture(state)
        return state, TextStep(None if won or not safe[player] else shown, {"accuracy": won})

    def _moved(self, cell: Cell, move: Cell) -> Cell:
        row, column = np.clip(np.add(cell, move), 0, self.size - 1).tolist()
        return row, column

    def _distances(self, safe: np.ndarray, start: Cell) -> dict[Cell, int]:
        found, waiting = {start: 0}, deque([start])
        while waiting:
            cell = waiting.popleft()
            for neighbour in (self._moved(cell, move) for move in _MOVES.values()):
                if safe[neighbour] and neighbour not in found:
                    found[neighbour] = found[cell] + 1
                    waiting.append(neighbour)
        return found

    def _picture(self, state: Lake) -> str:
        safe, player, goal = state
        cells = np.where(safe, "_", "O")
        cells[goal], cells[player] = "G", "P"
        return "\n".join(map(" ".join, cells))


class Sudoku(TextEnv, Struct):
    """Fill a 9 × 9 grid. Any valid full grid pays 1; a bad entry pays -1 and ends the episode.

    Attributes:
        blanks: the number of empty cells at the start.
        max_turns: the most replies in an episode.
    """

    blanks: Annotated[int, Range(1, 81)] = 40
    max_turns: Count = 20

    def reset(self, task: Task) -> tuple[np.ndarray, str]:
        rng = np.random.default_rng(task.seed)
        # Shuffling the digits, the bands, and the lines within a band keeps a grid valid.
        rows, columns = (
            np.concatenate([3 * band + rng.permutation(3) for band in rng.permutation(3)])
            for _ in range(2)
        )
        grid = 1 + rng.permutation(9)[(3 * rows[:, None] + rows[:, None] // 3 + columns) % 9]
        grid.flat[rng.choice(81, self.blanks, replace=False)] = 0
        rules = (
            f"Solve this Sudoku, where 0 is a blank. Reply with 1 to {_MOST_ENTRIES} lines of the "
            "form `row column value`, and nothing else. Rows and columns count from 0.\n"
        )
        return grid, rules + self._picture(grid)

    def step(self, state: np.ndarray, reply: Reply) -> tuple[np.ndarray, TextStep]:
        grid, lines = state.copy(), [x for x in final_text(reply).splitlines() if x.strip()]
        if not 1 <= len(lines) <= _MOST_ENTRIES or not all(_enter(grid, line) for line in lines):
            return state, TextStep(None, {"accuracy": 0, "mistake": -1})
        solved = bool(grid.all())
        return grid, TextStep(
            None if solved else self._picture(grid), {"accuracy": solved, "mistake": 0}
        )

    def _picture(self, grid: np.ndarray) -> str:
        return "\n".join(" ".join(map(str, row)) for row in grid)


def _enter(grid: np.ndarray, line: str) -> bool:
    """Write one entry, if it is well formed and allowed."""
    if not (entry := re.fullmatch(r"([0-8])\s+([0-8])\s+([1-9])", line.strip())):
        return False
    row, column, value = map(int, entry.groups())
    box = grid[row - row % 3 :, column - column % 3 :][:3, :3]
    if grid[row, column] or any(value in peers for peers in (grid[row], grid[:, column], box)):
        return False
    grid[row, column] = value
    return True
