"""An env as the search uses it: borrowed, rewound at will, and handed back as it was."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from flowrl.data.observations import ObservationCodec
from flowrl.errors import DataError
from flowrl.search.snapshot_wrapper import layers_of, restorer, with_snapshots


class Simulator:
    """Make it after the env's first reset, before which `current_player` need not exist."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.rewindable = rewindable = with_snapshots(env)
        self.get_state, self.set_state = rewindable.get_state, restorer(rewindable)
        self.step = rewindable.step
        layers = layers_of(env)
        self._innermost = getattr(env, "unwrapped", layers[-1])
        self._turns = next((layer for layer in layers if hasattr(layer, "current_player")), None)
        self.two_player = self._turns is not None

    def player(self) -> int:
        """Whose turn it is. In a puzzle, always 0."""
        player = 0 if self._turns is None else self._turns.current_player
        if player not in (0, 1):
            raise DataError(f"The env's current_player must be 0 or 1, not {player!r}.")
        return player

    @contextlib.contextmanager
    def borrowed(self, rng: np.random.Generator) -> Iterator[Any]:
        """Gives a snapshot, and goes back to it at the end.

        Meanwhile the env shows nothing on a screen, and draws from `rng`, so that the search
        neither uses up nor foresees its own random numbers.
        """
        snapshot, env = self.get_state(), self._innermost
        stand_ins: dict[str, Any] = {"_np_random": rng} if hasattr(env, "_np_random") else {}
        if getattr(env, "render_mode", None) == "human":
            stand_ins["render_mode"] = None
        originals = {name: getattr(env, name) for name in stand_ins}
        try:
            vars(env).update(stand_ins)
            yield snapshot
        finally:
            try:
                self.set_state(snapshot)
            finally:
                vars(env).update(originals)


def row_writer(codec: ObservationCodec) -> Callable[[Any, np.ndarray], None]:
    """`write(obs, row)`: `codec.encode` into `row`, without its checks where the space is simple.

    The checks would cost as much as the rest of a simulation, and every real step makes them.
    """
    space = codec.space
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    is_flat = all(isinstance(part, spaces.Box | spaces.MultiBinary) for part in parts.values())
    keys = list(parts) if is_flat else []
    is_box = isinstance(space, spaces.Box)

    def write(obs: Any, row: np.ndarray) -> None:
        try:
            if keys:
                np.concatenate([obs[key] for key in keys], None, out=row, casting="unsafe")
            else:
                row[...] = obs if is_box else codec.encode(obs)
        except (LookupError, TypeError, ValueError):
            row[...] = codec.encode(obs)  # It says what is wrong.

    return write


def legal_moves(codec: ObservationCodec, row: np.ndarray, num_actions: int) -> np.ndarray:
    """The moves, counted from zero, that a stored observation allows."""
    mask = codec.mask_slice
    return np.arange(num_actions) if mask is None else np.flatnonzero(row[mask] > 0)


def random_move(codec: ObservationCodec, actions: Any, obs: Any, rng: np.random.Generator) -> int:
    """A legal action of the Discrete space `actions`."""
    if not len(moves := legal_moves(codec, codec.encode(obs), actions.n)):
        raise no_legal_move()
    return int(actions.start + moves[rng.integers(len(moves))])


def no_legal_move() -> DataError:
    return DataError(
        "The env reached a state with no legal move: its action_mask is all zeros, but the episode "
        "has not ended. Return terminated=True there, or add a move that passes."
    )
