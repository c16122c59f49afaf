"""Stages made of recordings: a `TensorEnv`, and a torch model that acts.

Where both are, nothing of the user's runs between two steps, so a guard is checked once a fragment.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from flowrl.fast import native
from flowrl.fast.fragments.actors import Network
from flowrl.fast.fragments.stage import Desk, Steps, as_bytes, assign
from flowrl.fast.fragments.steppers import Stepper, clipped
from flowrl.fast.recording.functions import FunctionProof
from flowrl.runtime.generators import GENERATOR_LOCK

_NEVER = np.iinfo(np.int64).max


def _piped(source: Callable[[], Any], sink: Callable[[Any], Any]) -> Callable[[], Any]:
    """`lambda: sink(source())`, with no frame of Python's."""
    return functools.partial(next, map(sink, map(operator.call, itertools.repeat(source))))


class RecordedNetwork(Network):
    """A `TorchModel`, which borrows torch's generator with a new seed for each call."""

    def __init__(
        self, model: Any, proof: FunctionProof, calls: int, is_act: bool, guards_each_step: bool
    ) -> None:
        self._model, self._calls = model, calls
        self._seeds: list[int] = []  # Of the calls that may yet come, the next one last.
        self._undoing: list[Any] = []  # Not empty while it runs.
        self.inputs, self.outputs, undoing = proof.inputs[0], proof.arrays, self._undoing
        steps: Steps = [*proof.steps]
        if proof.is_random:
            generator = torch.default_generator
            steps = [
                GENERATOR_LOCK.acquire,
                _piped(generator.get_state, undoing.append),
                _piped(functools.partial(self._seeds.__getitem__, -1), generator.manual_seed),
                *steps,
                _piped(undoing.pop, generator.set_state),
                GENERATOR_LOCK.release,
            ]
        guards = [proof.require_valid] * guards_each_step
        self.steps = [functools.partial(undoing.append, None), *guards, *steps]
        self.steps += [self._seeds.pop, undoing.pop]
        if not is_act:  # A rule may write to them, and the program may have made them only once.
            self.outputs = np.array(proof.arrays[0], order="C")
            self.steps.append(assign(self.outputs, proof.arrays[0]))

    def begin(self) -> None:
        self._seeds[:] = range(self._model.seed + self._calls, self._model.seed, -1)

    def finish(self) -> None:
        calls = self._calls - len(self._seeds)
        self._model.seed += calls
        self._model.function.count_replays(calls)

    def recover(self) -> bool:
        self.finish()
        if len(self._undoing) > 1:
            torch.default_generator.set_state(self._undoing.pop())
            GENERATOR_LOCK.release()
        return bool(self._undoing) and not self._undoing.pop()


class TensorStepper(Stepper):
    """A `TensorGroup`. A step is committed only once all its numbers have passed their checks."""

    def __init__(self, envs: Any, desk: Desk, advance: FunctionProof, begin: FunctionProof) -> None:
        super().__init__(envs, desk, None)
        self._state, self._limit = np.zeros_like(envs.state), np.zeros(1, np.int64)
        after, obs, rewards, terminateds = advance.arrays
        first, first_obs = begin.arrays
        over, is_any = np.zeros(desk.rows, bool), np.zeros(1, bool)
        fresh, fresh_obs = np.zeros_like(self._state), np.zeros_like(desk.obs)
        self._results = ("step", after, obs, rewards), ("reset", first, first_obs)
        resets = [
            *begin.steps,
            *self._checks(first, first_obs),
            assign(fresh, first),
            self._encoder(fresh_obs, first_obs),
            native.bind("replace_rows", as_bytes(self._state), as_bytes(fresh), over),
            native.bind("replace_rows", as_bytes(desk.obs), as_bytes(fresh_obs), over),
        ]
        self.steps = [
            assign(advance.inputs[0], self._state),
            *self._decoders(advance.inputs[1:]),
            *advance.steps,
            *self._checks(after, obs, rewards),
            assign(self._state, after),
            self._encoder(desk.new_obs, obs),
            assign(desk.obs, desk.new_obs),
            assign(desk.rewards, rewards),
            assign(desk.ends[0], terminateds),
            native.bind("time_up", desk.ends[1], over, is_any, desk.ends[0], desk.t, self._limit),
            (is_any, *resets),
        ]

    def _checks(self, state: np.ndarray, obs: Any, *rewards: np.ndarray) -> Steps:
        desk, finite = self.desk, [*self.envs.checked.parts_of_observation(obs), *rewards]
        calls = desk.check(state, finite=False) + [c for part in finite for c in desk.check(part)]
        return [*calls, (desk.faults, self._refuse)]

    def _refuse(self) -> None:
        for results in self._results:
            self.envs.checked.require_numbers(*results)

    def _encoder(self, stored: np.ndarray, obs: Any) -> "native.Step":
        if self.envs.stores_as_is(obs):
            return assign(stored, obs)
        return lambda: assign(stored, self.envs.observations.encode_batch(obs))()

    def _decoders(self, parts: list[np.ndarray]) -> Steps:
        codec, stored, steps = self.envs.actions, self.desk.actions, Steps()
        given = stored if codec.is_discrete else clipped(codec, stored, steps)
        if given is not None:
            return [*steps, assign(parts[0], given)]

        def decode() -> None:
            for part, values in zip(parts, self.envs.parts_of(stored), strict=True):
                part[...] = values

        return [decode]

    def begin(self) -> None:
        self._state[...] = self.envs.state
        self._limit[...] = self.envs.env.max_episode_steps or _NEVER

    def explain(self) -> None:
        """Torch's own error, from the env's own line."""
        if not self.desk.faults:
            self.envs.state = self._state.copy()
            self.envs.step(self.desk.actions)

    def finish(self, ends: np.ndarray) -> None:
        envs = self.envs
        envs.state, envs.lengths = self._state.copy(), self.desk.t.copy()
        envs.advance.count_replays(ends.shape[2])
        envs.begin.count_replays(int(ends.any(axis=(0, 1)).sum()))
