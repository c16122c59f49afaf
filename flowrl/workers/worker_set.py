"""`WorkerSet`: the policies that learn, and the workers that act for them."""

import gc
import math
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from flowrl.acting.behavior import Behavior
from flowrl.envs.layers import signature_of
from flowrl.envs.multi_agent import GameGroup
from flowrl.errors import ConfigError, FlowWarning
from flowrl.flow.metrics import Metrics
from flowrl.flow.notebook import collect_after_cell
from flowrl.flow.shards import ShardGroup
from flowrl.learning.threads import ThreadLimit
from flowrl.policies.policy import Policy
from flowrl.policies.specs import resolve_settings
from flowrl.runtime.backends import BackendName
from flowrl.settings import Settings, describe_settings
from flowrl.workers.config import BatchMode, WorkerConfig
from flowrl.workers.counters import count_delivered
from flowrl.workers.episodes import EpisodeStats
from flowrl.workers.limits import (
    learner_threads,
    require_room_for_batch,
    require_room_for_processes,
)
from flowrl.workers.local_worker import LocalWorker
from flowrl.workers.messages import WorkerSpec, WorkerState, worker_state_of
from flowrl.workers.policy_holder import Expected, PolicyHolder
from flowrl.workers.policy_spaces import require_agents_for_ids, resolve_spaces, with_state
from flowrl.workers.pool import Pool
from flowrl.workers.remote_worker import RemoteWorker
from flowrl.workers.rollout_worker import RolloutWorker
from flowrl.workers.sampler import resume_normalizers

PolicyMapping = Callable[..., str]

_RUNNING: "weakref.WeakSet[WorkerSet]" = weakref.WeakSet()


