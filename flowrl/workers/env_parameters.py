"""Changing an env while it trains."""

from typing import Any

from flowrl.errors import ConfigError


def set_env_parameter(env: Any, name: str, value: Any) -> None:
    """Call `set_<name>(value)`, or else set the attribute, on the innermost layer that has it."""
    layers = [env]
    while (inner := vars(layers[-1]).get("env", vars(layers[-1]).get("aec_env"))) is not None:
        layers.append(inner)
    for layer in reversed(layers):
        if callable(setter := getattr(layer, f"set_{name}", None)):
            setter(value)
            return
    if hasattr(layers[-1], "envs"):  # A vector of plain envs in this process.
        for member in layers[-1].envs:
            set_env_parameter(member, name, value)
        return
    for layer in reversed(layers):
        if hasattr(layer, name):
            setattr(layer, name, value)
            return
    if not hasattr(layers[-1], "set_attr"):
        raise ConfigError(f"The env {env} has neither an attribute {name!r} nor a set_{name}().")
    layers[-1].set_attr(name, [value] * layers[-1].num_envs)
