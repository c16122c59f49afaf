"""Playing a fragment onto tapes, and choosing the stages that do it."""

import math
from typing import Any, NamedTuple

import numpy as np

from flowrl import fast
from flowrl.data.batch import SampleBatch
from flowrl.fast import native
from flowrl.fast.fragments.actors import Actor, DenseNetwork, OwnAct, rule_for
from flowrl.fast.fragments.stage import Desk, ReadInfo
from flowrl.fast.fragments.steppers import Look, Stepper, stepper_for
from flowrl.fast.native.dense import Stack

_MOST_BYTES = 1 << 25  # Of observations. Tapes double a fragment's memory, and gain little then.


class Played(NamedTuple):
    columns: dict[str, np.ndarray]
    """Env by env."""
    outputs: np.ndarray | None
    endings: list[tuple[int, int, float, int]]
    """In order of time: the step, the slot, and the episode's return and length."""
    is_finite: bool


def new_reel(behavior: Any, envs: Any, length: int, read: ReadInfo) -> "Reel | None":
    """For a behaviour with no memory of any kind, and envs whose every row is a transition."""
    size = (
        envs.num_envs
        * length
        * math.prod(envs.observations.shape)
        * envs.observations.dtype.itemsize
    )
    fits = fast.is_on() and not native.missing and 0 < size <= _MOST_BYTES
    return Reel(behavior, envs, length, read) if fits else None


class Reel:
    """Plays `length` steps at a time. `desk` has the open episodes' `obs`, `t` and `returns`."""

    _actor: Actor
    _stepper: Stepper
    _steps: tuple["native.Step", ...]

    def __init__(self, behavior: Any, envs: Any, length: int, read: ReadInfo) -> None:
        self._behavior, self._envs = behavior, envs
        desk = self.desk = Desk(envs, length, read)
        self.acting_time = np.zeros(())
        self.cuts = np.arange(1, desk.rows * length + 1) % length == 0
        obs, actions, new_obs = map(desk.tape_for, (desk.obs, desk.actions, desk.new_obs))
        self._t, self._scores = desk.tape_for(desk.t), desk.tape_for(desk.returns)
        rewards = np.zeros((desk.rows, length), np.float32)
        self._ends = np.zeros((2, desk.rows, length), bool)
        tapes = {
            SampleBatch.OBS: obs,
            SampleBatch.ACTIONS: actions,
            SampleBatch.REWARDS: rewards,
            SampleBatch.NEW_OBS: new_obs,
            SampleBatch.TERMINATEDS: self._ends[0],
            SampleBatch.TRUNCATEDS: self._ends[1],
            SampleBatch.EPS_ID: self._t,  # Keeps the place of the sampler's.
            SampleBatch.T: self._t,
        }
        self._columns = [(name, _by_row(tape)) for name, tape in tapes.items()]
        self._stopwatch = native.bind("stopwatch", self.acting_time)
        self._before = [desk.store(obs, desk.obs), desk.store(actions, desk.actions)]
        counters = desk.clock, desk.episodes, desk.t, desk.returns
        written = self._t, self._scores, rewards, *self._ends
        self._after = [
            desk.store(new_obs, desk.new_obs),
            native.bind("tally", *counters, *written, desk.rewards, *desk.ends),
        ]
        self._checks = tuple(call for tape in (obs, new_obs, rewards) for call in desk.check(tape))
        self._choice: object = None

    def play(self, explore: bool, look: Look) -> Played:
        """If it raises, `endings` has those up to then."""
        desk = self.desk
        desk.counts.fill(0)
        desk.last_values.clear()
        self._choose(explore, look)
        actor, stepper = self._actor, self._stepper
        self.acting_time.fill(0)
        actor.begin()
        stepper.begin()
        try:
            native.run(self._steps, 1, desk.length)
        except BaseException as error:
            self._choice = None
            if not (actor.recover() and isinstance(error, Exception)):
                if isinstance(error, Exception):
                    stepper.explain()
                raise
            stepper.finish(self._ends[:, :, : desk.clock.item()])
            stepper = self._stepper = stepper_for(self._envs)(self._envs, desk, look)
            native.run([self._stopwatch])
            native.run(self._joined(), 1, desk.length - desk.clock.item())
        stepper.finish(self._ends)
        outputs = actor.finish()
        native.run(self._checks)
        _, episodes, faults = desk.counts.tolist()
        return Played(
            {name: tape.copy() for name, tape in self._columns},
            None if outputs is None else _by_row(outputs),
            self.endings() if episodes else [],
            not faults,
        )

    def endings(self) -> list[tuple[int, int, float, int]]:
        steps, slots = np.nonzero(np.logical_or(*self._ends).T[: self.desk.clock.item()])
        parts = steps, slots, self._scores[slots, steps], self._t[slots, steps] + 1
        return list(zip(*(part.tolist() for part in parts), strict=True))

    def _joined(self) -> tuple["native.Step", ...]:
        acting = self._stopwatch, *self._actor.steps, self._stopwatch
        return *acting, *self._before, *self._stepper.steps, *self._after

    def _choose(self, explore: bool, look: Look) -> None:
        behavior, envs, desk = self._behavior, self._envs, self.desk
        rule = rule_for(behavior, explore)
        stack = getattr(behavior.forward, "__self__", None) if rule else None
        is_act, is_tensor, proofs = rule is OwnAct, envs.is_made_of_tensors, None
        acting = rule and (is_act or is_tensor) and _acting_proof(behavior, desk, explore, is_act)
        # Any Python of the user's in between could change what a recording depends on.
        if is_tensor and (acting or not behavior.model.runs_user_code):
            proofs = envs.proofs(desk.actions)
        acting = (is_act or proofs) and acting
        scaled = behavior.normalizer is None, getattr(behavior, "scale", None) is None
        choice = rule, behavior.forward, explore, scaled, look, proofs, acting
        if choice == self._choice:
            return
        self._choice = None  # Until all stands, as this may be interrupted.
        if proofs or acting:
            from flowrl.fast.fragments import recorded  # It imports torch.
        if proofs:
            self._stepper = recorded.TensorStepper(envs, desk, *proofs)
        else:
            self._stepper = stepper_for(envs)(envs, desk, look)
        if rule and acting:
            options = {"is_act": is_act, "guards_each_step": not proofs}
            network = recorded.RecordedNetwork(behavior.model, acting, desk.length, **options)
            self._actor = rule(behavior, desk, explore, network)
        elif rule and type(stack) is Stack:
            self._actor = rule(behavior, desk, explore, DenseNetwork(stack, desk.rows))
        else:
            self._actor = Actor(behavior, desk, explore)
        self._steps, self._choice = self._joined(), choice


def _acting_proof(behavior: Any, desk: Desk, explore: bool, is_act: bool) -> Any:
    """Only a model's own `act` can go on after a failed check: other rules have drawn ahead."""
    features = behavior.features(desk.obs)
    proof = behavior.model.proof_for(features, None, bool(explore) if is_act else None)
    return proof if proof and (is_act or not proof.has_checks) else None


def _by_row(tape: np.ndarray) -> np.ndarray:
    return tape.reshape(-1, *tape.shape[2:])
