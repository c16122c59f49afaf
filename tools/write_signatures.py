"""Write flowrl/signatures.pyi from the definitions of the settings.

Run `python tools/write_signatures.py` after changing one. A test fails until then.
"""

import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from flowrl.descriptions import Setting, alternatives, is_section, settings_of
from flowrl.training.registry import ALGORITHMS, algorithm_class

STUB = Path(__file__).parents[1] / "flowrl" / "signatures.pyi"
HEAD = '''\
"""The algorithms with their settings as keywords. tools/write_signatures.py writes this file."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, overload

import torch
from gymnasium import Space

{imports}
from flowrl.settings import Settings

_Section: TypeAlias = Mapping[str, Any] | Settings | None
_Schedule: TypeAlias = float | Sequence[Sequence[float]]
'''
CLASS = '''
class {name}({module}.{name}):
    """{summary}"""

    config: {module}.{name}.Config
    @overload
    def __init__(
        self,
        env: Any = None,
        config: _Section = None,
        *,
        execution_plan: Callable[..., Any] | None = None,
        policy_config: _Section = None,
{keywords}
    ) -> None:
        """Args:
{descriptions}
        """
    @overload
    def __init__(self, env: Any = None, config: _Section = None, *, policy: Any, **settings: Any) -> None:
        """With a policy of your own, which may bring further settings."""
'''  # noqa: E501
# These have validators that take more than their annotations say.
WIDER = {
    "lr": "_Schedule",
    "lr_schedule": "Sequence[Sequence[float]] | None",
    "device": "str | torch.device",
    "input": "str | PathLike[str] | None",
}


def spelled(annotation: Any) -> str:
    if annotation == float | list[list[float]]:
        return "_Schedule"
    if len(members := alternatives(annotation)) > 1:
        return " | ".join(map(spelled, members))
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return spelled(arguments[0])
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is list:
        return f"Sequence[{spelled(arguments[0])}]"
    if origin is dict or is_section(annotation):
        return "_Section"
    if origin is Callable:
        return "Callable[..., Any]"
    return "None" if annotation is NoneType else annotation.__name__


def keyword(setting: Setting) -> str:
    kind = WIDER.get(setting.path) or spelled(setting.field.annotation)
    is_simple = isinstance(setting.default, int | float | str | None)
    return f"{setting.path}: {kind} = {repr(setting.default) if is_simple else '...'},"


def parts() -> Iterator[str]:
    modules = sorted({module for module, _ in ALGORITHMS.values()})
    yield HEAD.format(imports="\n".join(f"from flowrl.algorithms import {m}" for m in modules))
    for key, (module, name) in ALGORITHMS.items():
        algorithm = algorithm_class(key)
        settings = [found for found in settings_of(algorithm.Config) if "." not in found.path]
        descriptions = (f"{setting.path}: {setting.description}" for setting in settings)
        yield CLASS.format(
            name=name,
            module=module,
            summary=algorithm.__doc__.partition("\n")[0],
            keywords=textwrap.indent("\n".join(map(keyword, settings)), " " * 8),
            descriptions=textwrap.indent("\n".join(descriptions), " " * 12),
        )


if __name__ == "__main__":
    STUB.write_text("".join(parts()), encoding="utf-8")
