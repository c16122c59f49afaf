"""The settings of the algorithms that learn from a replay buffer."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from flowrl.errors import ConfigError
from flowrl.ops.hindsight import StoreWithHindsight, Strategy
from flowrl.ops.replay import StoreToReplay
from flowrl.ops.train import UpdateTargetNetwork
from flowrl.replay.buffer import beta_schedule
from flowrl.replay.multi_agent import MultiAgentReplayBuffer
from flowrl.settings import Count, Fraction, NonNegative, Positive, Settings, Whole
from flowrl.training.config import AlgorithmConfig
from flowrl.workers.worker_set import WorkerSet


class ReplayConfig(Settings):
    """The settings under `replay_buffer_config`, for uniform replay."""

    capacity: Count = 50_000
    """Steps kept, for each policy. A buffer that could not fit in memory is refused."""
    learning_starts: Whole = 1000
    """Steps stored before the first update."""
    replay_sequence_length: Count = 1
    """Consecutive steps drawn together. With `model.use_lstm`, 1 stands for `model.max_seq_len`."""
    replay_burn_in: Whole = 0
    """Steps before each sequence that only warm up a recurrent model's state."""


class PrioritizedReplayConfig(ReplayConfig):
    """The settings under `replay_buffer_config`, for replay that may be prioritized."""

    prioritized_replay: bool = True
    """Whether rows are drawn in proportion to (abs(TD error) + ε)^α, and not uniformly. A new row
    has the highest priority seen.
    """
    prioritized_replay_alpha: NonNegative = 0.6
    """The exponent α of the priorities. 0 is uniform replay."""
    prioritized_replay_beta: Fraction | list[tuple[NonNegative, Fraction]] = 0.4
    """The exponent β of the importance weights, which at 1 undo the priorities' bias.
    `[[0, 0.4], [100000, 1]]` anneals it by the env steps sampled.
    """
    prioritized_replay_eps: Positive = 1e-6
    """The ε added to each absolute TD error, so that every row can be drawn."""

    @field_validator("prioritized_replay_beta", mode="wrap")
    @classmethod
    def _is_number_or_schedule(cls, beta: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            beta = validate(beta)
        except ValidationError:
            raise ValueError("should be from 0 to 1, or a schedule [[steps, value], ...]") from None
        beta_schedule(beta)
        return [list(point) for point in beta] if isinstance(beta, list) else beta

    @model_validator(mode="after")
    def _priorities_are_used(self) -> Self:
        if not self.prioritized_replay and self.prioritized_replay_alpha:
            names = (f"prioritized_replay_{name}" for name in ("alpha", "beta", "eps"))
            self.unused_without("prioritized_replay", "True", *names)
        return self


class HindsightConfig(Settings):
    """The settings under `hindsight`."""

    strategy: Strategy = "future"
    """Where in its episode a copy's goal was achieved: at that step or a later one ("future"), at
    the end ("final"), or at any step ("episode").
    """
    num_goals: Count = 4
    """Copies of each step, each with another goal."""


class ReplayAlgorithmConfig(AlgorithmConfig):
    """The settings of plans with a replay buffer and a target network. It makes those parts."""

    rollout_fragment_length: Count | Literal["auto"] = 4
    train_batch_size: Count = 32
    """Steps drawn from the replay buffer for each update."""
    replay_buffer_config: ReplayConfig = Field(default_factory=ReplayConfig)
    """The replay buffer."""
    hindsight: HindsightConfig | None = None
    """Hindsight experience replay (HER), for envs with goals. None is off; `{}` is the defaults."""
    target_network_update_freq: Whole = 500
    """Steps between two updates of the target network. 0 is after every training update."""
    target_network_update_by: Literal["sampled", "trained"] = "sampled"
    """Whether `target_network_update_freq` counts the steps sampled or the steps trained on."""
    min_sample_timesteps_per_reporting: Whole = 1000
    min_time_s_per_reporting: NonNegative = 1.0

    @model_validator(mode="after")
    def _match_sequences(self) -> Self:
        """A recurrent network must read its rows in runs as long as the replayed sequences."""
        replay, model = self.replay_buffer_config, self["model"]
        if not model.use_lstm:
            return self
        length = replay.replay_sequence_length
        length = model.max_seq_len if length == 1 else length
        if length == 1:
            raise ValueError("An LSTM needs a replay_sequence_length of 2 or more to learn from.")
        vars(self).update(  # The settings are frozen for users, but not yet complete.
            replay_buffer_config=replay.model_copy(update={"replay_sequence_length": length}),
            model=model.model_copy(update={"max_seq_len": length + replay.replay_burn_in}),
        )
        return self

    def fragment_length(self, num_envs: int) -> int:
        """At least `n_step`, as a fragment's end cuts a return short."""
        return max(super().fragment_length(num_envs), self.get("n_step", 1))

    @property
    def rows_per_update(self) -> int:
        """`train_batch_size`, in whole sequences, and with their burn-in."""
        length = self.replay_buffer_config.replay_sequence_length
        rows = length + self.replay_buffer_config.replay_burn_in
        return max(self.train_batch_size // length, 1) * rows

    def make_buffer(
        self, workers: WorkerSet, kind: Any = MultiAgentReplayBuffer, **more: Any
    ) -> Any:
        """Make the buffer that `replay_buffer_config` and `train_batch_size` describe.

        Args:
            workers: The workers whose rows it will hold. If those could not fit in memory, it is
                refused at once.
            kind: Its class, such as `ReplayActor`.
            **more: Further arguments for that class.
        """
        self._require_sequences_for(workers)
        settings = self.replay_buffer_config.to_dict()
        if not settings.pop("prioritized_replay", False):
            settings["prioritized_replay_alpha"] = 0.0
        buffer = kind(
            replay_batch_size=self.train_batch_size,
            store_in_checkpoints=self.store_buffer_in_checkpoints,
            **settings,
            **more,
        )
        for policy in workers.policies.values():
            buffer.check_fits(policy.observations.shape, policy.observations.dtype)
        return buffer

    def _require_sequences_for(self, workers: WorkerSet) -> None:
        """A policy with a `model` of its own may be recurrent where the others are not."""
        replay = self.replay_buffer_config
        rows = replay.replay_sequence_length + replay.replay_burn_in
        if replay.replay_burn_in and all(p.sequence_length == 1 for p in workers.policies.values()):
            raise ConfigError(
                "replay_burn_in warms up a recurrent model, so it needs model.use_lstm."
            )
        for policy_id, policy in workers.policies.items():
            if policy.sequence_length not in (1, rows):
                raise ConfigError(
                    f"The recurrent {policy_id!r} has max_seq_len {policy.sequence_length}, but "
                    f"replay_sequence_length plus replay_burn_in is {rows}. Make them equal."
                )

    def storer(self, workers: WorkerSet, **where: Any) -> StoreToReplay:
        """Make a `StoreToReplay`, or with the setting `hindsight` a `StoreWithHindsight`.

        Args:
            workers: The plan's workers.
            **where: `local_buffer` or `actors`.
        """
        if self.hindsight is None:
            return StoreToReplay(**where)
        return StoreWithHindsight(workers, **self.hindsight.to_dict(), **where)

    def target_updater(self, workers: WorkerSet) -> UpdateTargetNetwork:
        """Make the `UpdateTargetNetwork` that these settings describe.

        Args:
            workers: The plan's workers.
        """
        by_steps_trained = self.target_network_update_by == "trained"
        return UpdateTargetNetwork(workers, self.target_network_update_freq, by_steps_trained)


class PrioritizedAlgorithmConfig(ReplayAlgorithmConfig):
    """The settings of DQN's plan, which adds priorities and a replay ratio."""

    replay_buffer_config: PrioritizedReplayConfig = Field(default_factory=PrioritizedReplayConfig)
    training_intensity: Positive | None = None
    """The replay ratio: steps trained on for each step sampled. None is one train batch for each
    round of fragments, so that more envs mean fewer updates a step.
    """

    def updates_per(self, steps_sampled: int) -> float:
        """How many updates `training_intensity` asks for in each round of fragments.

        Args:
            steps_sampled: The env steps in a round, as `workers.steps_per_round` gives.
        """
        if self.training_intensity is not None:
            return self.training_intensity * steps_sampled / self.rows_per_update
        asked = self.rollout_fragment_length  # If `n_step` lengthened it, the pace stays the same.
        return 1 if asked == "auto" else max(1, self.get("n_step", 1) / asked)


class ControlReplayConfig(PrioritizedReplayConfig):
    capacity: Count = 1_000_000
    prioritized_replay: bool = False


class ControlAlgorithmConfig(PrioritizedAlgorithmConfig):
    """The settings of DQN's plan for continuous control: an update and a target step every step."""

    rollout_fragment_length: Count | Literal["auto"] = 1  # type: ignore[assignment]
    train_batch_size: Count = 256
    replay_buffer_config: ControlReplayConfig = Field(default_factory=ControlReplayConfig)
    target_network_update_freq: Whole = 0
    target_network_update_by: Literal["sampled", "trained"] = "trained"
