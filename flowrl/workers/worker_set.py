"""`WorkerSet`: the policies that learn, and the workers that act for them."""

import contextlib
import functools
import gc
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from flowrl.data.batch import DEFAULT_POLICY_ID, MultiAgentBatch, SampleBatch
from flowrl.envs.maker import EnvMaker
from flowrl.errors import ConfigError, FlowWarning
from flowrl.flow.metrics import Metrics
from flowrl.flow.shards import ShardGroup
from flowrl.learning.threads import ThreadLimit
from flowrl.policies.acting.behavior import Behavior
from flowrl.policies.policy import Policy
from flowrl.runtime.actor import Actor, Backend, stop_all
from flowrl.runtime.backends import get_backend
from flowrl.runtime.inline_backend import InlineBackend
from flowrl.settings import Settings
from flowrl.workers.config import WorkerConfig
from flowrl.workers.counters import count_sampled
from flowrl.workers.episodes import EpisodeStats
from flowrl.workers.ledger import Ledger
from flowrl.workers.local_worker import LocalWorker
from flowrl.workers.policy_specs import resolve_settings, resolve_spaces
from flowrl.workers.remote_worker import RemoteWorker
from flowrl.workers.rollout_worker import RolloutWorker, Roster, WorkerSpec, start_worker
from flowrl.workers.team import Team

_SAVE_PATIENCE_S = 5.0  # How long a checkpoint waits for a worker that is busy, or hung.
_RUNNING: "weakref.WeakSet[WorkerSet]" = weakref.WeakSet()


