"""A rollout worker: some envs, and the acting half of each policy. It imports no torch."""

import contextlib
import functools
import pickle
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from flowrl.acting.behavior import Behavior, Horizon, Snapshot
from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, known_policy_id
from flowrl.data.weights import Weights, replaced
from flowrl.envs.multi_agent import GameGroup
from flowrl.errors import ConfigError, did_you_mean
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.node import Node
from flowrl.runtime.seeds import (
    ACTING_STREAM,
    ENV_STREAM,
    POLICY_STREAM,
    derived_seed,
    env_seeds,
    random_stream,
)
from flowrl.workers.callbacks import Hooks
from flowrl.workers.env_parameters import set_env_parameter
from flowrl.workers.episodes import Episode
from flowrl.workers.keywords import with_accepted_keywords
from flowrl.workers.messages import Report, WorkerSpec, WorkerState
from flowrl.workers.multi_agent import MultiAgentSampler
from flowrl.workers.sampler import Sampler
from flowrl.workers.single_agent import SingleAgentSampler
from flowrl.workers.working_directory import WorkingDirectory

if TYPE_CHECKING:
    from flowrl.policies.policy import Policy


_NO_WEIGHTS = Weights((), {})


class RolloutWorker:
    """Samples. `generation` counts its predecessors, so that a replacement gets new seeds."""

    saved_by_owner = True

    def __init__(self, spec: WorkerSpec, worker_index: int, generation: int = 0) -> None:
        self.spec = spec
        self.worker_index = worker_index
        self.generation = generation
        self.hooks = Hooks(spec.callbacks, spec.seed)
        self.behaviors: dict[str, Behavior] = {}
        self.worker_state = WorkerState({}, {}, [], None, {}, 0)
        self.report = Report(worker_index)
        self.directory = WorkingDirectory()
        self.streams: dict[int, Node] = {}
        self._policies: dict[str, Policy] = {}
        self._news: dict[str, Snapshot] = {}  # What each of `_policies` has yet to take over.
        self._lent_out: set[str] = set()  # Those whose weights their user may have changed.
        self._mapping: Callable[..., str] | None = None

    def get_ready(self, worker_state: WorkerState) -> None:
        """Make the envs and the sampler, which may refuse them, ahead of the first fragment."""
        self.set_state(worker_state)
        _ = self.sampler

    # Sampling

    def sample(self, weights: Mapping[str, Any] | None = None) -> Batch:
        """The next fragment. With `weights`, as a policy's `get_weights` gives them or as a dict of
        such by policy id, it is played by those, and the worker's own stay as they are.
        """
        if self._lent_out:
            self._follow_policies()
        if weights is None:
            return self._next_fragment()
        with self._playing_by(weights):
            return self._next_fragment()

    def _next_fragment(self) -> Batch:
        started = time.perf_counter()
        batch = self.sampler.sample()
        report = self.report
        report.steps += batch.count
        report.sampling_time += time.perf_counter() - started
        return batch

    @contextlib.contextmanager
    def _playing_by(self, weights: Mapping[str, Any]) -> Iterator[None]:
        is_by_id = all(isinstance(value, Mapping) for value in weights.values())
        by_id = weights if is_by_id else {DEFAULT_POLICY_ID: weights}
        with contextlib.ExitStack() as stack:
            for policy_id, named in by_id.items():
                behavior = self.behaviors[self.known_id(policy_id)]
                own = behavior.weights
                stack.callback(behavior.use, own)
                behavior.use(replaced(own, behavior.spec.layout, named))
            yield

    def items(self) -> LocalIterator[Batch]:
        """An endless stream of fragments."""
        return LocalIterator(_Fragments(self))

    @functools.cached_property
    def env_group(self) -> Any:
        group = self.directory.call(self.spec.make_envs, self.worker_index)
        self._apply_env_parameters(group)
        return group

    @functools.cached_property
    def sampler(self) -> Sampler:
        return self._new_sampler(self.env_group)

    def _new_sampler(self, group: Any) -> Sampler:
        usual = MultiAgentSampler if isinstance(group, GameGroup) else SingleAgentSampler
        behavior = next(iter(self.behaviors.values()))
        return (behavior.sampler_class or usual)(self, group)

    @property
    def envs(self) -> list[Any]:
        """The envs that have been made: the local worker makes none unless it has to sample."""
        return self.env_group.envs if "env_group" in vars(self) else []

    def foreach_env(self, fn: Callable[[Any], Any]) -> list[Any]:
        """A result for each env. A native vector env that stands in for several is asked once."""
        results = {id(env): self.directory.call(fn, env) for env in _distinct(self.envs)}
        return [results[id(env)] for env in self.envs]

    def env_seeds(self, count: int, *key: int) -> list[int]:
        stream = random_stream(self.spec.seed, ENV_STREAM, self.worker_index, self.generation, *key)
        return env_seeds(stream, count)

    def envs_restarted(self, count: int) -> None:
        self.report.env_restarts += count
        self._apply_env_parameters(self.env_group)

    def set_env_parameter(self, name: str, value: Any) -> None:
        """Change the envs that there are now. Later ones take their parameters from its state."""
        for env in _distinct(self.envs):
            self.sampler.run_user_code(set_env_parameter, env, name, value)

    def take_report(self) -> Report:
        report, self.report = self.report, Report(self.worker_index)
        for policy_id, behavior in self.behaviors.items():
            if (observed := behavior.take_observed()) is not None:
                report.observed[policy_id] = observed
        return report

    def close_envs(self) -> None:
        vars(self).pop("sampler", None)
        if group := vars(self).pop("env_group", None):
            self.directory.call(group.close)
            self.directory = WorkingDirectory()

    def close(self) -> None:
        self.close_envs()

    # Policies

    @property
    def env_version(self) -> int:
        return self.worker_state.env_version

    @property
    def policies_to_train(self) -> list[str]:
        return self.worker_state.policies_to_train

    def set_state(self, worker_state: WorkerState) -> None:
        if self.worker_state.env_parameters.keys() - worker_state.env_parameters.keys():
            self.close_envs()  # Only a new env has the value from before the parameter was set.
        self.worker_state = worker_state
        mapping = worker_state.policy_mapping_fn
        self._mapping = None if mapping is None else with_accepted_keywords(mapping)
        for policy_id in self.behaviors.keys() - worker_state.behaviors.keys():
            del self.behaviors[policy_id]
            self._policies.pop(policy_id, None)
            self._news.pop(policy_id, None)
            self._lent_out.discard(policy_id)
            if "sampler" in vars(self):
                self.sampler.running = False  # The policy may be in the middle of an episode.
        for policy_id, behavior in worker_state.behaviors.items():
            if policy_id not in self.behaviors:
                self.behaviors[policy_id] = behavior
                self._seed_behavior(policy_id)

    def policy_for(self, agent: Hashable, episode: Episode) -> str:
        return choose_policy(self._mapping, agent, episode, self, list(self.behaviors))

    def receive(self, timestep: int, snapshots: Mapping[str, Snapshot]) -> None:
        for policy_id, behavior in self.behaviors.items():
            behavior.timestep = timestep
            if policy_id in snapshots:
                behavior.load(snapshot := snapshots[policy_id])
                self._lent_out.discard(policy_id)
                self._news[policy_id] = snapshot._replace(weights=_NO_WEIGHTS)

    def horizon(self, policy_id: str) -> Horizon:
        return self.behaviors[policy_id].horizon

    def known_id(self, policy_id: str) -> str:
        return known_policy_id(policy_id, self.behaviors, "There is")

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> "Policy":
        """A whole policy with this worker's weights. The first call imports torch.

        The worker acts by any weights that are set on it, until the driver sends new ones.
        """
        policy = self._replica(policy_id := self.known_id(policy_id))
        if news := self._news.pop(policy_id, None):
            policy.load_snapshot(news._replace(weights=self.behaviors[policy_id].weights))
        self._lent_out.add(policy_id)
        return policy

    def _replica(self, policy_id: str) -> "Policy":
        if policy_id not in self._policies:
            recipe = self.worker_state.recipes[policy_id]
            self._policies[policy_id] = (
                pickle.loads(recipe) if isinstance(recipe, bytes) else recipe
            )()
            self._seed_policy(policy_id)
        return self._policies[policy_id]

    def _follow_policies(self) -> None:
        for policy_id in self._lent_out:
            self.behaviors[policy_id].use(self._policies[policy_id].acting_weights())

    def get_weights(self) -> dict[str, dict[str, np.ndarray]]:
        return {policy_id: self.get_policy(policy_id).get_weights() for policy_id in self.behaviors}

    def _seed_behavior(self, policy_id: str) -> None:
        key = (ACTING_STREAM, self.worker_index, self.generation, policy_id)
        stream = random_stream(self.spec.seed, *key)
        self.behaviors[policy_id].assign(stream, self.worker_index, self.spec.num_workers)

    def _seed_policy(self, policy_id: str) -> None:
        key = (POLICY_STREAM, self.worker_index, self.generation, policy_id)
        self._policies[policy_id].reseed(derived_seed(self.spec.seed, *key))

    def reseed(self, seed: int) -> None:
        self.spec = replace(self.spec, seed=seed)
        self.hooks.reseed(seed)
        if "sampler" in vars(self):
            self.sampler.reseed(seed)
        for policy_id in self.behaviors:
            self._seed_behavior(policy_id)
        for policy_id in self._policies:
            self._seed_policy(policy_id)

    def _apply_env_parameters(self, group: Any) -> None:
        for env in _distinct(group.envs):
            for name, value in self.worker_state.env_parameters.items():
                self.directory.call(set_env_parameter, env, name, value)

    # State

    def state_dict(self) -> dict[str, Any]:
        """`sampler` is None where the open episodes cannot be saved."""
        return {
            "generation": self.generation,
            "behaviors": {name: behavior.state_dict() for name, behavior in self.behaviors.items()},
            "policies": {name: policy.replica_state() for name, policy in self._policies.items()},
            "sampler": self.sampler.state_dict(),
            "callbacks": self.hooks.state_dict() if self.worker_index else None,
            "unsaved": self.sampler.unsaved + self.hooks.unsaved() + self._unsaved_of_models(),
        }

    def _unsaved_of_models(self) -> list[str]:
        names = [name for behavior in self.behaviors.values() for name in behavior.model.unsaved()]
        return [f"what acting keeps in the model's {', '.join(names)}"] if names else []

    def load_state_dict(self, state: dict[str, Any]) -> int:
        """Gives the generation that it is of from now on."""
        self._apply_env_parameters(self.env_group)  # First, as a snapshot has the last word.
        self.hooks.load_state_dict(state.get("callbacks"))
        continued = self.sampler.load_state_dict(state["sampler"])
        self.generation = state["generation"] + (not continued)  # No episode is played twice.
        for policy_id, behavior in self.behaviors.items():
            if policy_id in state["behaviors"]:
                behavior.load_state_dict(state["behaviors"][policy_id])
            else:
                self._seed_behavior(policy_id)
        self._policies.clear()
        self._lent_out.clear()
        for policy_id in self.behaviors.keys() & state.get("policies", {}).keys():
            self._replica(policy_id).load_replica_state(state["policies"][policy_id])
        return self.generation

    def __deepcopy__(self, memo: dict[int, Any]) -> "RolloutWorker":
        return self

    def __repr__(self) -> str:
        return f"<worker {self.worker_index}>"


