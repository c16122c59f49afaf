"""The columns that `info_columns` and `env_state` add to a fragment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flowrl.data.batch import SampleBatch
from flowrl.envs.global_state import stack_states
from flowrl.envs.group import EnvGroup, Step
from flowrl.errors import ConfigError, DataError, did_you_mean

_PATIENCE_STEPS = 1000  # How long a key may stay away, if no episode ends first.

Values = list[np.ndarray | None]  # One for each name; None where the info lacks it.


class InfoColumns:
    """Reads `names` from infos, and turns the values into float32 columns.

    Until a key comes, its column is one 0 a row, which takes the array's shape when batches are
    joined or stored for replay.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._shapes: dict[str, tuple[int, ...]] = {}  # Of the keys that have come.
        self._other_keys: set[str] = set()
        self._steps = 0
        self._told: set[str] = set()
        self._warnings: list[str] = []

    def read(self, info: Any, earlier: Values | None = None) -> Values:
        """Copies, as an env may write to its info again. `earlier` fills in for a 0, or nothing."""
        info = info if isinstance(info, Mapping) else {}
        if len(self._shapes) < len(self.names) and self._steps < _PATIENCE_STEPS:
            self._other_keys.update(map(str, info))
        values = [self._as_array(name, info.get(name)) for name in self.names]
        if earlier is None:
            return values
        pairs = zip(values, earlier, strict=True)
        return [new if new is not None and new.any() else old for new, old in pairs]

    def _as_array(self, name: str, value: Any) -> np.ndarray | None:
        if value is None:
            return None
        try:
            given = np.asarray(value)
            array = given.astype(np.float32, casting="same_kind")
        except (TypeError, ValueError, RuntimeError):
            raise DataError(
                f"info[{name!r}] is {value!r:.100}, but a value for info_columns must be a number, "
                "a bool or an array of them."
            ) from None
        if array.shape != (shape := self._shapes.setdefault(name, array.shape)):
            if not array.shape and not array:  # A plain 0 says "nothing", whatever the shape.
                return None
            raise DataError(
                f"info[{name!r}] has shape {array.shape}, but had {shape} before. A value for "
                "info_columns must keep one shape."
            )
        if given.dtype.kind in "iu" and (array != given).any():
            self._warn(
                name,
                f"The column {name!r} is float32, which rounds whole numbers above 2**24. Split "
                f"info[{name!r}] into an array of smaller ones.",
            )
        return array

    def add_to(self, columns: dict[str, np.ndarray], rows: Sequence[Values]) -> None:
        for index, name in enumerate(self.names):
            if name in columns:
                raise ConfigError(f"info_columns has {name!r}, a column that the policy adds.")
            columns[name] = column = np.zeros((len(rows), *self._shapes.get(name, ())), np.float32)
            for row, values in enumerate(rows):
                if values[index] is not None:
                    column[row] = values[index]

    def take_warnings(self, steps: int, episode_ended: bool) -> list[str]:
        """What there is to say after a fragment of `steps`."""
        self._steps += steps
        if episode_ended or self._steps >= _PATIENCE_STEPS:
            for name in self.names:
                if name not in self._shapes:
                    self._warn(
                        name,
                        f"info_columns has {name!r}, but no step's info has had that key so far, "
                        f"so the column is all 0.{did_you_mean(name, self._other_keys)}",
                    )
        warnings, self._warnings = self._warnings, []
        return warnings

    def _warn(self, name: str, message: str) -> None:
        if name not in self._told:
            self._told.add(name)
            self._warnings.append(message)

    def state_dict(self) -> dict[str, Any]:
        return {"shapes": self._shapes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._shapes = {
            name: shape for name, shape in state.get("shapes", {}).items() if name in self.names
        }


class StepRecorder:
    """Steps single-agent envs through `step`, and keeps each slot's info values and states."""

    def __init__(
        self, envs: EnvGroup, step: Callable[[np.ndarray], Step], infos: InfoColumns, states: bool
    ) -> None:
        if states and not envs.keeps_last_state:
            raise ConfigError(
                "env_state=True cannot read an episode's last state() from this vector env, which "
                "resets within the same step. Make it with another autoreset_mode."
            )
        self._envs, self._step = envs, step
        self._infos, self._with_states = infos, states
        self._rows: list[tuple[Values, Any, Any]] = []  # Step by step, and in each slot by slot.
        self._ended: dict[int, tuple[Values, Any]] = {}
        self._states: Sequence[Any] | None = None
        envs.keep_fractions(infos.names)
        envs.before_reset.append(self._read_last_step)

    def begin_fragment(self) -> None:
        """A curriculum or a restore may have changed the states since the last step."""
        self._rows, self._states = [], None

    def step(self, actions: np.ndarray) -> Step:
        before = self._read_states() if self._states is None else self._states
        self._ended = {}
        step = self._step(actions)
        self._states = self._read_states()
        for slot, state in enumerate(self._states):
            if step.valid is not None and not step.valid[slot]:
                values: Values = []  # The row is dropped, and a reset's info must not count.
            elif slot in self._ended:
                values, state = self._ended[slot]
            else:
                values = self._read_info(step, slot)
            self._rows.append((values, before[slot], state))
        return step

    def add_to(self, columns: dict[str, np.ndarray], order: np.ndarray | None) -> None:
        """Add the columns of the fragment's rows, of which `order` picks those that are kept."""
        rows = self._rows if order is None else [self._rows[row] for row in order.tolist()]
        values, states, new_states = zip(*rows, strict=True)
        self._infos.add_to(columns, values)
        if self._with_states:
            columns[SampleBatch.ENV_STATE] = stack_states(states)
            columns[SampleBatch.NEW_ENV_STATE] = stack_states(new_states)

    def _read_last_step(self, step: Step, slot: int) -> None:
        state = self._envs.global_state(slot) if self._with_states else None
        self._ended[slot] = self._read_info(step, slot), state

    def _read_info(self, step: Step, slot: int) -> Values:
        if not self._infos.names:
            return []
        is_lost = slot in step.ended and not self._envs.keeps_last_info()
        return self._infos.read({} if is_lost else self._envs.info_of(step, slot))

    def _read_states(self) -> Sequence[Any]:
        return self._envs.global_states() if self._with_states else [None] * self._envs.num_envs
