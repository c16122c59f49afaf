"""A policy that learns nothing, and remembers what it was asked to."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flowrl.acting.behavior import Horizon
from flowrl.data.batch import SampleBatch
from flowrl.maths.returns import generalized_advantages

Info = dict[str, Any]

_COUNTS = ("num_updates", "steps_trained", "num_target_updates", "steps_since_target_update")


class FakePolicy:
    """A policy for `FakeWorkers` that learns nothing, and records what it is asked to do.

    Its loss, and its one gradient, are the mean reward, and its TD errors are the rewards.

    Args:
        value: Its value of every observation.
        gamma: Its discount factor.
        n_step: The steps in its n-step returns.
        on_learn: A function that gets each batch before the update, where a test can wait or raise.

    Attributes:
        trained_on: The batches that it was trained on.
        gradients_applied: The gradients that it was given to apply.
        num_updates: How many of those two there were.
        steps_trained: The rows in them.
        num_target_updates: How often its target network was updated.
        timestep: The step that its schedules were moved to.
    """

    has_target = True
    saved_by_owner = True

    def __init__(
        self,
        *,
        value: float = 0.0,
        gamma: float = 0.99,
        n_step: int = 1,
        on_learn: Callable[[SampleBatch], Any] | None = None,
    ) -> None:
        self.value = value
        self.horizon = Horizon(gamma, n_step)
        self.on_learn = on_learn
        self.trained_on: list[SampleBatch] = []
        self.gradients_applied: list[np.ndarray] = []
        self.num_updates = self.steps_trained = self.timestep = 0
        self.num_target_updates = self.steps_since_target_update = 0

    def learn_on_batch(
        self, batch: SampleBatch, num_sgd_iter: int = 1, minibatch_size: int = 0
    ) -> Info:
        if self.on_learn is not None:
            self.on_learn(batch)
        self.trained_on.append(batch)
        _, info = self.compute_gradients(batch)
        info["learner_stats"] |= {"num_sgd_iter": num_sgd_iter, "minibatch_size": minibatch_size}
        return self._count_update(info, batch.count)

    def compute_gradients(self, batch: SampleBatch) -> tuple[np.ndarray, Info]:
        errors = self.td_errors(batch)
        loss = float(errors.mean())
        return np.array([loss], np.float32), {"learner_stats": {"loss": loss}, "td_error": errors}

    def apply_gradients(self, gradient: np.ndarray, info: Info, count: int) -> Info:
        self.gradients_applied.append(gradient)
        return self._count_update(info, count)

    def td_errors(self, batch: SampleBatch) -> np.ndarray:
        return np.array(batch.get(SampleBatch.REWARDS, np.zeros(batch.count)), np.float32)

    def with_advantages(self, batch: SampleBatch) -> SampleBatch:
        values = np.full(batch.count, self.value, np.float32)
        advantages, targets = generalized_advantages(
            batch[SampleBatch.REWARDS],
            values,
            values,
            batch.get(SampleBatch.TERMINATEDS, np.zeros(batch.count, bool)),
            batch.trajectory_ends(),
            gamma=self.horizon.gamma,
            lambda_=1.0,
        )
        return SampleBatch(batch, vf_preds=values, advantages=advantages, value_targets=targets)

    def set_timestep(self, timestep: int) -> None:
        self.timestep = timestep

    def update_target(self) -> None:
        self.num_target_updates += 1
        self.steps_since_target_update = 0

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COUNTS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _count_update(self, info: Info, rows: int) -> Info:
        self.num_updates += 1
        self.steps_trained += rows
        return info
