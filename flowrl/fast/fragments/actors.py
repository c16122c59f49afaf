"""The stage of a fragment that turns the desk's observations into its actions.

A rule here repeats the arithmetic of one behaviour's `act`, and draws the same random numbers, but
those of a whole fragment at once. A behaviour names its rule in the class attribute `rule`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flowrl.fast import native
from flowrl.fast.fragments.stage import Desk, Steps, assign, pointwise
from flowrl.fast.native.dense import Stack


class Actor:
    """This one calls the behaviour's own `act`."""

    def __init__(self, behavior: Any, desk: Desk, explore: bool) -> None:
        self.behavior, self.desk, self.explore = behavior, desk, explore
        self.steps: Steps = [self._act]
        self._slots = range(desk.rows)
        self._outputs: list[Any] = []

    def _act(self) -> None:
        behavior, desk = self.behavior, self.desk
        behavior.timestep = self._timestep + desk.rows * desk.clock.item()
        desk.actions[...], outputs, _ = behavior.act(desk.obs, None, self.explore, self._slots)
        self._outputs.append(outputs)

    def begin(self) -> None:
        self._timestep, self._outputs = self.behavior.timestep, []

    def recover(self) -> bool:
        """After an error: whether that was its own, and it has other `steps` to go on with."""
        return False

    def finish(self) -> np.ndarray | None:
        """What `act` gives for `annotate`, as [env, step, ...]."""
        self.behavior.timestep = self._timestep + self.desk.rows * self.desk.length
        outputs, self._outputs = self._outputs, []
        return np.stack(outputs, axis=1) if outputs and outputs[0] is not None else None


class Network:
    """A behaviour's model, as steps from `inputs` to `outputs`."""

    inputs: np.ndarray
    outputs: Any
    steps: Steps

    def begin(self) -> None:
        """A fragment is about to be played."""

    def finish(self) -> None:
        """It has been played."""

    def recover(self) -> bool:
        """In place of `finish`, after an error: whether that came from here."""
        return False


class DenseNetwork(Network):
    def __init__(self, stack: Stack, rows: int) -> None:
        work = stack.new_pass(rows)
        self.inputs, self.outputs, self.steps = work.inputs, work.outputs, [*work.calls]


class Ruled(Actor):
    """Features, a network, and then a rule."""

    def __init__(self, behavior: Any, desk: Desk, explore: bool, network: Network) -> None:
        super().__init__(behavior, desk, explore)
        self.network = network
        self._tape: np.ndarray | None = None
        self.flat_actions = desk.actions.reshape(desk.rows, -1)
        self.steps = [*self._features(), *self.forward(), *self.rule(network.outputs)]

    @staticmethod
    def applies(behavior: Any, explore: bool) -> bool:
        return True

    def forward(self) -> Steps:
        return self.network.steps

    def rule(self, outputs: Any) -> Steps:
        raise NotImplementedError

    def draw(self) -> None:
        """The random numbers of a fragment."""

    def begin(self) -> None:
        super().begin()
        if self._normalizer:
            mean, scale, limit = (part.ravel() for part in self.behavior.normalizer)
            self._normalizer[0][...] = mean, scale, -limit, limit
        self.network.begin()
        if self.explore:
            self.draw()

    def finish(self) -> np.ndarray | None:
        self.network.finish()
        super().finish()
        return None if self._tape is None else self._tape.copy()

    def recover(self) -> bool:
        self.network.recover()
        return False

    def keep(self, outputs: np.ndarray) -> Steps:
        self._tape = self.desk.tape_for(outputs)
        return [self.desk.store(self._tape, outputs)] if outputs.nbytes else []

    def new_noise(self, width: int, dtype: type) -> tuple["native.Call", np.ndarray]:
        """The call that fetches a step's rows of `noise`, which is [step, env, width], and them."""
        rows: np.ndarray = np.zeros((self.desk.rows, width), dtype)
        tape = self.desk.tape_for(rows)
        self.noise = tape.swapaxes(0, 1)
        return self.desk.fetch(rows, tape), rows

    def _features(self) -> Steps:
        codec, obs, inputs = self.behavior.observations, self.desk.obs, self.network.inputs
        flat = inputs.reshape(len(inputs), -1)
        steps: Steps = [lambda: assign(flat, codec.features(obs).reshape(flat.shape))()]
        if codec.stored_in_feature_shape:
            steps = [assign(flat, obs.reshape(flat.shape))]
        self._normalizer = []
        if self.behavior.normalizer is not None:
            self._normalizer = [np.zeros((4, flat.shape[1]), np.float32)]
            mean, scale, *bounds = self._normalizer[0]
            steps += [pointwise("sub", flat, flat, mean), pointwise("mul", flat, flat, scale)]
            steps.append(pointwise("clamp", flat, flat, *bounds))
        return steps


class Choices(Ruled):
    """`StochasticBehavior`, with only categorical actions."""

    def rule(self, outputs: np.ndarray) -> Steps:
        codec = self.behavior.actions
        fetch, noise = self.new_noise(sum(codec.categories), np.float64)
        start = codec.pack_discrete(np.zeros(1, np.int64))
        calls = [
            native.bind("choose", chosen, outputs[:, part], noise[:, part], start)
            for chosen, part in zip(self.flat_actions.T, self.behavior.choices, strict=True)
        ]
        return [fetch, *calls, *self.keep(outputs)]

    def draw(self) -> None:
        self.noise[...] = self.behavior.rng.gumbel(size=self.noise.shape)