class WorkerSet(PolicyHolder, ShardGroup):
    """The policies that learn, and the rollout workers that play envs for them.

    An algorithm makes one, as `algorithm.workers`. Worker 0 is the local one, in your process, and
    samples only if there are no remote workers. Use `with`, or `stop()`, to end the processes,
    as garbage collection and exit do. Workers in threads of one process take turns to sample.

    Args:
        env: A Gymnasium id, or a class or function that makes an env.
        policy: A policy class or a `PolicySpec`; for several policies, a dict of them by id.
        num_workers: Remote workers that sample.
        num_envs_per_worker: Envs that each worker steps together.
        rollout_fragment_length: Steps from each env in one fragment. There is no "auto" here.
        batch_mode: With "truncate_episodes" a fragment has `rollout_fragment_length` rows for each
            env, and up to one more if resets cost a step or an env was rebuilt. With
            "complete_episodes" it has at least that many, and the rows of open episodes wait.
        policy_config: The policy's settings, such as `lr`, `model` and `observation_filter`.
        seed: Seeds the envs, weights, exploration and the plan's operators. None draws one, which
            is kept in `.seed`.
        backend: Where remote workers run: "multiprocess", "ray" or "inline".
        policy_mapping_fn: Gives the id of the policy that plays an agent.
        max_worker_restarts: How often in a row a dead worker is replaced.
        sample_timeout_s: Seconds that a worker may take over a fragment before it is replaced.
        **settings: An algorithm's other sampling settings, such as `env_config`, `callbacks` and
            `info_metrics`, and `num_learners` and `learner_threads`. A plan's settings, such as
            `train_batch_size`, are refused: give them to the operators.
    """

    source_name = "sample"
    samples = True

    def __init__(
        self,
        env: Any,
        policy: Any,
        *,
        num_workers: int = 0,
        num_envs_per_worker: int = 1,
        rollout_fragment_length: int = 200,
        batch_mode: BatchMode = "truncate_episodes",
        policy_config: Mapping[str, Any] | Settings | None = None,
        seed: int | None = None,
        backend: BackendName = "multiprocess",
        policy_mapping_fn: PolicyMapping | None = None,
        max_worker_restarts: int = 3,
        sample_timeout_s: float | None = None,
        **settings: Any,
    ) -> None:
        config = WorkerConfig(
            num_workers=num_workers,
            num_envs_per_worker=num_envs_per_worker,
            rollout_fragment_length=rollout_fragment_length,
            batch_mode=batch_mode,
            seed=seed,
            backend=backend,
            policy_mapping_fn=policy_mapping_fn,
            max_worker_restarts=max_worker_restarts,
            sample_timeout_s=sample_timeout_s,
            **settings,
        )
        self._set_up(env, policy, policy_config, config)
        self.start()

    @classmethod
    def unstarted(cls, env: Any, policy: Any, policy_config: Any, config: WorkerConfig) -> Self:
        """A set whose processes start at `start()`, or when they are first needed."""
        workers = cls.__new__(cls)
        workers._set_up(env, policy, policy_config, config)
        return workers

    def _set_up(self, env: Any, policy: Any, policy_config: Any, config: WorkerConfig) -> None:
        specs = resolve_settings(policy, policy_config)
        self.config = config
        self.spec: WorkerSpec = config.worker_spec(env)
        PolicyHolder.__init__(self, self.spec.seed, config.policy_mapping_fn)
        self._pool = Pool(self.spec, self.policy_map, self.sampling, config)
        self._cleanup.callback(self._pool.close)
        local = self._pool.local
        self.hooks = local.hooks
        with self._stopped_on_failure():
            specs = resolve_spaces(specs, local, config.policy_mapping_fn, config.obs_agent_id)
            specs, env_state = with_state(specs, local)
            self.policy_map.found(specs, config.policies_to_train)
            if config.obs_agent_id:  # Last, as a policy says better why it needs several agents.
                require_agents_for_ids(local)
            self.on_stop(ThreadLimit(learner_threads(self.policies.values(), config)).release)
            self.num_envs: int = local.env_group.num_envs
            self.env_signature = signature_of(local.envs[0])
            self.multi_agent = isinstance(local.env_group, GameGroup)
            self.spec = local.spec = replace(
                self.spec,
                rollout_fragment_length=config.fragment_length(self.num_envs),
                batch_mode=self._batch_mode(),
                env_state=env_state,
            )
            # Any refusal comes before a process starts.
            local.get_ready(worker_state_of(self.policy_map))
            self._pool.add_remotes()
            require_room_for_batch(self.policies.values(), self.steps_per_round)

    def _batch_mode(self) -> str:
        needed = any(policy.needs_complete_episodes for policy in self.policies.values())
        if needed and self.config.batch_mode != "complete_episodes":
            message = "This way of exploring needs batch_mode='complete_episodes'; switched to it."
            warnings.warn(message, FlowWarning, stacklevel=2)
        return "complete_episodes" if needed else self.config.batch_mode

    # Life cycle

    def start(self) -> None:
        """Start the remote workers, and wait until they have made their envs."""
        if self._pool.remotes and _RUNNING:
            gc.collect()  # A notebook cell that is run again leaves its old workers in a cycle.
        collect_after_cell()
        _RUNNING.add(self)
        with self._stopped_on_failure():
            if self.config.backend == "multiprocess":
                require_room_for_processes(self.config.num_workers)
            self._pool.on_remotes(repr)

    def stop(self) -> None:
        """End every process and close every env. The policies stay usable."""
        _RUNNING.discard(self)
        self._pool.local.stopped = True
        self._cleanup.close()

    # Workers

    def local_worker(self) -> LocalWorker:
        """Worker 0, in the driver.

        Like each remote worker, it has `worker_index` and `sample(weights=None)`, which gives the
        next fragment. With `weights`, it plays that one fragment by them.
        """
        return self._pool.local

    def remote_workers(self) -> list[RemoteWorker]:
        """The remote workers, from index 1 on."""
        return list(self._pool.remotes)

    def foreach_worker(self, fn: Callable[[RolloutWorker], Any]) -> list[Any]:
        """Run a function on every worker, in its own process.

        Args:
            fn: A function of the worker.

        Returns:
            Its results, with the local worker's first.
        """
        self._pool.publisher.send_whole_policies()
        return self._pool.on_all(fn)

    def foreach_env(self, fn: Callable[[Any], Any]) -> list[Any]:
        """Run a function on every env that is sampled from, in its worker's process.

        A replaced worker does not get what this changed; see `set_env_parameter`.

        Args:
            fn: A function of the env.

        Returns:
            Its results, in one flat list.
        """
        if not self._pool.remotes:
            return self._pool.local.foreach_env(fn)
        by_worker = self._pool.on_remotes(RolloutWorker.foreach_env, fn)
        return [result for results in by_worker for result in results]

    @property
    def steps_per_round(self) -> int:
        """The env steps in one fragment from each worker."""
        return self.spec.rollout_fragment_length * self.num_envs * len(self._pool.samplers)

    # Policies and weights

    @property
    def worker_state(self) -> WorkerState:
        return self._pool.local.worker_state

    @property
    def behaviors(self) -> dict[str, Behavior]:
        self._pool.local.catch_up()
        return self._pool.local.behaviors

    def sync_weights(
        self, policies: Iterable[str] | None = None, to: Sequence[Any] | None = None
    ) -> None:
        """Send workers the current weights and observation filter, with their next call.

        `TrainOneStep` does this itself, and weights that you change in any other way are noticed
        before the next fragment.

        Args:
            policies: The ids of the policies to send. None is all.
            to: The workers to send them to. None is all.
        """
        known = self.policy_map.known
        policy_ids = self.policies if policies is None else known(policies, "policies")
        for policy_id in policy_ids:
            observation_filter = self.policies[policy_id].filter
            if observation_filter and not self.policy_map.is_frozen(policy_id):
                observation_filter.refresh()
        if self._pool.remotes:
            indexes = None if to is None else [w.worker_index for w in to if w.worker_index]
            self._pool.publisher.publish(policy_ids, indexes)

    def add_policy(
        self,
        policy_id: str,
        policy: Any = None,
        *,
        like: str | None = None,
        weights: Mapping[str, np.ndarray] | None = None,
        train: bool = True,
        policy_mapping_fn: PolicyMapping | None = None,
    ) -> Policy:
        """Add a policy on every worker. It needs a multi-agent env.

        Args:
            policy_id: The new policy's id.
            policy: What differs from `like`: a class, a dict of settings or a `PolicySpec`.
            like: The id of the policy whose class, spaces and settings it takes. None is the first.
            weights: Its first weights, as a policy's `get_weights` gives them. None is fresh ones.
            train: Whether it joins `policies_to_train`.
            policy_mapping_fn: A new mapping of agents to policies. None keeps the present one.

        Returns:
            The new policy.
        """
        if not self.multi_agent:
            raise ConfigError(f"add_policy needs a PettingZoo env; {self.spec.env.name} is none.")
        added = self.policy_map.add(policy_id, policy, like, weights, train)
        try:
            self._change_policy_map(policy_mapping_fn, new=[policy_id])
        except Exception:
            self.policy_map.remove(policy_id)
            self._pool.update_states()
            raise
        return added

    def remove_policy(
        self, policy_id: str, *, policy_mapping_fn: PolicyMapping | None = None
    ) -> None:
        """Remove a policy from every worker. Their open episodes start again.

        Args:
            policy_id: The id of the policy to remove.
            policy_mapping_fn: A new mapping that does without it. None keeps the present one.
        """
        if self.policy_map.known([policy_id], "remove_policy") == list(self.policies):
            raise ConfigError(f"{policy_id!r} is the only policy, so it cannot be removed.")
        if policy_mapping_fn is not None:
            self.set_policy_mapping_fn(policy_mapping_fn)
        self.policy_map.remove(policy_id)
        self._pool.update_states()

    def set_policy_mapping_fn(self, policy_mapping_fn: PolicyMapping) -> None:
        """Change which policy plays each agent, from its next episode on.

        Args:
            policy_mapping_fn: Gives a policy's id, from any of `agent_id`, `episode` and `worker`.
        """
        self._change_policy_map(policy_mapping_fn)

    def _change_policy_map(self, mapping: PolicyMapping | None, new: Iterable[str] = ()) -> None:
        if not (mapping is None or callable(mapping)):
            raise ConfigError(f"policy_mapping_fn must be a function, not {mapping!r}.")
        earlier = self.policy_map.mapping
        self.policy_map.mapping = mapping or earlier
        try:
            self._pool.update_states(new)
        except Exception:
            self.policy_map.mapping = earlier
            raise

    # Curricula and episodes

    def set_env_parameter(self, name: str, value: Any) -> None:
        """Change a parameter of every env, as a curriculum does, at once and in open episodes too.

        The value is checkpointed, and is given to replaced workers and rebuilt envs. Evaluation
        envs get it too, unless their `env_config` override has the same name.

        Args:
            name: The env's method `set_<name>` is called, or else this attribute is set, through
                any wrappers.
            value: The new value.
        """
        self._pool.on_all(RolloutWorker.set_env_parameter, name, value)
        self.policy_map.record_env_parameter(name, value)
        self._pool.update_states()

    def recent_episodes(self, *, since_env_change: bool = False) -> list[EpisodeStats]:
        """The last finished episodes, oldest first: at least 1000, if there have been so many.

        Args:
            since_env_change: Give only those that began after the last `set_env_parameter`.

        Returns:
            Records with each episode's `reward`, `length`, `success` and `custom_metrics`.
        """
        self.collect_reports()
        version = self.policy_map.env_version if since_env_change else 0
        return [episode for episode in self.sampling.episodes if episode.env_version >= version]

    def collect_reports(self, timeout_s: float = 0.0) -> None:
        """Bring the statistics up to date, waiting up to `timeout_s` for fragments in flight."""
        self._pool.collect_reports(timeout_s)

    # As a plan's resource

    def open_shards(self) -> Sequence[Any]:
        return self._pool.samplers

    def expect_steps(self) -> None:
        self._pool.publisher.send_whole_policies()

    def expect(self, what: Expected, policy_ids: Iterable[str] | None = None) -> None:
        super().expect(what, policy_ids)
        self._pool.local.borrows &= what != "learner thread"

    def reseed(self, seed: int) -> None:
        super().reseed(seed)
        self._pool.reseed(seed)
        self.seed, self.spec = seed, replace(self.spec, seed=seed)

    def delivered(self, item: Any, metrics: Metrics) -> None:
        count_delivered(metrics, item)

    def describe(self) -> str:
        count, where = len(self._pool.remotes), self.config.backend
        place = f"{count} worker{'s' * (count > 1)} ({where})" if count else "local worker"
        return f"{place} × {self.num_envs} {self.spec.env.name}"

    def work_seconds(self) -> dict[str, float]:
        acting = self.sampling.acting_time
        return {"env": self.sampling.sampling_time - acting, "policy": acting}

    def state_dict(self) -> dict[str, Any]:
        states = self._pool.state_dict()  # First, as it brings the statistics up to date.
        hooks, busy = self._pool.local.hooks, ["the open episodes, as a worker was busy or stopped"]
        omissions = [text for s in states.values() for text in (s["unsaved"] if s else busy)]
        self._unsaved = (
            "; ".join(dict.fromkeys(omissions + hooks.unsaved() + self.policy_map.unsaved()))
            or None
        )
        policy_map, sampling = self.policy_map.state_dict(), self.sampling.state_dict()
        return {
            "team": policy_map,
            "ledger": sampling,
            "workers": states,
            "callbacks": hooks.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.collect_reports(math.inf)  # What is in flight belongs to the state that is dropped.
        if self.policy_map.remove_those_not_in(state["team"]):
            self._pool.update_states()  # A worker keeps the behaviour of an id that it knows.
        self.policy_map.load_state_dict(state["team"])
        self.sampling.load_state_dict(state["ledger"])
        self._pool.update_states(new_weights=self.policies)
        self._pool.local.hooks.load_state_dict(state.get("callbacks"))
        self._pool.load_state_dict(state["workers"])
        for worker in self._pool.samplers if self.sampling.env_statistics else ():
            worker.run(resume_normalizers, self.sampling.env_statistics)


describe_settings(WorkerSet, WorkerConfig)
