"""Acting by a model's own `act`, or by a plain function."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from flowrl.acting.behavior import ActingSpec, Behavior, Keys
from flowrl.checkpoint.attributes import AttributeState
from flowrl.data.batch import SampleBatch
from flowrl.data.weights import ActingModel, Forward
from flowrl.flow.global_draws import libraries_named
from flowrl.flow.references import Reach
from flowrl.runtime.generators import seeded_generators

Acted = tuple[np.ndarray, np.ndarray | None, np.ndarray | None]


class ActBehavior(Behavior):
    """The columns that `act` gives travel through the sampler as one record a row."""

    rule = "own act"

    def act(self, obs: np.ndarray, state: np.ndarray | None, explore: bool, keys: Keys) -> Acted:
        actions, columns, after = self.forward(self.features(obs), state, bool(explore))
        actions = np.asarray(actions, self.actions.dtype).reshape(len(obs), *self.actions.shape)
        return actions, self.records(columns, len(obs)), None if state is None else after

    @staticmethod
    def records(columns: dict[str, Any], rows: int) -> np.ndarray | None:
        if not columns:
            return None
        arrays = {name: np.asarray(column) for name, column in columns.items()}
        records = np.empty(rows, [(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
        for name, array in arrays.items():
            records[name] = array
        return records

    def annotate(self, columns: dict[str, np.ndarray], outputs: np.ndarray | None) -> None:
        if outputs is not None:
            columns |= {
                name: np.ascontiguousarray(outputs[name]) for name in outputs.dtype.names or ()
            }
        rows = len(columns[SampleBatch.ACTIONS])
        columns[SampleBatch.WEIGHTS_VERSION] = np.full(rows, self.version)


class _Script(ActingModel):
    """A function, whose draws from the global generators are seeded and whose state is saved."""

    runs_user_code = True

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._draws = bool(libraries_named(Reach(function))[0])
        self._seed = 0
        self._attributes: AttributeState | None = None

    def bind(self, parameters: Any) -> Forward:
        return self.play

    def obstacle(self, *inputs: Any) -> str:
        return "it is a Python function"

    def play(self, observations: Iterable[Any]) -> list[Any]:
        self._seed += 1
        with seeded_generators(self._seed) if self._draws else contextlib.nullcontext():
            return list(map(self._function, observations))

    def reseed(self, seed: int) -> None:
        self._seed = seed
        self._attributes = self._attributes or AttributeState({"script": self._function})

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "held": self._attributes and self._attributes.state_dict()}

    def unsaved(self) -> list[str]:
        return self._attributes.unsaved() if self._attributes else []

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._seed = state["seed"]
        if self._attributes and state["held"]:
            self._attributes.load_state_dict(state["held"])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_attributes": None}


class ScriptedBehavior(Behavior):
    """Plays `function(obs)`, from an observation of the env's to an action of the env's."""

    def __init__(self, spec: ActingSpec, function: Callable[[Any], Any]) -> None:
        super().__init__(spec, _Script(function))

    def act(self, obs: np.ndarray, state: np.ndarray | None, explore: bool, keys: Keys) -> Acted:
        seen, ids = map(self.observations.decode, obs), self.observations.agent_ids
        actions = self.forward(seen if ids is None else map(ids.without_id, seen))
        return np.stack([self.actions.encode(action) for action in actions]), None, None
