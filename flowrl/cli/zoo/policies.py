"""An entry's `policy` and `policy_kwargs`: the networks, their noise and their optimizer."""

import math
import re
from typing import Any

from gymnasium.spaces import Box

from flowrl.cli.zoo.entry import Entry
from flowrl.data.actions import ActionCodec
from flowrl.models.activations import checked_activation
from flowrl.policies.config import OPTIMIZERS
from flowrl.settings import Count, Positive, Real

ON_POLICY = ("ppo", "a2c")
_LAYERS = {"ppo": [64, 64], "a2c": [64, 64], "dqn": [64, 64], "td3": [400, 300]}
_NATURE_FILTERS = [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
_NATURE_FEATURES = 512


def translate_networks(entry: Entry, name: str, images: bool | None) -> None:
    is_cnn = _is_cnn(entry, name, images)
    actor, critic = _layers(entry, name, [] if is_cnn else _LAYERS.get(name, [256, 256]))
    activation = _activation(entry, "tanh" if name in ON_POLICY else "relu")
    extractor = "NatureCNN" if is_cnn else "FlattenExtractor"
    entry.require("policy_kwargs.features_extractor_class", extractor, "use model.custom_model")
    entry.require("policy_kwargs.normalize_images", True, "images are always scaled to [0, 1]")
    sharing = "policy_kwargs.share_features_extractor"
    if is_cnn:
        entry.put("model.conv_filters", [list(layer) for layer in _NATURE_FILTERS])
        if not (actor or critic):
            activation = "relu"  # NatureCNN's own, and there is no other layer.
        elif activation != "relu":
            entry.notes.append(f"The layer after the convolutions has {activation}, not ReLU.")
        if name in ON_POLICY and entry.get(sharing, True, bool):
            if actor or critic or entry.get("use_sde", False, bool):
                entry.notes.append("The actor and the critic do not share their convolutions.")
            else:
                entry.put("model.vf_share_layers", True)
        actor, critic = [_NATURE_FEATURES, *actor], [_NATURE_FEATURES, *critic]
    elif name != "dqn":
        entry.unused("without convolutions", sharing)
    entry.put_for("net_arch", actor)
    if critic != actor:
        entry.put("model.critic_hiddens", critic)
    entry.put_for("activation_fn", activation)
    if name in ON_POLICY:
        entry.prefer("policy_kwargs.ortho_init", True, "the weights start orthogonal all the same")


def _is_cnn(entry: Entry, name: str, images: bool | None) -> bool:
    policy = entry.get("policy", None, str)
    if policy not in (None, "MlpPolicy", "CnnPolicy", "MultiInputPolicy"):
        advice = "; model.use_lstm puts an LSTM after the hidden layers" * ("Lstm" in policy)
        entry.refuse("policy", f"it must be MlpPolicy, CnnPolicy or MultiInputPolicy{advice}")
    elif policy == "CnnPolicy" and images is False:
        entry.refuse("policy", "the env's observations hold no image")
    elif policy == "CnnPolicy" and name not in (*ON_POLICY, "dqn"):
        entry.refuse("policy", "a critic here takes the action straight after its convolutions")
    elif policy == "CnnPolicy":
        return True
    elif images and policy == "MlpPolicy":
        entry.refuse("policy", "the env's observations hold an image, which gets convolutions here")
    elif images:
        entry.notes.append("Images get flowrl's convolutions, with no dense layer of their own.")
    return False


def _layers(entry: Entry, name: str, default: list[int]) -> tuple[list[int], list[int]]:
    """The hidden layers of the actor and of the critic."""
    key, critic = "policy_kwargs.net_arch", "vf" if name in ON_POLICY else "qf"
    match entry.given.get(key):
        case [dict() as parts] if name in ON_POLICY:  # As it was written before version 1.8.
            entry.given[key] = parts
    if name == "dqn" or not isinstance(entry.given.get(key), dict):
        layers = entry.get(key, default, list[Count])
        return list(layers), list(layers)
    parts = entry.get(key, {"pi": default, critic: default}, dict[str, list[Count]])
    if parts.keys() - {"pi", critic} or (name not in ON_POLICY and len(parts) < 2):
        entry.refuse(key, f"its keys should be pi and {critic}")
    return parts.get("pi", []), parts.get(critic, [])


def _activation(entry: Entry, default: str) -> str:
    key = "policy_kwargs.activation_fn"
    try:
        return str(checked_activation(_torch_name(entry.get(key, default, str), "nn")))
    except ValueError:
        entry.refuse(key, "it should be one of torch's activations, such as nn.ReLU")
        return default


def _torch_name(name: str, module: str) -> str:
    return re.sub(rf"^((th|torch)\.)?{module}\.", "", name).lower()


def translate_optimizer(entry: Entry, name: str) -> None:
    class_key, options_key = "policy_kwargs.optimizer_class", "policy_kwargs.optimizer_kwargs"
    kind = _torch_name(entry.get(class_key, "adam", str), "optim")
    options = entry.get(options_key, None, dict[str, Any])
    if kind not in OPTIMIZERS:
        entry.refuse(class_key, "only the optimizers of torch.optim are here")
        kind = "adam"
    if name == "a2c" and class_key in entry.given:
        entry.unused("beside optimizer_class", "use_rms_prop", "rms_prop_eps")
    elif name == "a2c" and entry.get("use_rms_prop", True, bool):
        entry.unused("with use_rms_prop", options_key)
        kind, options = "rmsprop", {"alpha": 0.99, "eps": entry.get("rms_prop_eps", 1e-5, Positive)}
    elif name == "a2c":
        entry.unused("without use_rms_prop", "rms_prop_eps")
    entry.put_for(class_key, kind)
    if options:
        entry.put_for(options_key, options)
    if kind in ("adam", "adamw") and "eps" not in (options or {}):
        is_raised = name in ON_POLICY and kind == "adam" and options is None
        entry.put("adam_epsilon", 1e-5 if is_raised else 1e-8)


def translate_gaussian(entry: Entry, name: str, actions: Any, rollout_length: int) -> None:
    """The noise of PPO, A2C, SAC and TQC. gSDE's is drawn anew for each rollout, at the least."""
    is_on_policy, start_key = name in ON_POLICY, "policy_kwargs.log_std_init"
    if uses_sde := entry.get("use_sde", False, bool):
        entry.put_for("use_sde", True)
        steps = entry.get("sde_sample_freq", -1, int)
        entry.put_for("sde_sample_freq", steps if 0 < steps < rollout_length else rollout_length)
        entry.notes.append("gSDE also draws new noise when an episode ends.")
        entry.prefer("policy_kwargs.use_expln", False, "gSDE's standard deviation is a plain exp")
        if is_on_policy:
            entry.require("policy_kwargs.full_std", True, "gSDE has a std for each weight")
        elif entry.get("policy_kwargs.clip_mean", 2.0, Real) > 0:
            entry.notes.append("gSDE's mean is not clipped to policy_kwargs.clip_mean.")
        if actions is not None and not isinstance(actions, Box):
            entry.refuse("use_sde", f"it needs continuous actions, not {actions}")
    else:
        others = ["full_std"] if is_on_policy else ["clip_mean", "log_std_init"]
        keys = [f"policy_kwargs.{key}" for key in ("use_expln", *others)]
        entry.unused("without use_sde", "sde_sample_freq", *keys)
    if not is_on_policy:
        if uses_sde:
            entry.copy(start_key, -3.0, Real)
        return
    entry.require("policy_kwargs.squash_output", False, "actions are clipped, not squashed")
    if actions is None or isinstance(actions, Box):
        entry.put_for(start_key, entry.get(start_key, 0.0, Real) - _log_half_width(entry, actions))
    else:
        entry.unused("on discrete actions", start_key)


def _log_half_width(entry: Entry, actions: Box | None) -> float:
    """A Gaussian is in half-widths of the action space here, and in the env's units there."""
    if actions is None or (scale := ActionCodec(actions).scale()) is None:
        return 0.0
    is_even = len(set(scale[1])) == 1
    entry.notes.append(
        "The actor's outputs are in half-widths from the middle of the action space"
        + (", and log_std_init is converted." if is_even else ", and so is log_std_init.")
    )
    return math.log(scale[1][0]) if is_even else 0.0
