"""Shuffled minibatches from a dataset, and writing a Minari dataset."""

import contextlib
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flowrl.data.batch import Batch, MultiAgentBatch, SampleBatch, by_policy, require_batch
from flowrl.data.memory import memory_limit
from flowrl.datasets import returns
from flowrl.datasets.checks import RowChecker, require_single_steps
from flowrl.datasets.dataset import Dataset, Position
from flowrl.datasets.episodes import OpenEpisodes, finished_episodes
from flowrl.datasets.locations import Location, full_name, open_source
from flowrl.datasets.minari import MinariWriter
from flowrl.datasets.source import MINARI_PREFIX, Spaces
from flowrl.errors import ConfigError, DataError, FlowWarning, PlanArgumentError, require_count
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.node import Node
from flowrl.flow.resource import Use
from flowrl.maths.moments import RunningMoments
from flowrl.ops.base import WorkersOperator, require_names, require_policies
from flowrl.policies.actor_critic import ActorCriticPolicy
from flowrl.policies.columns_read import columns_read
from flowrl.runtime.interrupts import uninterrupted

if TYPE_CHECKING:
    from flowrl.workers.policy_holder import PolicyHolder

DEFAULT_MEMORY = 2 << 30  # Not a share of the machine's, or a run would differ between machines.
_PARTS_IN_A_WINDOW = 16
_ROWS_AT_A_TIME = 4096


def ReadDataset(
    learner: "PolicyHolder",
    input: Location | None,
    batch_size: int,
    *,
    columns: Sequence[str] | None = None,
    max_bytes: int = DEFAULT_MEMORY,
) -> LocalIterator[SampleBatch]:
    """An endless stream of shuffled minibatches from a dataset. Each epoch has every row once.

    All the data is checked before the first minibatch. An actor-critic's `value_targets` are
    discounted returns, bootstrapped from its value where an episode's record stops early.

    Args:
        learner: A `Learner` or `WorkerSet` with one policy to train, which is not recurrent.
        input: A folder, file or glob of recorded batches, or `"minari:DATASET_ID"`.
        batch_size: The rows in a minibatch.
        columns: The columns of a minibatch; by default, those that the policy reads.
        max_bytes: The most data to hold, and never over a third of the machine's memory. A larger
            dataset is streamed through a window of that size.
    """
    return LocalIterator(DatasetReader(learner, input, batch_size, columns, max_bytes))


