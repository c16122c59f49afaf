"""From what a user passes as `env` to the groups of envs that workers step.

The driver makes one worker's envs to learn their spaces, and closes them if there are remote
workers.
"""

import copy
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from flowrl.envs import arguments, atari, info_masks, open_spiel
from flowrl.envs.global_state import StateSource, require_state, state_of, states_of_vector
from flowrl.envs.group import EnvGroup
from flowrl.envs.independence import Owner, unshared
from flowrl.envs.layers import is_envpool, is_tensor_env, layers_of
from flowrl.envs.multi_agent import GameGroup, game_class_for, is_game
from flowrl.envs.plain import PlainGroup
from flowrl.envs.registry import find_env, import_for_ids
from flowrl.envs.restarts import discard
from flowrl.envs.sources import AtariSource, CodeSource, Source, SpecSource
from flowrl.envs.sources import EnvContext as EnvContext
from flowrl.envs.vector import with_own_metadata
from flowrl.envs.wrappers import NamedWrapper
from flowrl.errors import ConfigError, FlowWarning


class EnvMaker:
    """Checks `env` and its settings without building anything, then builds envs in any process.

    `name` is for messages. `id` is the string that finds the env again, or None if it was given as
    code. An id with a colon imports the module that it names. If `masks_in_info` is None, the first
    group that is made settles it. `for_search` asks for an OpenSpiel game in the form that
    AlphaZero plays.
    """

    def __init__(
        self,
        env: Any,
        env_config: Mapping[str, Any] | None = None,
        wrappers: Sequence[Any] = (),
        imports: Sequence[str] = (),
        masks_in_info: bool | None = None,
        for_search: bool = False,
    ) -> None:
        if env_config is not None and not isinstance(env_config, Mapping):
            raise ConfigError(f"env_config must be a dict, not {env_config!r}.")
        self.given = env
        self.env_config = dict(env_config or {})
        self.wrappers, self.imports = list(wrappers), list(imports)
        self.masks_in_info, self.for_search = masks_in_info, for_search
        self._import_modules()
        if isinstance(env, str) and env.startswith(open_spiel.PREFIX):
            source: Any = open_spiel.factory_for(env, for_search)
        elif is_tensor_env(env):
            source = _copier(env, self.env_config)
        else:
            source = find_env(env) if isinstance(env, str) else env
        self.name, self.id = _name_and_id(env)
        self._wrappers = [NamedWrapper(entry) for entry in wrappers]
        self._source: Source
        if not isinstance(source, EnvSpec):
            self._source = CodeSource(source, self.env_config, self.name)
        elif atari.is_pixel_game(source, self.env_config) and not wrappers:
            self._source = AtariSource(source, self.env_config)
        else:
            self._source = SpecSource(source, self.env_config)

    def with_config(self, env_config: Mapping[str, Any]) -> "EnvMaker":
        """The same, but for its `env_config`."""
        return EnvMaker(
            self.given, env_config, self.wrappers, self.imports, self.masks_in_info, self.for_search
        )

    def gymnasium_spec(self) -> EnvSpec | None:
        """That from which `gymnasium.make` gives just this env, if there is one."""
        spec = gymnasium.registry.get(self.id or "")
        is_plain = spec and type(self._source) is SpecSource and isinstance(spec.entry_point, str)
        return spec if is_plain and not (self.env_config or self.wrappers) else None

    def make_one(self, worker_index: int = 0, vector_index: int = 0, num_workers: int = 0) -> Any:
        """One env, in its wrappers. For an Atari id, that is a vector env of one."""
        context = EnvContext(self.env_config, worker_index, vector_index, num_workers)
        return self._built(partial(self._source.make, context))

    def make_group(
        self,
        num_envs: int,
        worker_index: int = 0,
        num_workers: int = 0,
        restart_failed_envs: bool = False,
        prefer_plain: bool = False,
    ) -> EnvGroup | GameGroup:
        """One worker's envs. A user's vector env is made once, and keeps its own size."""
        self._import_modules()
        is_native = self._source.is_native(num_envs, prefer_plain or bool(self._wrappers))
        owner = Owner()

        def make_env(slot: int) -> Any:
            if is_native:
                return self._built(partial(self._source.make_native, num_envs))
            return owner.take(self.make_one(worker_index, slot, num_workers))

        envs = [make_env(0)]
        try:
            if self.masks_in_info is None and self._probe_for_masks(envs[0]):
                discard(envs.pop())
                envs.append(make_env(0))
            first, options = envs[0], (restart_failed_envs, bool(self.masks_in_info))
            if is_native or isinstance(first, VectorEnv):
                self._warn_of_shared_seed(first, worker_index)
                group_class = self._source.group_class(first)
                return group_class(first, partial(make_env, 0), *options, stands_in=is_native)
            is_bare = any(map(is_tensor_env, layers_of(first)[1:2]))
            if is_bare and not (prefer_plain or restart_failed_envs or self.masks_in_info):
                from flowrl.envs.tensor.group import TensorGroup  # It imports torch.

                return TensorGroup(first.env, num_envs)
            envs.extend(make_env(slot) for slot in range(1, num_envs))
            return (GameGroup if is_game(first) else PlainGroup)(envs, make_env, *options)
        except BaseException:
            for env in envs:
                discard(env)
            raise

    def state_space(self, source: StateSource = True) -> gymnasium.spaces.Box:
        """The shape and dtype of a row of the column `env_state`, from an env made to tell."""
        env = self.make_one()
        try:
            state = self._first_state(env, source)
        finally:
            discard(env)
        if state.dtype.kind in "iu":
            limits = np.iinfo(state.dtype)
            return gymnasium.spaces.Box(limits.min, limits.max, state.shape, state.dtype)
        low, high = (0, 1) if state.dtype == bool else (-np.inf, np.inf)
        return gymnasium.spaces.Box(low, high, state.shape, state.dtype)

    def _first_state(self, env: Any, source: StateSource) -> Any:
        if source == "observations":
            game = game_class_for(env)(env, bool(self.masks_in_info))
            game.reads_state = source
            return game.reset(0).state
        require_state(env, self.name)
        env.reset(seed=0)
        return states_of_vector(env)[0] if isinstance(env, VectorEnv) else state_of(env)

    def _import_modules(self) -> None:
        for name in self.imports:
            import_for_ids(name)

    def _built(self, make: Callable[[], Any]) -> Any:
        self._import_modules()
        try:
            env = with_own_metadata(make)
        except TypeError as error:
            # A constructor with **kwargs shows only now which keys it refuses.
            refused = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if refused is None or refused[1] not in self.env_config:
                raise
            raise arguments.unknown_key_error(
                self._source.factory(), refused[1], self.name
            ) from error
        env = unshared(_as_gymnasium(env), self.name)
        try:
            for wrap in self._wrappers:
                env = wrap(env)
        except BaseException:
            discard(env)
            raise
        if not (is_game(env) or isinstance(env, VectorEnv) or _is_plain_env(env)):
            raise ConfigError(
                f"The env {self.name} gave {env!r:.200}, which is not an env. It must be a "
                "Gymnasium env with an observation_space and an action_space, a Gymnasium vector "
                "env, or a PettingZoo env."
            )
        return env

    def _probe_for_masks(self, env: Any) -> bool:
        """Settle `masks_in_info`. Gives whether that took steps, after which `env` is not new."""
        could_use = info_masks.could_use_mask(env)
        takes_steps = could_use and info_masks.mentions_mask(env)
        if takes_steps or (could_use and is_game(env)):
            self.masks_in_info = info_masks.gives_mask(env, info_masks.PROBE_STEPS * takes_steps)
        else:
            self.masks_in_info = False
        return takes_steps

    def _warn_of_shared_seed(self, env: VectorEnv, worker_index: int) -> None:
        if worker_index == 2 and not self._source.takes_context and is_envpool(env.unwrapped):
            warnings.warn(
                "EnvPool is seeded only when it is made, so every worker's pool plays the same "
                "episodes. Make it in a function of env_config, with a seed such as "
                "1000 * env_config.worker_index.",
                FlowWarning,
                stacklevel=2,
            )