class WorkerSet(ShardGroup):
    """A local worker, which holds the policies that learn, and `num_workers` remote ones.

    With no remote workers the local one samples. `settings` are those of `WorkerConfig`.
    """

    source_name = "sample"
    seed: int
    learners: Any = None  # The processes that `MultiGPUTrainOneStep` shares updates with.

    def __init__(
        self,
        env: Any,
        policy: Any,
        *,
        policy_config: Mapping[str, Any] | Settings | None = None,
        **settings: Any,
    ) -> None:
        self._set_up(env, policy, policy_config, WorkerConfig(**settings))
        self.start()

    @classmethod
    def unstarted(cls, env: Any, policy: Any, policy_config: Any, config: WorkerConfig) -> Self:
        """A set whose processes start at `start()`, or when they are first needed."""
        workers = cls.__new__(cls)
        workers._set_up(env, policy, policy_config, config)
        return workers

    def _set_up(self, env: Any, policy: Any, policy_config: Any, config: WorkerConfig) -> None:
        self.config = config
        self.seed = _fresh_seed() if config.seed is None else config.seed
        specs = resolve_settings(policy, policy_config)
        self.team = Team(self.seed, config.policy_mapping_fn)
        self.ledger = Ledger(self.team.policies)
        spec = WorkerSpec(
            EnvMaker(env, config.env_config),
            self.seed,
            config.num_workers,
            config.num_envs_per_worker,
            rollout_fragment_length=1,  # Settled below, once the number of envs is known.
            batch_mode=config.batch_mode,
            restart_failed_envs=config.restart_failed_envs,
            callbacks=config.callbacks,
        )
        self._backend = get_backend(config.backend, resources=config.resources_per_worker)
        self._local = LocalWorker(spec, self.team.policies, self.ledger)
        self._remotes: list[RemoteWorker] = []
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)
        with self._stopped_on_failure():
            self._cleanup.callback(ThreadLimit(config.learner_threads).release)
            self._cleanup.callback(self._local.close)
            specs = resolve_spaces(specs, self._local, config.policy_mapping_fn)
            self.team.found(specs, config.policies_to_train)
            self.num_envs: int = self._local.env_group.num_envs
            self.spec = self._local.spec = replace(
                spec,
                rollout_fragment_length=config.fragment_length(self.num_envs),
                batch_mode=self._batch_mode(),
            )
            self._local.set_roster(self.team.roster())
            self._add_remotes()

    def _batch_mode(self) -> str:
        needed = any(policy.needs_complete_episodes for policy in self.policies.values())
        if needed and self.config.batch_mode != "complete_episodes":
            message = "This way of exploring needs batch_mode='complete_episodes'; switched to it."
            warnings.warn(message, FlowWarning, stacklevel=2)
        return "complete_episodes" if needed else self.config.batch_mode

    def _add_remotes(self) -> None:
        config = self.config
        for index in range(1, config.num_workers + 1):
            launch = functools.partial(_launch, self._backend, self.spec, self.team, index)
            limits = config.max_worker_restarts, config.sample_timeout_s
            self._remotes.append(RemoteWorker(index, launch, self.ledger, *limits))
        if self._remotes:
            self._local.close_envs()  # They were made only to learn their spaces.
            self._cleanup.callback(_stop_remotes, self._remotes)
            self.sync_weights()

    # Life cycle

    def start(self) -> None:
        """Start the remote workers, and wait until they have made their envs."""
        if self._remotes and _RUNNING:
            gc.collect()  # A notebook cell that is run again leaves its old workers in a cycle.
        _RUNNING.add(self)
        with self._stopped_on_failure():
            self._on_remotes(RolloutWorker.__repr__)

    def stop(self) -> None:
        """End every process and close every env. The policies stay usable."""
        _RUNNING.discard(self)
        self._cleanup.close()

    def on_stop(self, callback: Callable[[], Any]) -> None:
        """Have `callback` run first when the workers stop, at the latest at interpreter exit."""
        self._cleanup.callback(callback)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @contextlib.contextmanager
    def _stopped_on_failure(self) -> Any:
        try:
            yield
        except BaseException:
            self.stop()
            raise

    # Workers

    def local_worker(self) -> LocalWorker:
        return self._local

    def remote_workers(self) -> list[RemoteWorker]:
        return list(self._remotes)

    def foreach_worker(self, fn: Callable[[RolloutWorker], Any]) -> list[Any]:
        """`fn(worker)` for the local worker, then for each remote one, run there."""
        return [self._local.apply(fn), *self._on_remotes(fn)]

    def foreach_env(self, fn: Callable[[Any], Any]) -> list[Any]:
        """`fn(env)` for every env that is sampled from."""
        if not self._remotes:
            return self._local.foreach_env(fn)
        return [one for many in self._on_remotes(RolloutWorker.foreach_env, fn) for one in many]

    def _on_remotes(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        calls = [worker.submit(function, *args, timed=False) for worker in self._remotes]
        return [call.result() for call in calls]

    @property
    def steps_per_round(self) -> int:
        """The env steps in one fragment from each worker."""
        return self.spec.rollout_fragment_length * self.num_envs * max(len(self._remotes), 1)

    # Policies and weights

    @property
    def policies(self) -> dict[str, Policy]:
        return self.team.policies

    @property
    def policies_to_train(self) -> list[str]:
        return self.team.to_train

    @property
    def roster(self) -> Roster:
        return self._local.roster

    @property
    def behaviors(self) -> dict[str, Behavior]:
        self._local.catch_up()
        return self._local.behaviors

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Policy:
        """The policy that learns. Without an id, the only one."""
        if policy_id not in self.policies:
            if policy_id == DEFAULT_POLICY_ID and len(self.policies) == 1:
                return next(iter(self.policies.values()))
            self.team.known([policy_id], "policy_id")
        return self.policies[policy_id]

    def get_weights(self) -> dict[str, dict[str, np.ndarray]]:
        """`{policy_id: {name: array}}`, a copy."""
        return {name: policy.get_weights() for name, policy in self.policies.items()}

    def set_weights(self, weights: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        for policy_id in self.team.known(weights, "weights"):
            self.policies[policy_id].set_weights(weights[policy_id])
        self._publish(weights, self._remotes)

    def sync_weights(
        self, policies: Iterable[str] | None = None, to: Sequence[Any] | None = None
    ) -> None:
        """Give the workers `to`, or all, the current weights and filter for all that they do next."""
        policy_ids = self.policies if policies is None else policies
        for policy_id in policy_ids:
            if found := self.policies[policy_id].filter:
                found.refresh()
        if self._remotes:
            self._publish(policy_ids, self._remotes if to is None else to)

    def _publish(self, policy_ids: Iterable[str], to: Sequence[RemoteWorker]) -> None:
        share = self._backend.share  # Only for versions that are sent, and once for all workers.
        weights: dict[str, Callable[[], Any]] = {
            name: functools.cache(functools.partial(share, (name, self.policies[name].snapshot())))
            for name in policy_ids
        }
        for worker in to:
            worker.offer(weights)

    def add_policy(
        self,
        policy_id: str,
        policy: Any = None,
        *,
        like: str | None = None,
        weights: Mapping[str, np.ndarray] | None = None,
        train: bool = True,
        policy_mapping_fn: Callable[..., str] | None = None,
    ) -> Policy:
        """Add a policy on every worker, with the class, spaces and settings of the policy `like`
        (by default the first). `policy` changes those: a class, settings or a `PolicySpec`.
        """
        self.team.add(policy_id, policy, like)
        added = self.policies[policy_id]
        try:
            if weights is not None:
                added.set_weights(weights)
                added.adopt_from(self.get_policy(like or next(iter(self.policies))))
        except Exception:
            self.team.remove(policy_id)
            raise
        self.team.to_train += [policy_id] * train
        self._update_rosters(policy_mapping_fn, new=[policy_id])
        return added

    def remove_policy(
        self, policy_id: str, *, policy_mapping_fn: Callable[..., str] | None = None
    ) -> None:
        """Remove a policy from every worker. Their open episodes start again."""
        if self.team.known([policy_id], "remove_policy") == list(self.policies):
            raise ConfigError(f"{policy_id!r} is the only policy, so it cannot be removed.")
        self.team.remove(policy_id)
        for worker in self._remotes:
            worker.forget(policy_id)
        self._update_rosters(policy_mapping_fn)

    def set_policy_mapping_fn(self, policy_mapping_fn: Callable[..., str]) -> None:
        """Map agents by this function from their next episode on."""
        self._update_rosters(policy_mapping_fn)

    def _update_rosters(self, mapping: Any = None, new: Iterable[str] = ()) -> None:
        self.team.mapping = mapping or self.team.mapping
        self._local.set_roster(self.team.roster())
        calls = [
            worker.submit(RolloutWorker.set_roster, _roster(self._backend, self.team), timed=False)
            for worker in self._remotes
        ]
        self._publish(new, self._remotes)
        for call in calls:
            call.result()

    # Curricula and episodes

    def set_env_parameter(self, name: str, value: Any) -> None:
        """Call each env's `set_<name>(value)`, or set its attribute; also in envs made later."""
        earlier = self.team.env_parameters
        self.team.env_parameters = earlier | {name: value}
        self.team.env_version += 1
        try:
            self._update_rosters()
        except Exception:
            self.team.env_parameters = earlier
            self.team.env_version -= 1
            raise

    def recent_episodes(self, *, since_env_change: bool = False) -> list[EpisodeStats]:
        """The last finished episodes, oldest first: at least 1000, if there have been so many.

        With `since_env_change`, only those that began after the last `set_env_parameter`.
        """
        self.collect_reports()
        version = self.team.env_version if since_env_change else 0
        return [episode for episode in self.ledger.episodes if episode.env_version >= version]

    def collect_reports(self, timeout_s: float = 0.0) -> None:
        """Bring the ledger up to date, waiting up to `timeout_s` for the fragments in flight."""
        end = time.monotonic() + timeout_s
        for worker in self._remotes:
            if timeout_s and worker.calls:
                with contextlib.suppress(Exception):  # Whoever made the call will hear of it.
                    worker.calls[-1].result(max(end - time.monotonic(), 0))
            worker.file_reports()

    # As a plan's resource

    def open_shards(self) -> Sequence[Any]:
        return self._remotes or [self._local]

    def delivered(self, item: Any, metrics: Metrics) -> None:
        """Count a batch as sampled when a gather delivers it."""
        if isinstance(item, SampleBatch | MultiAgentBatch):
            count_sampled(metrics, item.count, item.agent_steps())
        elif isinstance(item, list):
            for member in item:
                self.delivered(member, metrics)

    def describe(self) -> str:
        count, where = len(self._remotes), self.config.backend
        place = f"{count} worker{'s' * (count > 1)} ({where})" if count else "local worker"
        return f"{place} × {self.num_envs} {self.spec.env.name}"

    def work_seconds(self) -> dict[str, float]:
        acting = self.ledger.acting_time
        return {"env": self.ledger.sampling_time - acting, "policy": acting}

    def unsaved(self) -> str | None:
        return self._unsaved

    _unsaved: str | None = None

    def state_dict(self) -> dict[str, Any]:
        states = self._worker_states()
        whole = all(state and state["sampler"] for state in states)
        self._unsaved = None if whole else "the open episodes, as their envs gave no snapshot"
        return {
            "team": self.team.state_dict(),
            "ledger": self.ledger.state_dict(),
            "workers": {w.worker_index: s for w, s in zip(self.open_shards(), states, strict=True)},
        }

    def _worker_states(self) -> list[Any]:
        if not self._remotes:
            return [None if self._local.stopped else self._local.state_dict()]
        return [worker.saved_state(_SAVE_PATIENCE_S) for worker in self._remotes]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.team.load_state_dict(state["team"])
        self.collect_reports()
        self.ledger.load_state_dict(state["ledger"])
        self._update_rosters(new=self.policies)
        for worker in self.open_shards():
            # A worker with nothing saved must not play the run's first episodes over again.
            fresh = {"generation": self.ledger.steps_sampled, "behaviors": {}, "sampler": None}
            saved = state["workers"].get(worker.worker_index) or fresh
            worker.generation = worker.apply(RolloutWorker.load_state_dict, saved)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("A WorkerSet stays in the driver, and cannot be sent to a worker.")

    def __repr__(self) -> str:
        return f"WorkerSet({self.describe()})"


def _fresh_seed() -> int:
    return int(np.random.SeedSequence().generate_state(1)[0])


def _roster(backend: Backend, team: Team) -> Roster:
    return team.roster(pickled=not isinstance(backend, InlineBackend))


def _launch(backend: Backend, spec: WorkerSpec, team: Team, index: int, generation: int) -> Actor:
    roster = _roster(backend, team)
    return backend.start(start_worker, spec, index, generation, roster, name=f"worker {index}")


def _stop_remotes(workers: list[RemoteWorker]) -> None:
    stop_all([actor for worker in workers for actor in worker.retire()])
