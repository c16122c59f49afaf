"""`Algorithm`: workers and a plan, behind `train()`."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from flowrl.algorithms.config import AlgorithmConfig, MinibatchConfig
from flowrl.data.batch import DEFAULT_POLICY_ID
from flowrl.data.memory import require_memory
from flowrl.errors import ConfigError, PlanError
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.node import resources_of, walk
from flowrl.ops.results import Result
from flowrl.policies.player import Player
from flowrl.policies.policy import Policy
from flowrl.replay.actor import ReplayActor
from flowrl.settings import Settings, overlay
from flowrl.workers.evaluation import check_overrides, play_episodes, summarize_episodes
from flowrl.workers.policy_specs import as_spec
from flowrl.workers.worker_set import WorkerSet

ExecutionPlan = Callable[[WorkerSet, Any], LocalIterator[Result]]


class Algorithm:
    """Trains `policy` on `env` by `execution_plan(workers, config)`, a stream of results.

    A subclass only names its defaults: `config_class`, `policy_class` and `execution_plan`.
    """

    config_class: ClassVar[type[AlgorithmConfig]] = MinibatchConfig
    policy_class: ClassVar[type[Policy] | None] = None
    execution_plan: ClassVar[ExecutionPlan | None] = None

    def __init__(
        self,
        env: Any,
        *,
        policy: Any = None,
        execution_plan: ExecutionPlan | None = None,
        **settings: Any,
    ) -> None:
        self._build(env, policy, execution_plan, settings)
        self.workers.start()

    @classmethod
    def unstarted(
        cls, env: Any, *, policy: Any = None, execution_plan: Any = None, **settings: Any
    ) -> Self:
        """The same, but no process starts until one is needed: enough to draw the plan, or act."""
        algorithm = cls.__new__(cls)
        algorithm._build(env, policy, execution_plan, settings)
        return algorithm

    def _build(self, env: Any, policy: Any, make_plan: Any, settings: dict[str, Any]) -> None:
        policy = policy or self.policy_class
        make_plan = make_plan or type(self).execution_plan
        if policy is None or not callable(make_plan):
            raise ConfigError("Algorithm needs policy= and execution_plan=, a function.")
        policy_config = settings.pop("policy_config", None)
        self.config: Any = self._parse(policy, policy_config, settings)
        self.workers = WorkerSet.unstarted(
            env,
            self._policies(policy),
            policy_config if isinstance(policy, Mapping) else self.config,
            self.config,
        )
        self._players: dict[Policy, Player] = {}
        try:
            check_overrides(self.workers, self.config.evaluation_config)
            self._require_room_for_a_batch()
            self.plan: LocalIterator[Result] = make_plan(self.workers, self.config)
            if not isinstance(self.plan, LocalIterator):
                raise PlanError(f"execution_plan must return a stream of results: {self.plan!r}.")
        except BaseException:
            self.workers.stop()
            raise

    def _parse(self, policy: Any, policy_config: Any, settings: dict[str, Any]) -> AlgorithmConfig:
        if isinstance(policy, Mapping):
            return self.config_class(**settings)
        policy_class = as_spec(policy).policy_class
        assert policy_class is not None
        config_class = _joined(self.config_class, policy_class.config_class)
        return config_class(**overlay(policy_config or {}, settings))

    def _policies(self, policy: Any) -> Any:
        wanted = self.config.policies
        if wanted is None:
            return policy
        if isinstance(policy, Mapping):
            raise ConfigError("Give the policies either in policy= or in policies=, not in both.")
        entries = wanted if isinstance(wanted, Mapping) else dict.fromkeys(wanted)
        return {policy_id: as_spec(entry, policy) for policy_id, entry in entries.items()}

    def _require_room_for_a_batch(self) -> None:
        steps = max(self.config.train_batch_size, self.workers.steps_per_round)
        for policy in self.workers.policies.values():
            codec = policy.observations
            row_bytes = 2 * math.prod(codec.shape) * codec.dtype.itemsize + 64
            require_memory(steps * row_bytes, f"A batch of {steps:,} steps")

    # Training

    def train(self) -> Result:
        """Train until the plan gives its next result."""
        try:
            result = next(self.plan)
        except StopIteration:
            raise PlanError("The plan has ended: there is nothing left to train on.") from None
        if not isinstance(result, dict):
            raise PlanError(
                f"The plan gave a {type(result).__name__}, not a result. End it with "
                "StandardMetricsReporting(train_op, workers, config)."
            )
        interval = self.config.evaluation_interval
        if interval and result.get("training_iteration", 0) % interval == 0:
            result["evaluation"] = self.evaluate(self.config.evaluation_duration)
        if hook := self.workers.local_worker().hooks.get("on_train_result"):
            hook(result=result, algorithm=self)
        return result

    def evaluate(self, num_episodes: int = 20, **overrides: Any) -> Result:
        """A result from envs of its own, without exploring. Training is not affected.

        `overrides` are laid over `evaluation_config`.
        """
        overrides = overlay(self.config.evaluation_config, overrides)
        episodes = play_episodes(self.workers, num_episodes, overrides)
        return {
            "episodes_total": len(episodes),
            "episodes_this_iter": len(episodes),
            **summarize_episodes(episodes),
            "episode_rewards": [episode.reward for episode in episodes],
        }

    # Acting

    def compute_action(
        self, obs: Any, explore: bool = False, *, policy_id: str = DEFAULT_POLICY_ID, **options: Any
    ) -> Any:
        """An action of the env's own space. See `Player.compute_action` for the `options`."""
        return self.player(policy_id).compute_action(obs, explore, **options)

    def initial_state(self, policy_id: str = DEFAULT_POLICY_ID) -> Any:
        """The `state` that a recurrent policy starts an episode with."""
        return self.player(policy_id).initial_state()

    def player(self, policy_id: str = DEFAULT_POLICY_ID) -> Player:
        policy = self.get_policy(policy_id)
        if policy not in self._players:
            self._players[policy] = Player(policy, self.workers.seed)
        self._players[policy].behavior.timestep = self.workers.ledger.steps_sampled
        return self._players[policy]

    # Policies

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Policy:
        return self.workers.get_policy(policy_id)

    def get_weights(self) -> dict[str, dict[str, Any]]:
        """`{policy_id: {name: array}}`, a copy."""
        return self.workers.get_weights()

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        self.workers.set_weights(weights)

    def add_policy(self, policy_id: str, policy: Any = None, **options: Any) -> Policy:
        """See `WorkerSet.add_policy`."""
        return self.workers.add_policy(policy_id, policy, **options)

    def remove_policy(self, policy_id: str, **options: Any) -> None:
        """See `WorkerSet.remove_policy`. The plan's buffers forget the policy too."""
        policy = self.get_policy(policy_id)
        self.workers.remove_policy(policy_id, **options)
        self._players.pop(policy, None)
        self.plan.metrics.info.get("learner", {}).pop(policy_id, None)
        for resource in resources_of(walk(self.plan.node)):
            if resource.kind == "buffer" and hasattr(resource, "remove_policy"):
                resource.remove_policy(policy_id)

    # Life cycle

    def stop(self) -> None:
        """End every thread and process. The policies can still be asked for actions."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.workers.stop)
            for resource in resources_of(walk(self.plan.node)):
                if isinstance(resource, ReplayActor):
                    stack.callback(resource.stop)
            self.plan.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.workers.describe()})"


@functools.cache
def _joined(algorithm: type[AlgorithmConfig], policy: type[Settings]) -> type[AlgorithmConfig]:
    """A config class with the settings of both."""
    if issubclass(algorithm, policy):
        return algorithm
    return type(algorithm.__name__, (policy, algorithm), {"__module__": __name__})