class DatasetReader(Node):
    """Its state is a seed and a position, from which the order of the rows follows."""

    title = "ReadDataset"
    endless = True

    def __init__(
        self, learner: Any, input: Any, batch_size: int, columns: Any, max_bytes: int
    ) -> None:
        super().__init__()
        self.learner = require_policies(learner, self.title)
        self.policy_id = _only_policy(self.learner.policies_to_train, self.title)
        self.input = None if input is None else full_name(input)
        self.batch_size = require_count("batch_size", batch_size)
        self.columns = None if columns is None else require_names(columns, "columns")
        self.max_bytes = require_count("max_bytes", max_bytes)
        if self.policy.sequence_length > 1:
            raise PlanArgumentError(
                "A dataset's rows are shuffled one by one, so a recurrent model, as with "
                "model.use_lstm, cannot learn from them."
            )
        self._dataset: Dataset | None = None
        self._checksum: int | None = None  # Until it has been read.
        self._window_bytes: int | None = None
        self._seed, self._position = 0, Position()
        self._owed: dict[str, Any] | None = None  # A state that was loaded while the data was away.

    @property
    def policy(self) -> Any:
        return self.learner.policies[self.policy_id]

    def open(self) -> Dataset:
        """Read and check it, unless that is done. Returns follow a `gamma` that was configured."""
        dataset = self._dataset
        if dataset is None or dataset.gamma not in (None, self.policy.horizon.gamma):
            dataset = self._dataset = self._read()
        if state := self._owed:
            self._owed = None
            if state["checksum"] is not None:
                self._compare(state)
        return dataset

    def _read(self) -> Dataset:
        policy, source = self.policy, open_source(self.input)
        spaces = Spaces(policy.observation_space, policy.action_space)
        parts = source.parts(spaces, self.policy_id, -(-self.max_bytes // _PARTS_IN_A_WINDOW))
        if (first := next((rows for part in parts if (rows := part.read()).count), None)) is None:
            culprit = f": {parts[0].name} has no rows" if parts else ""
            raise DataError(f"The dataset {source.name} is empty{culprit}.")
        names = self.columns or columns_read(policy, first)
        del first
        gamma = None
        if SampleBatch.VALUE_TARGETS in names and isinstance(policy, ActorCriticPolicy):
            names, gamma = [n for n in names if n != SampleBatch.VALUE_TARGETS], policy.config.gamma
        fits_filter = policy.filter and not self.learner.samples
        moments = RunningMoments(policy.observations.feature_shape) if fits_filter else None

        def watch(rows: SampleBatch) -> None:
            obs = rows.get(SampleBatch.OBS, ())
            for start in range(0, len(obs), _ROWS_AT_A_TIME) if moments else ():
                moments.push(policy.observations.features(obs[start : start + _ROWS_AT_A_TIME]))  # type: ignore[union-attr]

        check = RowChecker(policy.observations, policy.actions)
        limit = min(self.max_bytes, memory_limit() // 3)
        dataset = Dataset(parts, check, names, limit, gamma, watch)
        self._checksum, self._window_bytes = dataset.checksum, None if dataset.is_whole else limit
        if moments:
            self.learner.fit_filter(self.policy_id, moments)
        return dataset

    def pull(self) -> SampleBatch:
        dataset = self.open()
        batch, position = dataset.take(self._seed, self._position, self.batch_size)
        if dataset.gamma is not None:
            batch[SampleBatch.VALUE_TARGETS] = self._value_targets(batch)
        self._position = position
        return batch

    def _value_targets(self, batch: SampleBatch) -> np.ndarray:
        """Where an episode's record stops before it terminates, the policy's value follows."""
        names = returns.RETURNS, returns.LAST_DISCOUNTS, returns.LAST_OBS
        targets, discounts, last_obs = map(batch.columns.pop, names)
        if len(rows := np.flatnonzero(discounts)):
            inputs = self.policy.inputs(SampleBatch(obs=last_obs[rows]))
            targets[rows] += discounts[rows] * self.policy.values(inputs)
        return targets

    def prepare(self, seed: np.random.SeedSequence, branch: str | None) -> None:
        self._seed = int(seed.generate_state(1)[0])

    def reseed(self, seed: np.random.SeedSequence) -> None:
        self.prepare(seed, None)
        self._position = Position()

    def uses(self) -> Iterable[Use]:
        return [Use(self.learner, "uses")]

    def settings(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size}

    def state_dict(self) -> dict[str, Any]:
        place = {"seed": self._seed, "position": list(self._position)}
        if self._owed:
            return self._owed | place
        return place | {
            "input": self.input,
            "checksum": self._checksum,
            "window_bytes": self._window_bytes,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._seed, self._position, self._owed = state["seed"], Position(*state["position"]), state
        with contextlib.suppress(ConfigError):  # Only training needs the data, and will say so.
            self.open()

    def _compare(self, state: dict[str, Any]) -> None:
        has_changed = self._checksum != state["checksum"]
        if has_changed or self._window_bytes != state["window_bytes"]:
            self._position = Position(self._position.epoch + 1)
        if has_changed and self.input == state["input"]:
            message = (
                f"The dataset {self.input} has changed since the checkpoint, so the run will not "
                "repeat. It goes on with a new epoch of what is there."
            )
            warnings.warn(message, FlowWarning, stacklevel=2)

    def release(self) -> None:
        self._dataset = None


class WriteMinari(WorkersOperator):
    """An operator that records episodes in a Minari dataset. Apply it with `for_each`.

    It takes batches of single steps in order, writes each episode as it ends, and passes the
    batches on. Each agent of the policy has episodes of its own. A run that resumes from an earlier
    checkpoint writes the episodes since then again.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policy.
        dataset_id: The dataset's id. It is made if it is new, and nothing in it is overwritten.
        policy_id: The policy whose episodes are written. It is needed if there are several.
    """

    driver_only = True

    def __init__(
        self, workers: "PolicyHolder", dataset_id: str, policy_id: str | None = None
    ) -> None:
        super().__init__(workers, None if policy_id is None else [policy_id])
        self.policy_id = policy_id or _only_policy(list(workers.policies), "WriteMinari")
        self.dataset_id = str(dataset_id).removeprefix(MINARI_PREFIX)
        policy = workers.policies[self.policy_id]
        spaces = Spaces(policy.observation_space, policy.action_space)
        env_spec = workers.spec.env.gymnasium_spec() if hasattr(workers, "spec") else None
        self._writer = MinariWriter(self.dataset_id, spaces, env_spec)
        self._open: OpenEpisodes = {}

    def __call__(self, batch: Batch) -> Batch:
        batch = require_batch(batch)
        rows = by_policy(batch).get(self.policy_id) if isinstance(batch, MultiAgentBatch) else batch
        if rows is not None:
            require_single_steps(rows, "WriteMinari")
            if not rows.in_trajectory_order():
                raise DataError(
                    "WriteMinari needs rows in order: put it before what shuffles them."
                )
            with uninterrupted():
                self._writer.write(finished_episodes(self._open, rows))
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"open": [[*key, stretches] for key, stretches in self._open.items()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._open = {(episode, agent): list(rows) for episode, agent, rows in state["open"]}


def _only_policy(policy_ids: list[str], taker: str) -> str:
    if len(policy_ids) != 1:
        raise PlanArgumentError(f"{taker} is for one policy, but there are {policy_ids}.")
    return policy_ids[0]
