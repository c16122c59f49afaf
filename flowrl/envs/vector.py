"""Groups over one vector env: Gymnasium's in every autoreset mode, ale-py's and EnvPool's."""

import copy
import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from flowrl.data.masks import MASK_KEY, OBSERVATION_KEY
from flowrl.envs import snapshots
from flowrl.envs.global_state import states_of_vector
from flowrl.envs.group import EnvGroup, Step
from flowrl.envs.layers import inherits, is_envpool, layers_of
from flowrl.envs.protocol import malformed_step, reset_env
from flowrl.envs.restarts import Restarts, close_all, discard
from flowrl.envs.tensor_boundary import TensorBoundary, device_of, on_host
from flowrl.errors import ConfigError, DataError


class VectorGroup(EnvGroup):
    """What all vector envs share. A subclass knows how its kind begins the next episode.

    `make_env` replaces the env if it fails. `stands_in` says that the user asked for `num_envs`
    plain envs, and so expects one entry of `envs` for each.
    """

    _makes_resets, _is_regular = False, True
    _fractional_keys: Sequence[str] = ()
    boundary: TensorBoundary | None = None  # From the reset on at which the env gave tensors.

    def __init__(
        self,
        env: Any,
        make_env: Callable[[], Any],
        restart_failed_envs: bool = False,
        masks_in_info: bool = False,
        stands_in: bool = False,
    ) -> None:
        super().__init__(
            env.num_envs, env.single_observation_space, env.single_action_space, masks_in_info
        )
        _require_lockstep(env)
        self._env = env
        self._make_env = make_env
        self._restarts = Restarts(restart_failed_envs)
        self._stands_in = stands_in
        self.is_regular = self._is_regular and not restart_failed_envs

    @property
    def envs(self) -> list[Any]:
        return [self._env] * (self.num_envs if self._stands_in else 1)

    def reset(self, seeds: Sequence[int] | None = None) -> np.ndarray:
        self._restarts.seed(seeds)
        try:
            return self._begin_episodes(seeds)
        except Exception as error:
            return self._restarts.recover(0, error, self._rebuild)

    def step(self, stored_actions: np.ndarray) -> Step:
        actions = self.actions.decode_batch(stored_actions)
        try:
            result = (self.boundary or self._env).step(actions)
        except Exception as error:
            return self._restarted_step(error)
        return self.step_from(result)

    def step_from(self, result: Any) -> Step:
        """The rest of `step`, once the env has given `result`."""
        try:
            step = self._read(result)
        except Exception as error:
            return self._restarted_step(error)
        if step.ended and self._makes_resets:  # A listener's error is no failure of the env.
            for slot, listener in itertools.product(step.ended, self.before_reset):
                listener(step, slot)
        try:
            step = self._complete(step)
        except Exception as error:
            return self._restarted_step(error)
        self._restarts.failures_in_a_row.clear()
        return step

    def _read(self, result: Any) -> Step:
        """Copy what the env returned, as it may write the same arrays again."""
        try:
            raw_obs, rewards, terminateds, truncateds, infos = result
        except (TypeError, ValueError):
            raise malformed_step(result) from None
        obs = self._encode(raw_obs, infos)
        rewards = np.array(rewards, np.float64)
        terminateds, truncateds = np.array(terminateds, bool), np.array(truncateds, bool)
        if not rewards.shape == terminateds.shape == truncateds.shape == (self.num_envs,):
            raise DataError(
                f"A vector env of {self.num_envs} must give rewards, terminations and truncations "
                f"of shape ({self.num_envs},), not {rewards.shape}, {terminateds.shape} and "
                f"{truncateds.shape}."
            )
        ended = (terminateds | truncateds).nonzero()[0].tolist()
        return Step(obs, rewards, terminateds, truncateds, obs, ended, None, None, infos, [])

    @abstractmethod
    def _complete(self, step: Step) -> Step:
        """Set `new_obs`, `obs` and `valid` right, given how the env treats an episode's end."""

    def _encode(self, raw_obs: Any, infos: Any) -> np.ndarray:
        if (space := self.info_mask) is not None:
            masks = [space.mask_in(self._share_of(infos, slot)) for slot in range(self.num_envs)]
            raw_obs = {OBSERVATION_KEY: raw_obs, MASK_KEY: masks}
        obs = self.observations.encode_batch(raw_obs)
        if len(obs) != self.num_envs:
            raise DataError(f"A vector env of {self.num_envs} gave {len(obs)} observations.")
        return obs

    def _begin_episodes(self, seeds: Sequence[int] | None) -> np.ndarray:
        seed = _seed_argument(self._env.unwrapped, seeds)
        first = reset_env(self._env, seed=seed)
        if (device := device_of(first[0])) is not None:
            self.boundary, first = TensorBoundary(self._env, device), on_host(first)
        return self._encode(*first)

    def _rebuild(self) -> np.ndarray:
        discard(self._env)
        self._env = self._make_env()
        self.keep_fractions(self._fractional_keys)
        return self._begin_episodes(self._restarts.next_seeds(self.num_envs))

    def _restarted_step(self, error: Exception) -> Step:
        obs = self._restarts.recover(0, error, self._rebuild)
        terminateds, truncateds, valid = np.zeros((3, self.num_envs), bool)
        rewards, slots = np.zeros(self.num_envs), list(range(self.num_envs))
        return Step(obs, rewards, terminateds, truncateds, obs, [], valid, None, {}, slots)

    def info_of(self, step: Step, slot: int) -> dict[str, Any]:
        return self._info_in(step.infos, slot)

    def info_with(self, infos: Any, slot: int, keys: Sequence[str]) -> Any:
        if not isinstance(infos, list):
            infos = copy_of_keys(infos, keys)
        return self._info_in(infos, slot)

    def _info_in(self, infos: Any, slot: int) -> dict[str, Any]:
        info = self._share_of(infos, slot)
        info.pop("final_obs", None)
        if "final_info" not in info:
            return info
        # The rest is the reset's, but for what RecordEpisodeStatistics has put beside it.
        keys = ["episode", *(getattr(layer, "_stats_key", None) for layer in layers_of(self._env))]
        return {key: info[key] for key in keys if key in info} | (info["final_info"] or {})

    def _share_of(self, infos: Any, slot: int) -> dict[str, Any]:
        if isinstance(infos, list):
            return dict(infos[slot] or {})
        return _info_in_slot(infos or {}, slot, self.num_envs)

    def keep_fractions(self, info_keys: Sequence[str]) -> None:
        """Gymnasium gives a column the type of its first value, so after a 0, a 0.5 is lost."""
        self._fractional_keys = info_keys = list({*self._fractional_keys, *info_keys})
        env = self._env.unwrapped
        if info_keys and isinstance(env, SyncVectorEnv | AsyncVectorEnv):
            add_info = functools.partial(type(env)._add_info, env)
            vars(env)["_add_info"] = functools.partial(_add_as_floats, add_info, info_keys)

    def global_states(self) -> list[np.ndarray]:
        return list(states_of_vector(self._env))

    def close(self) -> None:
        close_all([self._env])

    def state_dict(self) -> dict[str, Any] | None:
        states = snapshots.capture_all([self._env])
        if states is None:
            return None
        state = {"envs": states, "restarts": self._restarts.state_dict()}
        return state | {"gives_tensors": True} if self.boundary else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("gives_tensors") and not self.boundary:
            self._begin_episodes(None)  # Only a reset shows where its tensors are in this run.
        snapshots.restore_all([self._env], state["envs"])
        self._restarts.load_state_dict(state["restarts"])