class _Fragments(Node):
    title = "sample"
    endless = True

    def __init__(self, worker: RolloutWorker) -> None:
        super().__init__()
        self.worker = worker

    def pull(self) -> Batch:
        return self.worker.sample()


def _distinct(envs: list[Any]) -> list[Any]:
    return list({id(env): env for env in envs}.values())


def choose_policy(
    mapping: Callable[..., str] | None,
    agent: Hashable,
    episode: Episode,
    worker: Any,
    known: list[str],
) -> str:
    """Without a mapping, an agent plays the policy of its own name, or else the only one."""
    if mapping is not None:
        policy_id = mapping(agent_id=agent, episode=episode, worker=worker)
    elif agent in known or len(known) == 1:
        policy_id = str(agent) if agent in known else known[0]
    else:
        raise ConfigError(
            f"Pass a policy_mapping_fn, to say which of {known} plays the agent {agent!r}."
        )
    if not isinstance(policy_id, str) or policy_id not in known:
        raise ConfigError(
            f"policy_mapping_fn gave {policy_id!r} for the agent {agent!r}, but the policies are "
            f"{known}.{did_you_mean(policy_id, known)}"
        )
    return policy_id


def start_worker(
    spec: WorkerSpec, index: int, generation: int, worker_state: WorkerState
) -> RolloutWorker:
    """A remote worker, with its envs made."""
    worker = RolloutWorker(spec, index, generation)
    worker.get_ready(worker_state)
    return worker


def serve(
    worker: RolloutWorker,
    timestep: int,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    *snapshots: tuple[str, Snapshot],
) -> tuple[Any, Report]:
    """Every call to a remote worker: new weights ride along on the way in, its report on the way
    out, so neither costs a message.
    """
    worker.receive(timestep, dict(snapshots))
    return function(worker, *args), worker.take_report()
