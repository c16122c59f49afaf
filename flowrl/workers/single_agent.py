"""The sampler for Gymnasium envs: all of a worker's envs take each step together."""

import time
from typing import Any

import numpy as np

from flowrl import fast
from flowrl.acting.behavior import Behavior
from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, MultiAgentBatch, SampleBatch
from flowrl.data.masks import mask_size
from flowrl.data.trajectories import ENV_SHIFT
from flowrl.envs.group import EnvGroup, Step
from flowrl.envs.info_masks import has_mask, mentions_mask
from flowrl.envs.snapshots import is_stock
from flowrl.workers.callbacks import EPISODE_HOOKS
from flowrl.workers.episodes import Episode
from flowrl.workers.extra_columns import StepRecorder
from flowrl.workers.info_metrics import LastInfoReader
from flowrl.workers.sampler import Sampler, Worker
from flowrl.workers.watcher import Watcher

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

    def __init__(self, worker: Worker, envs: EnvGroup) -> None:
        super().__init__(worker, envs)
        ((self.policy_id, self.behavior),) = worker.behaviors.items()
        warm_up = 0 if self.behavior.spec.compiles else None
        envs.run_by(lambda function: fast.recorded_function(function, warm_up, pure=True))
        self._last_infos = LastInfoReader(envs, self.info_metrics)
        self._newest_infos: Any = None  # Those of the last step, for an episode that is cut there.
        envs.keep_fractions(self.info_metrics.names)
        self.watcher = Watcher(envs, self.notify) if self.hooks.keys() & EPISODE_HOOKS else None
        self._step_envs = self.watcher.step if self.watcher else envs.step
        self._recorder: StepRecorder | None = None
        if self.infos.names or worker.spec.env_state:
            states = bool(worker.spec.env_state)
            self._recorder = StepRecorder(envs, self._step_envs, self.infos, states)
            self._step_envs = self._recorder.step
        self._looks_for_mask = worker.spec.warns_of_masks and _may_give_unused_mask(envs)
        self._ones = np.ones(self.num_envs, np.int64)
        self._reel: Any = None
        follows_episodes = type(self.behavior).end_episode is not Behavior.end_episode
        is_watched = self.watcher or self._recorder or follows_episodes
        if envs.is_regular and not (is_watched or self.whole_episodes):
            length = self.fragment_steps // self.num_envs
            self._reel = fast.new_reel(self.behavior, envs, length, self._last_infos.take)

    def _look_for_mask(self, info: Any) -> None:
        if self._looks_for_mask and has_mask(info):
            self._looks_for_mask = False
            self.warn_of_unused_mask()

    def reset(self, seeds: list[int] | None) -> None:
        self._last_infos.clear()
        self.obs = self.envs.reset(seeds)
        self.state = self.behavior.initial_state(self.num_envs)
        self.ids, self.t = np.zeros((2, self.num_envs), np.int64)
        self.returns = np.zeros(self.num_envs)
        self.unfinished: SampleBatch | None = None  # Rows of open episodes, if those must wait.
        self._begin(list(range(self.num_envs)))

    def collect(self) -> Batch:
        reel = self._reel
        is_reeled = reel and self.state is None and len(reel.cuts) == self.fragment_steps
        batch = self._from_reel(reel) if is_reeled else self._step_by_step()
        if self.envs.is_made_of_tensors:
            self.worker.report.warnings += self.envs.take_warnings()
        if self.policy_id == DEFAULT_POLICY_ID:
            return batch
        return MultiAgentBatch({self.policy_id: batch}, batch.count)

    def _from_reel(self, reel: Any) -> SampleBatch:
        """The same batch as `_step_by_step` gives. Its episodes are counted afterwards."""
        desk = reel.desk
        desk.obs[...], desk.t[...], desk.returns[...] = self.obs, self.t, self.returns
        ids = self.ids.repeat(desk.length)
        try:
            played = reel.play(self.explore, self._look_for_mask if self._looks_for_mask else None)
        except BaseException:
            self._count_episodes(reel.endings(), ids)
            self.require_finite({SampleBatch.OBS: desk.obs, SampleBatch.T: desk.t})
            raise
        self.obs, self.t, self.returns = desk.obs.copy(), desk.t.copy(), desk.returns.copy()
        self._newest_infos = desk.infos
        self.worker.report.acting_time += reel.acting_time.item()
        columns = played.columns
        columns[SampleBatch.EPS_ID] = ids
        if played.endings:
            self._count_episodes(played.endings, ids)
        self.accept(columns, self.behavior, played.is_finite)
        self.behavior.annotate(columns, played.outputs)
        columns[SampleBatch.CUTS] = reel.cuts.copy()
        return SampleBatch.unchecked(columns, len(ids))

    def _count_episodes(self, endings: list[tuple[int, int, float, int]], ids: np.ndarray) -> None:
        self.ids, by_slot = self.ids.copy(), ids.reshape(self.num_envs, -1)
        last_values = self._reel.desk.last_values
        for step, slot, score, length in endings:
            self.report_episode(slot, score, length, None, last_values.get((step, slot)))
            by_slot[slot, step + 1 :] = self.ids[slot] = self.begin_episode(slot)

    def _step_by_step(self) -> SampleBatch:
        if self._recorder:
            self._recorder.begin_fragment()
        records, valid, finished = self._play()
        batch = self._assemble(records, valid)
        if self.whole_episodes:
            batch = self._hold_back_unfinished(batch, finished)
        batch.columns[SampleBatch.CUTS] = _last_rows_of_envs(batch.columns[SampleBatch.EPS_ID])
        return batch

    def _play(self) -> tuple[list[tuple[Any, ...]], dict[int, np.ndarray], list[int]]:
        """A `_RECORD` of each step, the masks of those that have one, and the episodes that ended.

        This runs for every env step, so the usual case calls only the behaviour and the envs.
        """
        behavior, step_envs, slots = self.behavior, self._step_envs, range(self.num_envs)
        records: list[tuple[Any, ...]] = []
        valid: dict[int, np.ndarray] = {}
        finished: list[int] = []
        steps, acting_time = 0, 0.0
        while steps < self.fragment_steps:
            obs, state, t = self.obs, self.state, self.t
            started = time.perf_counter()
            actions, outputs, self.state = behavior.act(obs, state, self.explore, slots)
            acting_time += time.perf_counter() - started
            try:
                step = step_envs(actions)
            except Exception:  # A NaN observation gives a NaN action, which envs choke on.
                self.require_finite({SampleBatch.OBS: obs, SampleBatch.T: t})
                raise
            if self._looks_for_mask and step.infos:
                self._look_for_mask(step.infos[0] if type(step.infos) is list else step.infos)
            new_obs, rewards, terminateds, truncateds, self.obs, ended, mask, scores, _, _ = step
            records.append(
                (obs, actions, rewards, new_obs, terminateds, truncateds, self.ids, t, outputs,
                 state, self.state)
            )  # fmt: skip
            self.t = t + self._ones
            self.returns += rewards if scores is None else scores
            taken = len(slots)
            if mask is not None:
                valid[len(records) - 1] = mask
                taken = int(mask.sum())
            behavior.timestep += taken
            if not self.whole_episodes:
                steps += taken
            elif ended:
                steps += int(self.t[ended].sum())
                finished += self.ids[ended].tolist()
            if ended or mask is not None:
                self._turn_over(step)
        self._newest_infos = step.infos
        self.worker.report.acting_time += acting_time
        return records, valid, finished

    def _turn_over(self, step: Step) -> None:
        """End the episodes that are over, and begin those whose first observation has come."""
        for slot in step.ended:
            self._report(slot, step.infos)
        if step.restarted:
            self.worker.envs_restarted(len(step.restarted))
        if step.obs is not step.new_obs:
            self._begin(step.ended)
        else:  # The reset takes the next step.
            self.t[step.ended] = 0
        if step.valid is not None:
            self._begin(np.flatnonzero(~step.valid).tolist())

    def _report(self, slot: int, infos: Any) -> None:
        episode = self.watcher.episodes[slot] if self.watcher else None
        values = self._last_infos.take(infos, slot)
        self.report_episode(slot, float(self.returns[slot]), int(self.t[slot]), episode, values)

    def _begin(self, slots: list[int]) -> None:
        if self.state is not None and slots:
            self.state = self.state.copy()
            self.state[slots] = self.behavior.initial_state(len(slots))
        self.ids = self.ids.copy()
        for slot in slots:
            self.ids[slot] = episode_id = self.begin_episode(slot)
            self.t[slot] = self.returns[slot] = 0
            self.behavior.end_episode(slot)
            if self.watcher:
                self.watcher.begin(slot, episode_id, self.obs[slot])

    def _assemble(
        self, records: list[tuple[Any, ...]], valid: dict[int, np.ndarray]
    ) -> SampleBatch:
        """From step by step to env by env, without the rows that are no transitions."""
        columns = {
            name: np.concatenate(arrays)
            for name, arrays in zip(_RECORD, zip(*records, strict=True), strict=True)
            if arrays[0] is not None
        }
        order = None
        if self.num_envs > 1 or valid:
            order = np.arange(len(records) * self.num_envs).reshape(-1, self.num_envs)
            for index, mask in valid.items():
                order[index, ~mask] = -1
            order = order.T[order.T >= 0]
            columns = {name: rows.take(order, axis=0) for name, rows in columns.items()}
        columns[SampleBatch.REWARDS] = columns[SampleBatch.REWARDS].astype(np.float32)
        self.accept(columns, self.behavior)
        self.behavior.annotate(columns, columns.pop(_OUTPUTS, None))
        if self._recorder:
            self._recorder.add_to(columns, order)
        return SampleBatch.unchecked(columns, len(columns[SampleBatch.T]))

    def _hold_back_unfinished(self, batch: SampleBatch, finished: list[int]) -> SampleBatch:
        if self.unfinished is not None and self.unfinished.count:
            batch = SampleBatch.concat_samples([self.unfinished, batch])
            batch = batch.rows(np.argsort(batch[SampleBatch.EPS_ID], kind="stable"))
        ids = batch[SampleBatch.EPS_ID]
        whole = np.isin(ids, finished)
        self.unfinished = batch.rows(np.isin(ids, self.ids) & ~whole)  # Not a failed env's rows.
        return batch.rows(whole)

    def episodes(self) -> list[Episode]:
        return self.watcher.episodes if self.watcher else []

    def lengths(self) -> list[int]:
        return self.t.tolist()

    def end_early(self, slot: int) -> None:
        if self.watcher:
            self.notify("on_episode_end", self.watcher.episodes[slot])
        self._report(slot, self._newest_infos)

    def open_episodes(self) -> dict[str, Any]:
        watched = self.watcher and self.watcher.state_dict()
        return {name: getattr(self, name) for name in _OPEN} | {"watched": watched}

    def reopen_episodes(self, state: dict[str, Any]) -> None:
        self._last_infos.clear()
        for name in _OPEN:
            setattr(self, name, state[name])
        if self.watcher and state["watched"]:
            self.watcher.load_state_dict(state["watched"])
        elif self.watcher:  # The callbacks are new, and expect to have seen each episode start.
            for slot, episode_id in enumerate(self.ids.tolist()):
                self.watcher.begin(slot, episode_id, self.obs[slot])


def _may_give_unused_mask(envs: EnvGroup) -> bool:
    if envs.is_made_of_tensors or not mask_size(envs.observations.space, envs.actions.space):
        return False
    return not is_stock(envs.envs[0]) or mentions_mask(envs.envs[0])


def _last_rows_of_envs(episode_ids: np.ndarray) -> np.ndarray:
    cuts = np.zeros(len(episode_ids), bool)
    cuts[-1] = True
    if episode_ids.item(0) >> ENV_SHIFT != episode_ids.item(-1) >> ENV_SHIFT:
        envs = episode_ids >> ENV_SHIFT
        np.not_equal(envs[:-1], envs[1:], out=cuts[:-1])
    return cuts