class NoEnv(EnvMaker):
    """In place of the env of an algorithm that was given none."""

    def __init__(self) -> None:
        super().__init__(self.make_group)
        self.given, self.name, self.id = None, "no env", ""

    def with_config(self, env_config: Mapping[str, Any]) -> NoReturn:
        self.make_group()

    def make_group(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ConfigError(
            "There is no env to evaluate on. Give env= when you build or load the algorithm, or "
            "--env on the command line."
        )


def _name_and_id(env: Any) -> tuple[str, str | None]:
    if isinstance(env, str):
        return env, env
    if isinstance(env, EnvSpec):
        return env.id, env.id if gymnasium.registry.get(env.id) == env else None
    factory = env.func if isinstance(env, partial) else env
    return getattr(factory, "__name__", type(factory).__name__), None


def _copier(env: Any, env_config: Mapping[str, Any]) -> Callable[[], Any]:
    """A `TensorEnv` holds no episode, so an instance can stand for a function that makes one."""
    if env_config:
        raise ConfigError(
            f"env is an instance of {type(env).__name__}, so env_config cannot reach its "
            "constructor. Pass the class."
        )
    original = copy.deepcopy(env)  # A worker that starts later must get the same env.
    return lambda: copy.deepcopy(original)


def _as_gymnasium(env: Any) -> Any:
    """A `TensorEnv` as one env, which keeps the time limit that its id has given it."""
    core: Any = getattr(env.env, "env", None) if type(env) is TimeLimit else None
    if is_tensor_env(core):
        core.max_episode_steps = min(env._max_episode_steps, core.max_episode_steps or math.inf)
        return env.env
    return env.as_gymnasium() if is_tensor_env(env) else env


def _is_plain_env(env: Any) -> bool:
    return all(hasattr(env, name) for name in ("step", "observation_space", "action_space"))
