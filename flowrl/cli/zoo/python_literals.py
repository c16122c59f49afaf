"""Python expressions in a file, such as `dict(net_arch=[64])`, read as data and never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# The only names that may appear. Each stays text.
_NAMES = re.compile(
    r"((th|torch)\.)?(nn|optim)\.[A-Z]\w*|RMSpropTFLike|HerReplayBuffer|NatureCNN|FlattenExtractor"
)


@dataclass(frozen=True)
class Code:
    """In place of a part that is not data."""

    text: str


def read_literal(text: str) -> Any:
    """Numbers, text, lists, tuples (as lists), dicts and `dict(...)`. All else becomes `Code`."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # As in text copied from a web page.
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's, about the text's style.
            return _data(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Code(text)


def code_in(value: Any) -> Iterator[Code]:
    if isinstance(value, Code):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from code_in(part)


def _data(node: ast.expr) -> Any:
    match node:
        case ast.Constant(None | int() | float() | str() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_data(item) for item in items]
        case ast.Name() | ast.Attribute() if _NAMES.fullmatch(ast.unparse(node)):
            return ast.unparse(node)
        case ast.Dict(keys, values):
            return _mapping(node, [key and _data(key) for key in keys], values)
        case ast.Call(ast.Name("dict"), [], keywords):
            return _mapping(node, [k.arg for k in keywords], [k.value for k in keywords])
    return Code(ast.unparse(node))


def _mapping(node: ast.expr, keys: list[Any], values: list[ast.expr]) -> Any:
    if not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        return Code(ast.unparse(node))
    return dict(zip(keys, map(_data, values), strict=True))
