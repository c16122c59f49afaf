"""The sampler for Gymnasium envs: all of a worker's envs take each step together."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, MultiAgentBatch, SampleBatch
from flowrl.envs.group import EnvGroup, Step
from flowrl.workers.episodes import Episode
from flowrl.workers.sampler import ENV_SHIFT, Sampler

if TYPE_CHECKING:
    from flowrl.workers.rollout_worker import RolloutWorker

_OUTPUTS = "outputs"
# What is kept of each step, in order. The last three may be None.
_RECORD = (
    SampleBatch.OBS,
    SampleBatch.ACTIONS,
    SampleBatch.REWARDS,
    SampleBatch.NEW_OBS,
    SampleBatch.TERMINATEDS,
    SampleBatch.TRUNCATEDS,
    SampleBatch.EPS_ID,
    SampleBatch.T,
    _OUTPUTS,
    SampleBatch.STATE_IN,
    SampleBatch.STATE_OUT,
)
_OPEN = ("obs", "state", "ids", "t", "returns", "unfinished")


class SingleAgentSampler(Sampler):
    """Arrays that have been recorded are replaced, never written to, so a step copies nothing."""

    envs: EnvGroup

    def __init__(self, worker: "RolloutWorker", envs: EnvGroup) -> None:
        super().__init__(worker, envs)
        ((self.policy_id, self.behavior),) = worker.behaviors.items()
        self.watched = any(name.startswith("on_episode") for name in self.hooks)
        self.episodes: list[Episode | None] = [None] * self.num_envs
        self._ones = np.ones(self.num_envs, np.int64)

    def reset(self, seeds: list[int] | None) -> None:
        self.obs = self.envs.reset(seeds)
        self.state = self.behavior.initial_state(self.num_envs)
        self.ids, self.t = np.zeros((2, self.num_envs), np.int64)
        self.returns = np.zeros(self.num_envs)
        self.unfinished: SampleBatch | None = None  # Rows of open episodes, if those must wait.
        self._begin(list(range(self.num_envs)))

    def collect(self) -> Batch:
        behavior, envs, slots = self.behavior, self.envs, range(self.num_envs)
        records: list[tuple[Any, ...]] = []
        valid: dict[int, np.ndarray] = {}
        finished: list[int] = []
        steps, acting_time = 0, 0.0
        while steps < self.fragment_steps:
            obs, state = self.obs, self.state
            started = time.perf_counter()
            actions, outputs, self.state = behavior.act(obs, state, self.explore, slots)
            acting_time += time.perf_counter() - started
            try:
                step = envs.step(actions)
            except Exception:  # A NaN observation gives a NaN action, which envs choke on.
                self.require_finite({SampleBatch.OBS: obs, SampleBatch.T: self.t})
                raise
            records.append(
                (obs, actions, step.rewards, step.new_obs, step.terminateds, step.truncateds,
                 self.ids, self.t, outputs, state, self.state)
            )  # fmt: skip
            self.obs = step.obs
            taken = self.num_envs
            scores = step.rewards if step.scores is None else step.scores
            if step.valid is None:
                self.t = self.t + self._ones
                self.returns += scores
            else:
                valid[len(records) - 1] = step.valid
                taken = int(step.valid.sum())
                self.t = self.t + step.valid
                self.returns += np.where(step.valid, scores, 0)
            behavior.timestep += taken
            if self.watched:
                self._show(step, actions, scores)
            if not self.whole_episodes:
                steps += taken
            elif step.ended:
                steps += int(self.t[step.ended].sum())
                finished += self.ids[step.ended].tolist()
            if step.ended or step.valid is not None:
                self._turn_over(step)
        self.worker.report.acting_time += acting_time
        batch = self._assemble(records, valid)
        if self.whole_episodes:
            batch = self._hold_back_unfinished(batch, finished)
        batch.columns[SampleBatch.CUTS] = _last_rows_of_envs(batch.columns[SampleBatch.EPS_ID])
        if self.policy_id == DEFAULT_POLICY_ID:
            return batch
        return MultiAgentBatch({self.policy_id: batch}, batch.count)

    def _turn_over(self, step: Step) -> None:
        for slot in step.ended:
            self.end_episode(
                slot, float(self.returns[slot]), int(self.t[slot]), self.episodes[slot]
            )
        if step.restarted:
            self.worker.envs_restarted(len(step.restarted))
        self._begin([*step.ended, *step.restarted])
        if step.valid is not None:  # These slots' first observations have only now come.
            self._start_from_obs(np.flatnonzero(~step.valid).tolist(), announce=False)

    def _begin(self, slots: list[int]) -> None:
        self.ids = self.ids.copy()
        for slot in slots:
            self.ids[slot] = self.begin_episode(slot)
            self.t[slot] = self.returns[slot] = 0
            self.behavior.end_episode(slot)
        self._start_from_obs(slots, announce=True)

    def _start_from_obs(self, slots: list[int], announce: bool) -> None:
        if self.state is not None:
            self.state = self.state.copy()
            self.state[slots] = 0
        for slot in slots if self.watched else ():
            episode = Episode(int(self.ids[slot]), slot) if announce else self.episodes[slot]
            assert episode is not None
            self.episodes[slot] = episode
            episode.last_obs = self.envs.observations.decode(self.obs[slot])
            if announce:
                self.notify("on_episode_start", episode)

    def _show(self, step: Step, actions: np.ndarray, scores: np.ndarray) -> None:
        for slot, episode in enumerate(self.episodes):
            if episode is not None and (step.valid is None or step.valid[slot]):
                episode.length, episode.total_reward = int(self.t[slot]), float(self.returns[slot])
                episode.last_obs = self.envs.observations.decode(step.new_obs[slot])
                episode.last_action = self.envs.actions.decode(actions[slot])
                episode.last_reward = float(scores[slot])
                episode.last_info = self.envs.info_of(step, slot)
                self.notify("on_episode_step", episode)

    def _assemble(
        self, records: list[tuple[Any, ...]], valid: dict[int, np.ndarray]
    ) -> SampleBatch:
        """From step by step to env by env, without the rows that are no transitions."""
        columns = {
            name: np.concatenate(arrays)
            for name, arrays in zip(_RECORD, zip(*records, strict=True), strict=True)
            if arrays[0] is not None
        }
        if self.num_envs > 1 or valid:
            order = np.arange(len(records) * self.num_envs).reshape(-1, self.num_envs)
            for index, mask in valid.items():
                order[index, ~mask] = -1
            order = order.T[order.T >= 0]
            columns = {name: rows.take(order, axis=0) for name, rows in columns.items()}
        columns[SampleBatch.REWARDS] = columns[SampleBatch.REWARDS].astype(np.float32)
        self.accept(columns, self.behavior)
        self.behavior.annotate(columns, columns.pop(_OUTPUTS, None))
        return SampleBatch.trusting(columns, len(columns[SampleBatch.T]))

    def _hold_back_unfinished(self, batch: SampleBatch, finished: list[int]) -> SampleBatch:
        if self.unfinished is not None and self.unfinished.count:
            batch = SampleBatch.concat_samples([self.unfinished, batch])
            batch = batch.rows(np.argsort(batch[SampleBatch.EPS_ID], kind="stable"))
        self.unfinished = batch.rows(np.isin(batch[SampleBatch.EPS_ID], self.ids))
        return batch.rows(np.isin(batch[SampleBatch.EPS_ID], finished))

    def open_episodes(self) -> dict[str, Any]:
        episodes = [episode and episode.state_dict() for episode in self.episodes]
        return {name: getattr(self, name) for name in _OPEN} | {"episodes": episodes}

    def reopen_episodes(self, state: dict[str, Any]) -> None:
        for name in _OPEN:
            setattr(self, name, state[name])
        self.episodes = [
            Episode(**saved)
            if saved
            else Episode(int(self.ids[slot]), slot)
            if self.watched
            else None
            for slot, saved in enumerate(state["episodes"])
        ]


def _last_rows_of_envs(episode_ids: np.ndarray) -> np.ndarray:
    cuts = np.zeros(len(episode_ids), bool)
    cuts[-1] = True
    if episode_ids[0] >> ENV_SHIFT != episode_ids[-1] >> ENV_SHIFT:
        envs = episode_ids >> ENV_SHIFT
        np.not_equal(envs[:-1], envs[1:], out=cuts[:-1])
    return cuts
