"""The errors that flowrl raises, and helpers for wording them."""

import contextlib
import difflib
import importlib
import math
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from types import ModuleType


class FlowError(Exception):
    """The base of every error that flowrl raises."""


class ConfigError(FlowError, ValueError):
    """An error for a setting, an env id or a space that cannot be used."""


class PlanError(FlowError):
    """An error for a plan that is wired wrongly, or can never move again."""


class WorkerError(FlowError):
    """An error for a worker that raised, died or hung."""


class DataError(FlowError, ValueError):
    """An error for something in an env's step, a batch or a dataset that cannot be trained on."""


class CheckpointError(FlowError):
    """An error for a checkpoint that cannot be written or read."""


class PlanArgumentError(ConfigError, PlanError):
    """A bad argument to a stream or an operator: a wrong setting and a wrong plan at once."""


class FlowWarning(UserWarning):
    """The category of every warning that flowrl gives."""


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """` Did you mean 'x'?` for the known name nearest to `name`, or nothing."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


@contextlib.contextmanager
def collecting_refusals(refusals: list[str]) -> Iterator[None]:
    """Note a `ConfigError` and go on, so that all of a file's problems can be named at once."""
    try:
        yield
    except ConfigError as error:
        refusals.append(str(error))


def require_count(name: str, value: object, minimum: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `minimum`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise PlanArgumentError(
            f"{name} must be a whole number of at least {minimum}, not {value!r}."
        )
    return int(value)


def require_amount(argument: str, value: object) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise PlanArgumentError(f"{argument} must be a number of at least 0, not {value!r}.")
    return float(value)


def import_extra(module: str, *, package: str, needed_for: str) -> ModuleType:
    """Import an optional dependency, or say which package provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{needed_for} needs the {package} package: pip install {package} ({error})."
        ) from error
