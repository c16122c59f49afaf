"""What the single-agent and multi-agent samplers have in common."""

import copy
import math
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np

from flowrl.acting.behavior import Behavior
from flowrl.data.batch import Batch, SampleBatch
from flowrl.data.trajectories import ENV_SHIFT
from flowrl.envs.global_state import StateSource, require_state
from flowrl.envs.normalizers import Statistics, pooled, read_statistics, write_statistics
from flowrl.envs.snapshots import is_stock
from flowrl.errors import CheckpointError, DataError
from flowrl.runtime.generators import GENERATOR_LOCK
from flowrl.runtime.seeds import RESEED_STREAM, env_seeds, random_stream
from flowrl.workers.callbacks import EPISODE_HOOKS, Hooks
from flowrl.workers.episodes import Episode, EpisodeStats
from flowrl.workers.extra_columns import InfoColumns
from flowrl.workers.global_generators import GlobalGenerators
from flowrl.workers.info_metrics import SUCCESS_KEY, InfoMetrics, InfoValues
from flowrl.workers.messages import Report, WorkerSpec
from flowrl.workers.working_directory import WorkingDirectory

_GLOBAL_GENERATORS = 0  # Their key among a worker's env seeds.
_MUST_BE_FINITE = (SampleBatch.NEW_OBS, SampleBatch.OBS, SampleBatch.REWARDS)


class Worker(Protocol):
    """What a sampler needs of the worker that it plays for."""

    spec: WorkerSpec
    worker_index: int
    generation: int
    hooks: Hooks
    behaviors: dict[str, Behavior]
    report: Report
    directory: WorkingDirectory

    @property
    def env_version(self) -> int: ...

    def env_seeds(self, count: int, *key: int) -> list[int]: ...

    def envs_restarted(self, count: int) -> None: ...

    def policy_for(self, agent: Hashable, episode: Episode) -> str: ...


