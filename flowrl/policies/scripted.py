"""Policies that follow a script."""

from collections.abc import Callable
from typing import Any

from torch import nn

from flowrl.acting.own_act import ScriptedBehavior
from flowrl.errors import ConfigError
from flowrl.policies.policy import Policy


class ScriptedPolicy(Policy):
    script: Callable[[Any], Any]

    def make_model(self) -> nn.Module:
        return nn.Module()

    def make_updates(self) -> dict[str, Any]:
        return {}

    def make_behavior(self) -> ScriptedBehavior:
        return ScriptedBehavior(self.spec, self.script)

    def act_function(self) -> Any:
        raise ConfigError("A scripted policy is a Python function, which cannot be exported.")


def scripted_policy(fn: Callable[[Any], Any]) -> type[Policy]:
    """A policy class that follows a function, and learns nothing.

    Args:
        fn: Gives an action for one observation, both in the env's own spaces.
    """
    if not callable(fn):
        raise ConfigError(f"scripted_policy takes a function of the observation, not {fn!r}.")
    members = {"script": staticmethod(fn), "__module__": "__main__"}  # It is pickled by value.
    return type(getattr(fn, "__name__", "ScriptedPolicy"), (ScriptedPolicy,), members)
