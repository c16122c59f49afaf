"""RLlib's settings whose meaning depends on other settings, or on the env.

- `horizon`, for a Gymnasium id, is `env_config.max_episode_steps`, unless the env's own limit is
  shorter.
- On Atari, `clip_rewards: true` or `false` is `reward_clipping` in `env_config`, and `model.dim` is
  `img_height` and `img_width`. Elsewhere, a number is Gymnasium's `ClipReward` in `env_wrappers`.
- `opt_type: rmsprop`, with `decay`, `momentum` and `epsilon`, is `optimizer` and
  `optimizer_config`.
- DQN's `hiddens` are further layers at the end of `model.fcnet_hiddens`.
- An entropy learning rate of 0 under SAC's `optimization` is `fixed_alpha`.
- TD3's Gaussian `exploration_config` is `exploration_noise` and `random_timesteps`.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium.envs.registration import EnvSpec

from flowrl.envs.atari import is_pixel_game
from flowrl.envs.registry import find_env
from flowrl.errors import ConfigError

# RLlib's name, and torch's with RLlib's default.
_RMSPROP = {"decay": ("alpha", 0.99), "momentum": ("momentum", 0.0), "epsilon": ("eps", 0.1)}


@dataclass
class Translation:
    """Settings on their way from RLlib's names to the paths in `known`."""

    values: dict[str, Any]
    known: set[str]
    env: Any
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def foreign(self, name: str) -> Any:
        """The value of `name`, unless the algorithm has a setting of its own by that name."""
        return None if name in self.known else self.values.get(name)

    def section(self, name: str) -> dict[str, Any]:
        return dict(value) if isinstance(value := self.values.get(name), Mapping) else {}

    def spec(self) -> EnvSpec | None:
        with contextlib.suppress(ConfigError):  # Whoever makes the env reports it.
            if isinstance(self.env, str) and isinstance(spec := find_env(self.env), EnvSpec):
                return spec
        return None

    def is_atari(self) -> bool:
        """Whether the env gets Atari's preprocessing."""
        spec = None if self.values.get("env_wrappers") else self.spec()
        return spec is not None and is_pixel_game(spec, self.section("env_config"))

    def set_env_config(self, **entries: Any) -> None:
        self.values["env_config"] = self.section("env_config") | entries


def convert(found: Translation) -> None:
    """Rewrite those that have an equivalent. The rest stay, to be refused."""
    for step in (_horizon, _rewards, _frames, _hiddens, _rmsprop, _kl, _noise, _temperature):
        step(found)
    if found.foreign("_fake_gpus"):
        found.values.pop("num_gpus", None)


def _horizon(found: Translation) -> None:
    horizon = found.foreign("horizon")
    if type(horizon) is int and (spec := found.spec()):
        own = found.section("env_config").get("max_episode_steps", spec.max_episode_steps)
        if not (isinstance(own, int) and 0 < own <= horizon):
            found.set_env_config(max_episode_steps=horizon)
        del found.values["horizon"]


def _rewards(found: Translation) -> None:
    clip = found.foreign("clip_rewards")
    if isinstance(clip, bool) and found.is_atari():
        found.set_env_config(reward_clipping=found.values.pop("clip_rewards"))
    elif type(clip) in (int, float) and clip > 0 and found.env and not found.is_atari():
        bounds = {"min_reward": -found.values.pop("clip_rewards"), "max_reward": clip}
        wrappers = found.values.get("env_wrappers") or []
        found.values["env_wrappers"] = [*wrappers, {"gymnasium.wrappers.ClipReward": bounds}]
        found.notes.append(f"With clip_rewards={clip}, results report the clipped returns.")


def _frames(found: Translation) -> None:
    if found.foreign("model.dim") and found.is_atari():
        size = found.values.pop("model.dim")
        found.set_env_config(img_height=size, img_width=size)
    if found.section("env_config").get("frameskip") == 1 and found.is_atari():
        found.notes.append(
            "With env_config's frameskip=1, an action lasts one frame. In RLlib it lasts four, as "
            "RLlib then skips frames itself: for that, leave frameskip out."
        )


def _hiddens(found: Translation) -> None:
    """RLlib's DQN puts these layers after the model's."""
    extra, layers = found.foreign("hiddens"), found.values.get("model.fcnet_hiddens", [256, 256])
    if extra and "dueling" in found.known and isinstance(extra, list) and isinstance(layers, list):
        is_convolutional = "model.fcnet_hiddens" not in found.values and found.is_atari()
        found.values["model.fcnet_hiddens"] = ([256] if is_convolutional else layers) + extra
        del found.values["hiddens"]
        found.notes.append(
            f"RLlib's hiddens={extra} end model.fcnet_hiddens, so they have its activation, and "
            "dueling heads share them."
        )


def _rmsprop(found: Translation) -> None:
    if "vtrace_clip_rho_threshold" not in found.known:
        return
    given = {name: found.values.pop(name) for name in _RMSPROP if found.foreign(name) is not None}
    if found.foreign("opt_type") == "rmsprop":
        options = {ours: given.get(name, default) for name, (ours, default) in _RMSPROP.items()}
        found.values["optimizer_config"] = options | found.section("optimizer_config")
    elif given:
        found.notes.append(f"RLlib's {', '.join(given)}: no effect without opt_type='rmsprop'.")


def _kl(found: Translation) -> None:
    is_given = found.foreign("use_kl_loss") is not None and "kl_coeff" in found.known
    if is_given and found.values.pop("use_kl_loss"):
        found.values.setdefault("kl_coeff", 0.2)
    elif is_given:
        found.values["kl_coeff"] = 0.0
        found.values.pop("kl_target", None)


def _noise(found: Translation) -> None:
    """The `exploration_config` of SAC and TD3."""
    if "random_timesteps" not in found.known or not found.foreign("exploration_config"):
        return
    if not (rest := found.section("exploration_config")):
        return
    if "random_timesteps" in rest:
        found.values["random_timesteps"] = rest.pop("random_timesteps")
    if "exploration_noise" in found.known and rest.get("type", "GaussianNoise") == "GaussianNoise":
        if rest.get("initial_scale", 1) == rest.get("final_scale", 1) == 1:
            for name in ("type", "initial_scale", "final_scale", "scale_timesteps"):
                rest.pop(name, None)
        if "stddev" in rest:
            found.values["exploration_noise"] = rest.pop("stddev")
    found.values["exploration_config"] = rest


def _temperature(found: Translation) -> None:
    """SAC's temperature learns at the actor's rate, or not at all."""
    values = found.values
    for name in ("optimization.entropy_learning_rate", "alpha_lr"):
        if "fixed_alpha" not in found.known or found.foreign(name) is None:
            continue
        rate = values.pop(name)
        actors = values.get("optimization.actor_learning_rate", values.get("actor_lr", 3e-4))
        if rate == 0:
            values["fixed_alpha"] = values.pop("initial_alpha", 1.0)
            values.pop("target_entropy", None)
        elif rate != actors:
            found.notes.append(f"RLlib's {name}={rate} has no effect: the temperature takes lr.")