class Sampler:
    """Plays one worker's envs, and turns what happens into fragments."""

    def __init__(self, worker: Worker, envs: Any) -> None:
        self.worker = worker
        self.envs = envs
        self.num_envs: int = envs.num_envs
        self.fragment_steps = worker.spec.rollout_fragment_length * self.num_envs
        self.whole_episodes = worker.spec.batch_mode == "complete_episodes"
        self.explore = worker.spec.explore
        self.hooks = worker.hooks
        self.infos = InfoColumns(worker.spec.info_columns)
        self.info_metrics = InfoMetrics(worker.spec.info_metrics)
        if worker.spec.env_state is True:
            require_state(envs.envs[0], worker.spec.env.name)
        self.running = False  # False until the first reset, and after a failure.
        self._seeded = False
        self.cut_slots: set[int] = set()  # What these play until the next reset does not count.
        self._episodes_begun = [0] * self.num_envs
        self._env_versions = [0] * self.num_envs
        self.unsaved: list[str] = []  # What the last `state_dict` left out.
        self._seed: int | None = None  # From `reseed`, in place of the worker's.
        self._generators = GlobalGenerators(lambda: self.env_seeds(1, _GLOBAL_GENERATORS)[0])
        self._normalizes = bool(read_statistics(envs.envs))
        has_hooks = bool(self.hooks.keys() & EPISODE_HOOKS)
        self._runs_user_code = has_hooks or not all(map(is_stock, envs.envs))

    def sample(self) -> Batch:
        return self.run_user_code(self._sample)

    def run_user_code(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, with this sampler's streams in place of the global generators'."""
        if not self._runs_user_code:
            return function(*args)
        with GENERATOR_LOCK:
            return self.worker.directory.call(self._generators.call, function, *args)

    def reseed(self, seed: int) -> None:
        """Give the envs new seeds from their next reset on, and the global generators at once.

        A vector env takes seeds only for all its slots together, so its open episodes are dropped.
        """
        self._seed = seed
        self._generators.load_state_dict(None)
        if not (self.running and self.envs.reseed(self.env_seeds(self.num_envs))):
            self.running = self._seeded = False

    def env_seeds(self, count: int, *key: int) -> list[int]:
        worker = self.worker
        if self._seed is None:
            return worker.env_seeds(count, *key)
        key = (RESEED_STREAM, worker.worker_index, worker.generation, *key)
        return env_seeds(random_stream(self._seed, *key), count)

    def _sample(self) -> Batch:
        if not self.running:
            self.cut_slots.clear()
            self.reset(None if self._seeded else self.env_seeds(self.num_envs))
            self._seeded = True
        self.running = False  # If anything is raised, the envs are in no known state.
        batch = self.collect()
        self.running = True
        report = self.worker.report
        if self._normalizes:
            report.env_statistics[self.worker.worker_index] = read_statistics(self.envs.envs)
        if self.infos.names:
            report.warnings += self.infos.take_warnings(batch.count, bool(report.episodes))
        if report.episodes:
            report.warnings += self.info_metrics.warnings()
        return batch

    def reset(self, seeds: list[int] | None) -> None:
        """Drop the open episodes and begin new ones."""
        raise NotImplementedError

    def collect(self) -> Batch:
        raise NotImplementedError

    def episodes(self) -> list[Episode]:
        """The open episodes, if callbacks can see them."""
        raise NotImplementedError

    def lengths(self) -> list[int]:
        """The steps so far of each slot's open episode."""
        raise NotImplementedError

    def end_early(self, slot: int) -> None:
        """Tell the callbacks that a slot's episode is over, and report it as it stands."""
        raise NotImplementedError

    def cut(self, slot: int) -> None:
        """Count a slot's episode as finished. A vector env cannot reset one slot, so it walks on
        unseen until all are reset.
        """
        self.run_user_code(self.end_early, slot)
        self.cut_slots.add(slot)

    def open_episodes(self) -> dict[str, Any]:
        """What it takes, besides the envs' snapshots, to go on with the open episodes."""
        raise NotImplementedError

    def reopen_episodes(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def begin_episode(self, slot: int) -> int:
        """An id that no other episode of the run has. Ids sort by worker, env and time."""
        self._env_versions[slot] = self.worker.env_version
        self._episodes_begun[slot] += 1
        env = self.worker.worker_index << 16 | slot
        serial = (self.worker.generation << 26) + self._episodes_begun[slot]
        return env << ENV_SHIFT | serial % (1 << ENV_SHIFT)

    def report_episode(
        self,
        slot: int,
        reward: float,
        length: int,
        episode: Episode | None,
        last_values: InfoValues | None,
        policy_rewards: dict[str, list[float]] | None = None,
    ) -> None:
        """Count a finished episode. Its `on_episode_end` must have been called already."""
        # With a reward that is not finite, the fragment is about to be refused.
        if math.isfinite(reward) and slot not in self.cut_slots:
            metrics = {} if episode is None else episode.numeric_metrics()
            version, success = self._env_versions[slot], None
            if last_values:
                success = last_values.get(SUCCESS_KEY)
                metrics = self.info_metrics.named(last_values) | metrics
            self.worker.report.episodes.append(
                EpisodeStats(reward, length, slot, version, policy_rewards or {}, metrics, success)
            )

    def notify(self, name: str, episode: Episode) -> None:
        if (hook := self.hooks.get(name)) and episode.env_index not in self.cut_slots:
            envs, slot = self.envs.envs, episode.env_index
            hook(episode=episode, env=envs[slot % len(envs)], worker=self.worker, env_index=slot)

    def accept(
        self, columns: dict[str, np.ndarray], behavior: Behavior, is_finite: bool = False
    ) -> None:
        """Check a fragment's rows, and count them towards the observation filter."""
        if not is_finite:
            self.require_finite(columns)
        legal = behavior.legal_actions(columns[SampleBatch.OBS])
        if legal is not None and not legal.any(axis=1).all():
            raise DataError("An action_mask allowed no action, but its episode had not ended.")
        behavior.observe(columns[SampleBatch.OBS])

    def warn_of_unused_mask(self) -> None:
        self.worker.report.warnings.append(
            f"{self.worker.spec.env.name} gave an action_mask in its info, which the policy does "
            "not get, so it takes illegal actions. Set action_mask_in_info=True, or make the mask "
            "a part of the observation, as AlphaZero needs it. False ends this warning."
        )

    def require_finite(self, columns: dict[str, np.ndarray]) -> None:
        for name in _MUST_BE_FINITE:
            values = columns.get(name)
            # A sum of squares takes one quick pass, and is finite if nothing is wrong.
            if values is None or values.dtype.kind != "f" or math.isfinite(np.vdot(values, values)):
                continue
            finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
            if not finite.all():
                row = int(finite.argmin())
                raise self.not_finite(name, values[row], columns[SampleBatch.T][row])

    def not_finite(self, name: str, value: Any, step: int) -> DataError:
        field = "a reward" if name == SampleBatch.REWARDS else "an observation"
        return DataError(
            f"The env gave {field} that is NaN or inf: {name} is {value} on worker "
            f"{self.worker.worker_index}, at step {step} of an episode."
        )

    def state_dict(self) -> dict[str, Any] | None:
        """None if the open episodes cannot be saved. `unsaved` then says why."""
        self.unsaved = []
        state: dict[str, Any] = {
            "seeded": self._seeded,
            "episodes_begun": self._episodes_begun,
            "seed": self._seed,
            "generators": self._generators.state_dict(),
            "infos": self.infos.state_dict(),
        }
        if not self.running:
            return self._leave_out("sampling was interrupted") if self._seeded else state
        if names := [name for episode in self.episodes() for name in episode.unsavable()]:
            # Without it, a callback would go on with an episode that it has not seen start.
            return self._leave_out(f"{', '.join(dict.fromkeys(names))} is not plain data")
        envs = self.run_user_code(self.envs.state_dict)
        if envs is None:
            return self._leave_out("their envs gave no snapshot")
        return state | {
            "envs": envs,
            "versions": self._env_versions,
            "open": self.open_episodes(),
            "extra_columns": self._extra_columns(),
        }

    def _leave_out(self, cause: str) -> Any:
        self.unsaved = [f"the open episodes, as {cause}"]

    def _extra_columns(self) -> tuple[tuple[str, ...], StateSource]:
        return self.worker.spec.info_columns, self.worker.spec.env_state

    def load_state_dict(self, state: dict[str, Any] | None) -> bool:
        """Whether `state` could be continued. If not, the envs start again with new seeds."""
        self.running = self._seeded = False
        self._seed = None if state is None else state.get("seed")
        continued = state is not None and self.run_user_code(self._continue_from, state)
        self._generators.load_state_dict(state.get("generators") if state and continued else None)
        return continued

    def _continue_from(self, state: dict[str, Any]) -> bool:
        if len(state["episodes_begun"]) != self.num_envs:
            return False
        if "envs" in state:
            if state.get("extra_columns", ((), False)) != self._extra_columns():
                return False  # The rows that wait have other columns.
            try:
                self.envs.load_state_dict(state["envs"])
            except CheckpointError:  # The snapshots are of other envs.
                return False
            self.reopen_episodes(copy.deepcopy(state["open"]))
            self._env_versions = list(state["versions"])
            self.running = self._seeded = True
        self._episodes_begun = list(state["episodes_begun"])
        self.infos.load_state_dict(state.get("infos", {}))
        return True


def resume_normalizers(worker: Any, by_worker: dict[int, Statistics]) -> None:
    """After a restore: envs that had no snapshot get their wrappers' statistics all the same."""
    if not worker.sampler.running:
        statistics = by_worker.get(worker.worker_index) or pooled(by_worker.values())
        write_statistics(worker.envs, statistics, frozen=False)