class NextStepGroup(VectorGroup):
    """For an env that ignores the action after an episode's end, and resets in its place."""

    _is_regular = False
    resetting: Sequence[int] = ()

    def _begin_episodes(self, seeds: Sequence[int] | None) -> np.ndarray:
        self.resetting = ()
        return super()._begin_episodes(seeds)

    def _complete(self, step: Step) -> Step:
        resetting, self.resetting = self.resetting, tuple(step.ended)
        if not resetting:
            return step
        valid = np.ones(self.num_envs, bool)
        valid[list(resetting)] = False
        return step._replace(valid=valid)

    def state_dict(self) -> dict[str, Any] | None:
        state = super().state_dict()
        return None if state is None else {**state, "resetting": self.resetting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.resetting = tuple(state["resetting"])


class SameStepGroup(VectorGroup):
    """For an env that resets at once, and puts the last observation in its info."""

    keeps_last_state = False

    def keeps_last_info(self) -> bool:
        return not inherits(self._env.unwrapped, "AtariVectorEnv")

    def _complete(self, step: Step) -> Step:
        if not step.ended:
            return step
        new_obs = step.obs.copy()
        for slot in step.ended:
            info = None if self.info_mask is None else self.info_of(step, slot)
            new_obs[slot] = self.encode(_final_obs(step.infos, slot), info)
        return step._replace(new_obs=new_obs)


class MaskedResetGroup(VectorGroup):
    """For an env with autoreset disabled."""

    _makes_resets = True

    def _complete(self, step: Step) -> Step:
        if not step.ended:
            return step
        ended = step.terminateds | step.truncateds
        env = self.boundary or self._env
        first_obs = self._encode(*reset_env(env, options={"reset_mask": ended}))
        obs = step.new_obs.copy()
        obs[step.ended] = first_obs[step.ended]
        return step._replace(obs=obs)


class SyncSameStepGroup(MaskedResetGroup):
    """Takes over the resets of a same-step SyncVectorEnv. Left to itself, it resets an env without
    copying the last observation, which is lost if the env reuses its array."""

    def step(self, stored_actions: np.ndarray) -> Step:
        self._env.autoreset_mode = AutoresetMode.DISABLED
        return super().step(stored_actions)


class CartPoleGroup(VectorGroup):
    """Resets the carts of Gymnasium's vector CartPole itself, which saves the step that it would
    spend on that. The env has no call for it: its `reset` ignores `reset_mask`."""

    def reseed(self, seeds: Sequence[int]) -> bool:
        self._restarts.seed(seeds)
        self._env.np_random = np.random.default_rng(seeds)  # It draws only for a reset.
        return True

    def _complete(self, step: Step) -> Step:
        if not step.ended:
            return step
        env, obs = self._env, step.new_obs.copy()
        for slot in step.ended:
            obs[slot] = env.state[:, slot] = env.np_random.uniform(env.low, env.high, size=4)
            env.steps[slot] = 0
            env.prev_done[slot] = False
        return step._replace(obs=obs)


def with_own_metadata(make_env: Callable[[], Any]) -> Any:
    """`make_env()`, kept from the metadata that all vector envs without their own dict share.

    ale-py writes its autoreset mode there, and every other such env would then claim it too.
    """
    shared = VectorEnv.metadata
    before = dict(shared)
    shared.pop("autoreset_mode", None)
    try:
        env = make_env()
        if isinstance(env, VectorEnv) and env.unwrapped.metadata is shared:
            env.unwrapped.metadata = dict(shared)
        return env
    finally:
        shared.clear()
        shared.update(before)


def group_class_for(env: Any) -> type[VectorGroup]:
    """The kind of group that handles the episode ends of this vector env."""
    if snapshots.class_path(env) == snapshots.VECTOR_CARTPOLE:
        return CartPoleGroup
    # The attribute comes first because instances may share one metadata dict.
    mode = getattr(env.unwrapped, "autoreset_mode", None)
    mode = mode or env.metadata.get("autoreset_mode") or AutoresetMode.NEXT_STEP
    if type(env) is SyncVectorEnv and mode is AutoresetMode.SAME_STEP:
        return SyncSameStepGroup
    return {
        AutoresetMode.NEXT_STEP: NextStepGroup,
        AutoresetMode.SAME_STEP: SameStepGroup,
        AutoresetMode.DISABLED: MaskedResetGroup,
    }[AutoresetMode(mode)]


def _seed_argument(base_env: Any, seeds: Sequence[int] | None) -> Any:
    if seeds is None or is_envpool(base_env):  # EnvPool is seeded only when it is made.
        return None
    if isinstance(base_env, SyncVectorEnv | AsyncVectorEnv):
        return [int(seed) for seed in seeds]
    if inherits(base_env, "AtariVectorEnv"):
        return np.array([int(seed) % 2**31 for seed in seeds])
    return int(seeds[0])


def _require_lockstep(env: Any) -> None:
    base_env = env.unwrapped
    if is_envpool(base_env):
        batch_size = base_env.config["batch_size"]
    else:
        batch_size = base_env.batch_size if inherits(base_env, "AtariVectorEnv") else 0
    if batch_size not in (0, env.num_envs):
        raise ConfigError(
            f"The vector env steps {batch_size} of its {env.num_envs} envs at a time, but all "
            "must step together. Leave batch_size out; for asynchrony, use more workers."
        )


def _add_as_floats(
    add_info: Callable[..., Any], keys: Sequence[str], infos: Any, info: Any, slot: int
) -> Any:
    values = {key: np.asarray(info[key]) for key in keys if key in info}
    floats = {key: value * 1.0 for key, value in values.items() if value.dtype.kind in "biu"}
    return add_info(infos, {**info, **floats}, slot)


def _final_obs(infos: Any, slot: int) -> Any:
    try:
        return infos[slot]["final_obs"] if isinstance(infos, list) else infos["final_obs"][slot]
    except KeyError:
        raise no_final_obs() from None


def no_final_obs() -> DataError:
    return DataError(
        "The vector env says that it resets on the same step, but an episode ended with "
        "no info['final_obs']. Add that, or correct its metadata['autoreset_mode']."
    )


def copy_of_keys(infos: Any, keys: Sequence[str]) -> Any:
    """A vector env's infos with copies of the values of `keys`, and None for all the others."""
    if isinstance(infos, list | tuple):
        return [copy_of_keys(info, keys) for info in infos]
    if not isinstance(infos, Mapping):
        return None
    kept = dict.fromkeys(infos)
    for key in ("final_info", *keys):
        for name in (key, f"_{key}") if key in infos else ():
            value = infos.get(name)
            if name == "final_info" and isinstance(value, Mapping):
                kept[name] = copy_of_keys(value, keys)
            elif isinstance(value, list | tuple):  # One for each env, if it has their number.
                kept[name] = np.fromiter(value, object, len(value))
            elif value is not None:
                kept[name] = value.clone() if hasattr(value, "clone") else copy.copy(value)
    return kept


def _info_in_slot(infos: dict[str, Any], slot: int, num_envs: int) -> dict[str, Any]:
    """One env's share of a dict of columns, where `_key` marks the envs that gave `key`."""
    info = {}
    for key, column in infos.items():
        is_marker = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        marker = infos.get(f"_{key}")
        if is_marker or (marker is not None and not marker[slot]):
            continue
        if isinstance(column, dict):
            info[key] = _info_in_slot(column, slot, num_envs)
        elif isinstance(column, np.ndarray) and column.shape[:1] == (num_envs,):
            info[key] = column[slot]
        else:
            info[key] = column
    return info
