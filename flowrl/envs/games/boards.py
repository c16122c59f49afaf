"""Two games of getting so many in a row."""

import itertools
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from flowrl.errors import ConfigError, DataError

Observation = dict[str, np.ndarray]

_COLOURS = np.array([[245, 245, 245], [214, 69, 65], [240, 190, 50], [40, 70, 130]], np.uint8)
_CELL_PIXELS = 48


class InARow(gymnasium.Env):
    """`obs` is two planes: the mover's stones, then the other player's. A winning move pays 1.

    An illegal move loses the game. Each player's stones are one integer with a byte for each cell,
    row by row from the top: that is quick to test for lines, to snapshot, and to view as an array.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}  # noqa: RUF012
    rows: ClassVar[int]
    columns: ClassVar[int]
    to_win: ClassVar[int]
    stones_fall: ClassVar[bool]  # If so an action is a column, and otherwise a cell.

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ConfigError(f"render_mode must be 'ansi' or 'rgb_array', not {render_mode!r}.")
        self.render_mode = render_mode
        self._cells = self.rows * self.columns
        self._actions = self.columns if self.stones_fall else self._cells
        self._shape = (2, self.rows, self.columns)
        self.action_space = spaces.Discrete(self._actions)
        self.observation_space = spaces.Dict(
            obs=spaces.Box(0, 1, self._shape, np.int8),
            action_mask=spaces.Box(0, 1, (self._actions,), np.int8),
        )
        self._entrances = sum(map(_stone, range(self._actions)))  # An action needs its own free.
        self._places = {  # Where each action's stone may land, the first choice first.
            action: [_stone(cell) for cell in range(action, self._cells, self._actions)][::-1]
            for action in range(self._actions)
        }
        lines = self._lines()
        self._lines_through = {
            stone: [line for line in lines if line & stone]
            for stone in map(_stone, range(self._cells))
        }
        self._mine = self._theirs = self.current_player = 0

    def _lines(self) -> list[int]:
        board = list(itertools.product(range(self.rows), range(self.columns)))
        runs = (
            [(row + down * step, column + right * step) for step in range(self.to_win)]
            for row, column in board
            for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        )
        return [sum(_stone(board.index(at)) for at in run) for run in runs if run[-1] in board]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        return self.set_state((0, 0, 0)), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        places = self._places.get(int(action))
        if places is None:
            raise DataError(f"The action {action!r} is not in {self.action_space}.")
        taken = self._mine | self._theirs
        for stone in places:
            if not stone & taken:
                break
        else:
            return self._observe(), -1.0, True, False, {"illegal_move": True}
        stones = self._mine | stone
        self._mine, self._theirs = self._theirs, stones
        self.current_player ^= 1
        for line in self._lines_through[stone]:
            if line & stones == line:
                return self._observe(), 1.0, True, False, {}
        return self._observe(), 0.0, not self._entrances & ~(taken | stone), False, {}

    def get_state(self) -> tuple[int, int, int]:
        return self._mine, self._theirs, self.current_player

    def set_state(self, snapshot: tuple[int, int, int]) -> Observation:
        self._mine, self._theirs, self.current_player = snapshot
        return self._observe()

    def _observe(self) -> Observation:
        mine, theirs = self._mine, self._theirs
        planes = (mine | theirs << 8 * self._cells).to_bytes(2 * self._cells, "little")
        free = (self._entrances & ~(mine | theirs)).to_bytes(self._actions, "little")
        return {
            "obs": np.ndarray(self._shape, np.int8, bytearray(planes)),
            "action_mask": np.ndarray(self._actions, np.int8, bytearray(free)),
        }

    def render(self) -> Any:
        """Text, with X for player 0 and O for player 1; or an image, for `rgb_array`."""
        first, second = self._observe()["obs"][:: -1 if self.current_player else 1]
        board = first + 2 * second
        if self.render_mode != "rgb_array":
            return "\n".join(" ".join(".XO"[cell] for cell in row) for row in board)
        across = np.linspace(-1, 1, _CELL_PIXELS)
        disc = np.hypot(across, across[:, None]) < 0.85
        return _COLOURS[3 + np.kron(board - 3, disc)]


class TicTacToe(InARow):
    """An action is a cell, from 0 at the top left to 8 at the bottom right."""

    rows, columns, to_win, stones_fall = 3, 3, 3, False


class ConnectFour(InARow):
    """An action is a column, from 0 on the left to 6 on the right."""

    rows, columns, to_win, stones_fall = 6, 7, 4, True


def _stone(cell: int) -> int:
    return 1 << 8 * cell
