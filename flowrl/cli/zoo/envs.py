"""What an entry of the zoo's says about its env: arguments, wrappers and normalization."""

import contextlib
import pkgutil
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from flowrl.cli.failures import setting_up
from flowrl.cli.user_code import with_code
from flowrl.cli.zoo.entry import Entry
from flowrl.data.observations import ObservationCodec
from flowrl.envs.atari import is_pixel_game
from flowrl.envs.maker import EnvMaker
from flowrl.envs.registry import find_env
from flowrl.envs.restarts import discard
from flowrl.errors import ConfigError
from flowrl.settings import Count, overlay

_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
# Its keywords, and those of ale-py's vector env.
_ATARI_KEYWORDS = {
    "noop_max": ("noop_max",),
    "frame_skip": ("frameskip",),
    "screen_size": ("img_height", "img_width"),
    "clip_reward": ("reward_clipping",),
    "action_repeat_probability": ("repeat_action_probability",),
    "terminal_on_life_loss": (),
}


def spec_of(env: str) -> EnvSpec | None:
    with contextlib.suppress(ConfigError):  # Whoever makes the env reports it.
        if isinstance(spec := find_env(env), EnvSpec):
            return spec
    return None


def translate_env(entry: Entry, env: str) -> None:
    if arguments := entry.get("env_kwargs", {}, dict[str, Any]):
        entry.put_for("env_kwargs", arguments)
    wrappers, frames = _listed_wrappers(entry), entry.get("frame_stack", 1, Count)
    spec = spec_of(env)
    is_game = spec is not None and is_pixel_game(spec, arguments)
    if spec and is_game and [name for name, _ in wrappers] in ([], [_ATARI_WRAPPER]):
        entry.put("env_config.stack_num", frames)
        _atari(entry, spec, wrappers[0][1] if wrappers else None)
        return
    ours = [{name: keywords} for name, keywords in wrappers if _is_wrapper(entry, name)]
    if frames > 1:
        stacking = {"stack_size": frames, "padding_type": "zero"}
        ours.append({"gymnasium.wrappers.FrameStackObservation": stacking})
    if ours:
        entry.put_for("env_wrapper", ours)


def _listed_wrappers(entry: Entry) -> list[tuple[str, dict[str, Any]]]:
    given, wrappers = entry.get("env_wrapper", []), []
    for wrapper in given if isinstance(given, list) else [given]:
        is_pair = isinstance(wrapper, dict) and len(wrapper) == 1
        name, keywords = next(iter(wrapper.items())) if is_pair else (wrapper, None)
        if not (isinstance(name, str) and isinstance(keywords, dict | None)):
            entry.refuse("env_wrapper", "each is module.Class, with any keywords indented under it")
            return []
        wrappers.append((name, keywords or {}))
    return wrappers


def _is_wrapper(entry: Entry, name: str) -> bool:
    """Only a wrapper's class is ever called, whatever the file names."""
    problem = "is not a subclass of gymnasium.Wrapper"
    if name == _ATARI_WRAPPER:
        problem = "is matched only as the one wrapper of an Atari id"
    else:
        with_code({"env_wrappers": [name]})  # It may be in the current directory.
        try:
            with setting_up(name):
                found = pkgutil.resolve_name(name)
            if isinstance(found, type) and issubclass(found, gymnasium.Wrapper):
                return True
        except ConfigError as error:
            problem = f"cannot be imported ({error.__cause__})"
    entry.refusals.append(f"env_wrapper: {name} {problem}.")
    return False


def _atari(entry: Entry, spec: EnvSpec, keywords: dict[str, Any] | None) -> None:
    if keywords is None:
        entry.notes.append("An Atari id gets the standard preprocessing without AtariWrapper too.")
        return
    own_skip = (spec.kwargs | entry.settings["env_config"]).get("frameskip", 4)
    skip = keywords.get("frame_skip", 4)
    for keyword, value in keywords.items():
        if keyword not in _ATARI_KEYWORDS:
            entry.refusals.append(f"env_wrapper: AtariWrapper takes no {keyword!r}.")
        for ours in _ATARI_KEYWORDS.get(keyword, ()):
            entry.put(f"env_config.{ours}", value)
    entry.put("env_config.frameskip", own_skip if skip == 1 and type(own_skip) is int else skip)
    if own_skip != 1 and (skip != 1 or type(own_skip) is not int):
        entry.notes.append(
            f"An action lasts {skip} frames. In Stable-Baselines3, {spec.id}'s own frameskip of "
            f"{own_skip} multiplies that."
        )
    if keywords.get("terminal_on_life_loss", True):
        entry.notes.append("Losing a life does not end an episode, as it does with AtariWrapper.")


def spaces_of(entry: Entry, env: str, flags: Mapping[str, Any]) -> tuple[Any, Any]:
    """The observation and action spaces; or Nones and a refusal, if the env cannot be made."""
    settings = overlay(entry.settings, flags)
    wrappers, imports = (settings.get(key) or [] for key in ("env_wrappers", "env_imports"))
    try:
        with setting_up(env):
            with_code({"env_imports": imports, "env_wrappers": wrappers})
            made = EnvMaker(env, settings.get("env_config"), wrappers, imports).make_one()
    except ConfigError as error:
        entry.refusals.append(str(error))
        return None, None
    prefix = "single_" if isinstance(made, gymnasium.vector.VectorEnv) else ""
    spaces = [getattr(made, f"{prefix}{kind}_space", None) for kind in ("observation", "action")]
    discard(made)
    return (spaces[0], spaces[1]) if isinstance(spaces[0], gymnasium.Space) else (None, None)


def has_images(space: Any) -> bool | None:
    return None if space is None else bool(ObservationCodec(space).images)


def translate_normalize(entry: Entry, images: bool | None) -> None:
    """`VecNormalize`."""
    if entry.get("normalize", None) is not None:
        entry.refuse("normalize", "it should be true, false or a dict of VecNormalize's arguments")
    if not any(name.startswith("normalize.") for name in entry.given):
        return
    entry.require("normalize.training", True, "the statistics are always learned")
    entry.require("normalize.epsilon", 1e-8, "it is always 1e-8")
    entry.require("normalize.clip_obs", 10, "normalized observations are clipped to ±10")
    entry.require("normalize.clip_reward", 10, "scaled rewards are clipped to ±10")
    entry.require("normalize.norm_obs_keys", None, "all parts but images are normalized")
    entry.prefer("normalize.gamma", entry.settings["gamma"], "rewards are scaled with gamma")
    if entry.get("normalize.norm_obs", True, bool):
        entry.put_for("norm_obs", "MeanStdFilter")
        entry.notes.append("Observation statistics change with the weights, not at every step.")
        if images:
            entry.refuse("normalize", "images are never normalized: --set normalize.norm_obs=false")
    if entry.get("normalize.norm_reward", True, bool):
        if "reward_scaling" in entry.known:
            entry.put_for("norm_reward", True)
        else:
            advice = "--set normalize.norm_reward=false"
            entry.refuse("normalize", f"this algorithm does not scale rewards: {advice}")
