"""What each setting is, read from the docstring under its definition.

`help()`, `flowrl settings`, the signatures that editors see and the reference all come from here.
The source is read only when one of them asks, so importing costs nothing.
"""

import ast
import functools
import inspect
import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Self, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

_BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


class Setting(NamedTuple):
    path: str  # Such as `model.use_lstm`.
    field: FieldInfo
    default: Any
    description: str

    @property
    def is_section(self) -> bool:
        return _section_of(self.field) is not None

    @property
    def kind(self) -> str:
        """Its type and range, for people."""
        return _kind(self.field.annotation, self.field.metadata)

    @property
    def shown_default(self) -> str:
        if self.field.is_required():
            return "(required)"
        return "{...}" if isinstance(self.default, BaseModel) else repr(self.default)


def settings_of(config: type[BaseModel], prefix: str = "", base: Any = None) -> Iterator[Setting]:
    """Each setting that `config` takes, the most particular first, and a section's after it.

    A class names in `_refused` those that it inherits but has no use for.
    """
    owners = [owner for owner in config.__mro__ if issubclass(owner, BaseModel)]
    declared = (name for owner in owners for name in inspect.get_annotations(owner))
    for name in dict.fromkeys([*declared, *config.model_fields]):
        field = config.model_fields.get(name)
        if field is None or any(name in vars(owner).get("_refused", ()) for owner in owners):
            continue
        default = getattr(base, name) if base else field.get_default(call_default_factory=True)
        texts = (_own_description(owner, name) for owner in owners)
        yield Setting(prefix + name, field, default, next(filter(None, texts), ""))
        if section := _section_of(field):
            inner = default if isinstance(default, BaseModel) else None
            yield from settings_of(section, f"{prefix}{name}.", inner)


def as_text(settings: Iterable[Setting], width: int = 96) -> str:
    lines = []
    for setting in settings:
        lines.append(f"{setting.path} = {setting.shown_default}  ({setting.kind})")
        lines += textwrap.wrap(
            setting.description, width, initial_indent="    ", subsequent_indent="    "
        )
    return "\n".join(lines)


class WithSettings(str):
    """A class's own docstring. Read as `__doc__`, it is followed by the class's settings."""

    config: type[BaseModel] | None  # None is the class's `Config`.

    @classmethod
    def of(cls, docstring: str | None, config: type[BaseModel] | None) -> Self:
        own = cls(inspect.cleandoc(docstring or ""))
        own.config = config
        return own

    def __get__(self, instance: Any, owner: Any) -> str:
        listing = textwrap.indent(as_text(settings_of(self.config or owner.Config), 88), "    ")
        return f"{self}\n\nSettings:\n{listing}".lstrip()


def _own_description(owner: type[BaseModel], name: str) -> str | None:
    if name not in inspect.get_annotations(owner) or name not in owner.model_fields:
        return None
    return owner.model_fields[name].description or _attribute_docstrings(owner).get(name)


@functools.lru_cache(maxsize=256)
def _attribute_docstrings(owner: type) -> dict[str, str]:
    try:
        source = inspect.getsource(owner)
    except (OSError, TypeError):  # It was made in a notebook, or by `type()`.
        return {}
    tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    definition = next(node for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    found = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _section_of(field: FieldInfo) -> type[BaseModel] | None:
    return next(filter(is_section, alternatives(field.annotation)), None)


def is_section(annotation: Any) -> bool:
    is_class = isinstance(annotation, type) and not get_origin(annotation)
    return is_class and issubclass(annotation, BaseModel)


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the type itself."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _kind(annotation: Any, checks: Iterable[Any] = ()) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kind(arguments[0], [*checks, *arguments[1:]])
    if annotation == float | list[list[float]]:
        return "float or schedule"
    if origin in (Union, UnionType):
        return " or ".join(map(_kind, arguments))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is Callable:
        return "callable"
    if is_section(annotation):
        return "dict"
    if annotation in (Any, NoneType):
        return "any" if annotation is Any else "None"
    checks = [found for check in checks for found in getattr(check, "metadata", [check])]
    bounds = [
        f"{sign} {getattr(check, name)}"
        for name, sign in _BOUNDS.items()
        for check in checks
        if hasattr(check, name)
    ]
    name = getattr(origin or annotation, "__name__", str(annotation))
    return f"{name} {' and '.join(bounds)}".strip()
