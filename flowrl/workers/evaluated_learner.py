"""The `Learner` of an algorithm, with an env to be evaluated on or with none."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from gymnasium import Space

from flowrl.data.masks import WithInfoMask
from flowrl.envs.layers import signature_of
from flowrl.envs.maker import NoEnv
from flowrl.errors import ConfigError
from flowrl.policies.specs import resolve_settings
from flowrl.workers.callbacks import Hooks
from flowrl.workers.config import WorkerConfig
from flowrl.workers.learner import Learner
from flowrl.workers.policy_spaces import require_agents_for_ids, resolve_spaces
from flowrl.workers.rollout_worker import RolloutWorker

SpacesByName = dict[str, Space]


class EvaluatedLearner(Learner):
    """Has all that `Algorithm` asks of a `WorkerSet`, and samples nothing.

    The spaces that are not `given` are the env's; with no env, those that `fallback()` gives.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        policy_config: Any,
        config: WorkerConfig,
        given: SpacesByName,
        fallback: Callable[[], SpacesByName],
    ) -> None:
        specs = resolve_settings(policy, policy_config)
        if len(specs) > 1:
            raise ConfigError(f"An offline algorithm trains one policy, not {list(specs)}.")
        ((policy_id, spec),) = specs.items()
        specs[policy_id] = spec = spec.with_spaces(**given)
        self.spec = config.worker_spec(NoEnv() if env is None else env)
        self.env_signature: list[str] = []
        if env is None:
            if spec.observation_space is None or spec.action_space is None:
                specs[policy_id] = spec = spec.with_spaces(**fallback())
            self.spec.env.masks_in_info = isinstance(spec.observation_space, WithInfoMask)
        else:
            worker = RolloutWorker(replace(self.spec, num_envs=1), 0)
            try:
                if config.obs_agent_id:
                    require_agents_for_ids(worker)
                specs = resolve_spaces(specs, worker, None, config.obs_agent_id)
                self.env_signature = signature_of(worker.envs[0])
            finally:
                worker.close()
        self.hooks = Hooks(config.callbacks, self.spec.seed)
        self._found(specs, config, self.spec.seed)

    def start(self) -> None:
        """It has no process to start."""

    def add_policy(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ConfigError("An offline algorithm trains one policy: none can be added or removed.")

    remove_policy = add_policy

    def reseed(self, seed: int) -> None:
        super().reseed(seed)
        self.hooks.reseed(seed)
        self.seed, self.spec = seed, replace(self.spec, seed=seed)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        self._unsaved = "; ".join(filter(None, [self._unsaved, *self.hooks.unsaved()])) or None
        ledger = self.sampling.state_dict()
        return state | {"ledger": ledger, "workers": {}, "callbacks": self.hooks.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.hooks.load_state_dict(state["callbacks"])
