"""Deciding how an env's class or function is to be given `env_config`."""

import inspect
import re
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import Any

from flowrl.errors import ConfigError, did_you_mean

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_CONFIG_NAME = re.compile(r"(env_)?(config|conf|cfg|context|ctx)")


def takes_context(factory: Callable[..., Any], env_config: dict[str, Any], name: str) -> bool:
    """True if `factory` wants the config as one argument, and False if as keywords."""
    parameters = _parameters(factory)
    positional = [p.name for p in parameters if p.kind in _POSITIONAL]
    required = [
        p.name for p in parameters if p.default is p.empty and p.kind in (*_POSITIONAL, *_NAMED)
    ]
    is_class = inspect.isclass(factory)
    if required and required == positional[:1]:
        return not (is_class and required[0] in env_config)
    if missing := [parameter for parameter in required if parameter not in env_config]:
        raise ConfigError(
            f"The env {name} requires the arguments {missing}. Give them in env_config, or pass a "
            "function that takes no argument, or one: the env_config dict."
        )
    if required or not positional or not _CONFIG_NAME.fullmatch(positional[0]):
        return False
    return not is_class or bool(unknown_keywords(factory, env_config))


def unknown_keywords(factory: Callable[..., Any], keywords: Iterable[str]) -> list[str]:
    """Those of `keywords` that `factory` is sure to refuse."""
    if any(p.kind is Parameter.VAR_KEYWORD for p in _parameters(factory)):
        return []
    known = keyword_names(factory)
    return [keyword for keyword in keywords if keyword not in known]


def keyword_names(factory: Callable[..., Any]) -> list[str]:
    return [p.name for p in _parameters(factory) if p.kind in _NAMED]


def require_keywords(factory: Callable[..., Any], keywords: Iterable[str], name: str) -> None:
    if unknown := unknown_keywords(factory, keywords):
        raise unknown_key_error(factory, unknown[0], name)


def unknown_key_error(factory: Callable[..., Any], key: str, name: str) -> ConfigError:
    known = keyword_names(factory)
    return ConfigError(
        f"The env {name} does not take the env_config key {key!r}.{did_you_mean(key, known)} "
        f"It takes {', '.join(known) or 'no arguments'}."
    )


def _parameters(factory: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(factory).parameters.values())
    except (TypeError, ValueError):  # Compiled code may have no signature: let the call decide.
        return [Parameter("keywords", Parameter.VAR_KEYWORD)]