class Gaussian(Ruled):
    """`StochasticBehavior`, with only continuous actions."""

    def rule(self, outputs: np.ndarray) -> Steps:
        actions = self.flat_actions
        means, steps = outputs[:, : actions.shape[1]], Steps()
        self._scale = np.zeros((2, actions.shape[1]), np.float32)
        if self.behavior.scale is not None:
            center, reach = self._scale
            steps += [pointwise("mul", means, means, reach), pointwise("add", means, means, center)]
        if not self.explore:
            return [*steps, assign(actions, means), *self.keep(outputs)]
        fetch, noise = self.new_noise(actions.shape[1], np.float32)
        return [*steps, fetch, pointwise("add", actions, means, noise), *self.keep(outputs)]

    def begin(self) -> None:
        super().begin()
        if self.behavior.scale is not None:
            self._scale[...] = self.behavior.scale

    def draw(self) -> None:
        noise = self.behavior.rng.standard_normal(self.noise.shape, np.float32)
        self.noise[...] = noise * np.exp(self.behavior.log_std)


class Greedy(Ruled):
    """`EpsilonGreedy`. An action that is taken at random gets infinite noise."""

    @staticmethod
    def applies(behavior: Any, explore: bool) -> bool:
        return behavior.reads_as_is and not behavior.reader.noise_size

    def forward(self) -> Steps:
        """`act` skips the model when all rows act at random, and a torch model counts its calls."""
        if isinstance(self.network, DenseNetwork) or not self.explore:
            self._needed = None
            return self.network.steps
        is_needed = np.zeros(self.desk.rows, bool)
        self._needed = self.desk.tape_for(is_needed)
        return [self.desk.fetch(is_needed, self._needed), (is_needed[:1], *self.network.steps)]

    def rule(self, outputs: np.ndarray) -> Steps:
        fetch, noise = self.new_noise(outputs.shape[1], np.float64)
        start = self.behavior.actions.pack_discrete(np.zeros(1, np.int64))
        return [fetch, native.bind("choose", self.desk.actions, outputs, noise, start)]

    def draw(self) -> None:
        behavior, noise = self.behavior, self.noise
        (length, rows, actions), random = noise.shape, behavior.rng.random
        noise.fill(0)
        for step in range(length):
            epsilon = behavior.schedule(behavior.timestep + step * rows)
            for row, draw in enumerate([random()] if rows == 1 else random(rows).tolist()):
                if draw < epsilon:
                    noise[step, row, int(random() * actions)] = np.inf
        if self._needed is not None:
            self._needed[:] = np.count_nonzero(noise, axis=(1, 2)) < rows


class Bounded(Ruled):
    """`BoundedBehavior`. Numpy keeps the exponential and the tanh, which it rounds its own way."""

    @staticmethod
    def applies(behavior: Any, explore: bool) -> bool:
        return not (explore and behavior.acts_at_random)

    def rule(self, outputs: np.ndarray) -> Steps:
        behavior, actions = self.behavior, self.flat_actions
        size = actions.shape[1]
        mean, (inner, unit) = outputs[:, :size], np.zeros((2, *actions.shape), np.float32)
        fetch, noise = self.new_noise(size, np.float32)
        steps: Steps = [functools.partial(np.tanh, mean, unit)]
        if self.explore and behavior.stddev is None:
            steps = [
                fetch,
                pointwise("clamp", unit, outputs[:, size:], *behavior.log_std_range),
                functools.partial(np.exp, unit, inner),
                pointwise("mul", inner, inner, noise),
                pointwise("add", inner, inner, mean),
                functools.partial(np.tanh, inner, unit),
            ]
        elif self.explore:
            steps += [fetch, pointwise("add", unit, unit, noise)]
            steps.append(pointwise("clamp", unit, unit, -1, 1))
        steps.append(pointwise("mul", unit, unit, behavior.reach))
        return [*steps, pointwise("add", actions, unit, behavior.center)]

    def draw(self) -> None:
        noise, stddev = (
            self.behavior.rng.standard_normal(self.noise.shape, np.float32),
            self.behavior.stddev,
        )
        self.noise[...] = noise if stddev is None else stddev * noise


class OwnAct(Ruled):
    """`ActBehavior`. If a check in its recording fails, `act` plays the rest of the fragment."""

    def rule(self, outputs: Any) -> Steps:
        actions, columns, _ = outputs
        steps: Steps = [assign(self.desk.actions, _viewed(actions, self.desk.actions.shape))]
        if (records := self.behavior.records(columns, self.desk.rows)) is not None:
            steps += [assign(records[name], column) for name, column in columns.items()]
            steps += self.keep(records)
        return steps

    def recover(self) -> bool:
        if not self.network.recover():
            return False
        done = self.desk.clock.item()
        self.steps = [self._act]
        self._outputs = [] if self._tape is None else list(self._tape.swapaxes(0, 1)[:done])
        return True

    def finish(self) -> np.ndarray | None:
        return Actor.finish(self) if self.steps == [self._act] else super().finish()


def _viewed(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    view = array.view()
    view.shape = shape  # Unlike `reshape`, it never copies.
    return view


def rule_for(behavior: Any, explore: bool) -> Callable[..., Ruled] | None:
    codec, name = behavior.actions, vars(type(behavior)).get("rule", "")
    if "act" in vars(behavior):
        return None
    if name == "own act":
        return OwnAct
    rule: type[Ruled] | None
    if name == "stochastic":
        is_mixed = codec.categories and codec.num_continuous
        rule = None if is_mixed else Choices if codec.categories else Gaussian
    else:
        rule = {"epsilon greedy": Greedy, "bounded": Bounded}.get(name)
    is_masked = behavior.observations.mask_slice is not None
    return rule if rule and not is_masked and rule.applies(behavior, explore) else None
