"""Looking through an env's wrappers."""

import sys
from typing import Any

from gymnasium.vector import SyncVectorEnv


def layers_of(env: Any) -> list[Any]:
    """`env` and all that it wraps, outermost first."""
    attributes = getattr(env, "__dict__", {})
    inner = attributes.get("env", attributes.get("aec_env"))
    return [env, *layers_of(inner)] if hasattr(inner, "step") else [env]


def all_layers_of(env: Any) -> list[Any]:
    """`layers_of(env)`, followed by those of each member if it is a `SyncVectorEnv`."""
    layers = layers_of(env)
    members = layers[-1].envs if isinstance(layers[-1], SyncVectorEnv) else ()
    return layers + [layer for member in members for layer in layers_of(member)]


def signature_of(env: Any) -> list[str]:
    """What tells envs apart that were given as code: their class, name and Gymnasium arguments."""
    core = all_layers_of(env)[-1]
    spec = getattr(core, "spec", None)
    keywords = sorted(getattr(spec, "kwargs", {}).items())
    return [
        type(core).__name__,
        str(getattr(spec, "id", None) or (getattr(core, "metadata", None) or {}).get("name")),
        *(f"{key}={value}" for key, value in keywords if isinstance(value, int | float | str)),
    ]


def inherits(env: Any, class_name: str) -> bool:
    """`isinstance`, for a class from a package that may not be installed."""
    return any(cls.__name__ == class_name for cls in type(env).__mro__)


def is_envpool(layer: Any) -> bool:
    return inherits(layer, "EnvPoolMixin")


def is_tensor_env(layer: Any) -> bool:
    module = sys.modules.get("flowrl.envs.tensor.env")  # It imports torch, which workers avoid.
    return module is not None and isinstance(layer, module.TensorEnv)
