"""Plain data to JSON and arrays, and back.

What JSON holds exactly is written as it is. Anything else is an object with one key, a tag that
starts with `$`. Decoding builds only the types named here and in `STORABLE_CLASSES`.
"""

import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from flowrl.checkpoint.storable import STORABLE_CLASSES, InFlight
from flowrl.checkpoint.tensors import DTYPE_NAMES
from flowrl.errors import CheckpointError

_LARGEST_EXACT_INT = 2**53  # Other readers of JSON round whole numbers above this.
_COLLECTIONS: dict[type, str] = {tuple: "$tuple", set: "$set", frozenset: "$frozenset"}
_MAPPINGS: dict[type, str] = {
    dict: "$dict",
    defaultdict: "$dict",
    OrderedDict: "$ordered_dict",
    Counter: "$counter",
}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def encode(state: Any) -> tuple[Any, dict[str, np.ndarray]]:
    """`state` as a JSON value, and the arrays that it refers to by name, which are not copied."""
    encoder = _Encoder()
    return encoder.encode(state), encoder.arrays


def decode(encoded: Any, arrays: Mapping[str, np.ndarray], plain_only: bool = False) -> Any:
    """The state that `encode` was given. It takes over `arrays`.

    With `plain_only`, tensors and `@storable` objects come as None, as they may need torch.
    """
    return _Decoder(arrays, plain_only).decode(encoded)


def is_storable(value: Any) -> bool:
    try:
        encode(value)
    except CheckpointError:
        return False
    return True


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._path: list[Any] = []
        self._enclosing: set[int] = set()

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind is bool or kind is str:
            return value
        if kind is int:
            return value if abs(value) <= _LARGEST_EXACT_INT else {"$int": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"$float": repr(value)}
        if id(value) in self._enclosing:
            raise self._refusal("contains itself")
        self._enclosing.add(id(value))
        encoded = self._compound(value)
        self._enclosing.remove(id(value))
        return encoded

    def _compound(self, value: Any) -> Any:
        kind = type(value)
        if kind is list or kind is InFlight:
            return self._items(value)
        if kind in _COLLECTIONS:
            return {_COLLECTIONS[kind]: self._items(value)}
        if kind in _MAPPINGS:
            return self._mapping(value)
        if kind is deque:
            return {"$deque": [self._items(value), value.maxlen]}
        if kind is bytes:
            return {"$bytes": self._keep(np.frombuffer(value, np.uint8))}
        if kind is np.ndarray:
            return self._array(value)
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return {"$scalar": [self._dtype(value.dtype), value.tobytes().hex()]}
        if kind is np.random.Generator and type(value.bit_generator).__name__ in _BIT_GENERATORS:
            return {"$generator": self.encode(value.bit_generator.state)}
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return self._tensor(value)
        for tag, storable in STORABLE_CLASSES.items():
            if kind is storable:
                return {"$object": [tag, self.encode(value.to_state())]}
        raise self._refusal(f"is of type {kind.__qualname__}")

    def _at(self, key: Any, value: Any) -> Any:
        self._path.append(key)
        encoded = self.encode(value)
        self._path.pop()
        return encoded

    def _items(self, items: Iterable[Any]) -> list[Any]:
        return [self._at(index, item) for index, item in enumerate(items)]

    def _mapping(self, mapping: Mapping[Any, Any]) -> Any:
        tag = _MAPPINGS[type(mapping)]
        if tag == "$dict" and all(type(key) is str and key[:1] != "$" for key in mapping):
            return {key: self._at(key, value) for key, value in mapping.items()}
        return {tag: [[self._at(key, key), self._at(key, item)] for key, item in mapping.items()]}

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype in DTYPE_NAMES:
            return {"$array": self._keep(array)}
        if array.dtype == object:
            return {"$object_array": [self._items(array.flat), list(array.shape)]}
        if array.dtype.hasobject:
            raise self._refusal(f"is an array of {array.dtype}")
        raw = np.frombuffer(array.tobytes(), np.uint8)
        return {"$raw_array": [self._keep(raw), self._dtype(array.dtype), list(array.shape)]}

    def _tensor(self, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        if tensor.layout is not torch.strided or tensor.is_quantized:
            raise self._refusal("is a sparse or quantized tensor")
        tensor = tensor.detach().cpu().resolve_conj()
        if tensor.dtype is torch.bfloat16:  # Numpy has no such type.
            return {"$bfloat16_tensor": self._array(tensor.view(torch.int16).numpy())}
        return {"$tensor": self._array(tensor.numpy())}

    def _dtype(self, dtype: np.dtype[Any]) -> Any:
        return self.encode(dtype_to_descr(dtype))

    def _keep(self, array: np.ndarray) -> str:
        name = f"{len(self.arrays)}:{'/'.join(map(str, self._path[-3:]))}"
        self.arrays[name] = array
        return name

    def _refusal(self, fault: str) -> CheckpointError:
        path = "".join(f"[{key!r}]" for key in self._path)
        return CheckpointError(
            f"state{path} {fault}, so a checkpoint cannot hold it. Have state_dict() return only "
            "plain data: numbers, text, arrays, tensors, batches, and lists and dicts of them."
        )


class _Decoder:
    def __init__(self, arrays: Mapping[str, np.ndarray], plain_only: bool) -> None:
        self._builders: dict[str, Callable[[Any], Any]] = {
            **{tag: kind for kind, tag in (_COLLECTIONS | _MAPPINGS).items()},
            "$dict": dict,
            "$counter": lambda pairs: Counter(dict(pairs)),
            "$int": lambda digits: int(digits, 16),
            "$float": float,
            "$deque": lambda parts: deque(*parts),
            "$bytes": lambda name: arrays[name].tobytes(),
            "$array": arrays.__getitem__,
            "$raw_array": lambda parts: _from_bytes(arrays[parts[0]], *parts[1:]),
            "$object_array": lambda parts: np.fromiter(parts[0], object).reshape(parts[1]),
            "$scalar": lambda parts: _from_bytes(bytearray.fromhex(parts[1]), parts[0], ())[()],
            "$generator": _generator,
            "$tensor": _tensor,
            "$bfloat16_tensor": lambda array: _tensor(array).view(sys.modules["torch"].bfloat16),
            "$object": lambda parts: _storable(*parts),
        }
        for tag in ("$tensor", "$bfloat16_tensor", "$object") if plain_only else ():
            self._builders[tag] = lambda _: None

    def decode(self, encoded: Any) -> Any:
        if type(encoded) is list:
            return [self.decode(item) for item in encoded]
        if type(encoded) is not dict:
            return encoded
        if (tag := next(iter(encoded), "")).startswith("$"):
            return self._builders[tag](self.decode(encoded[tag]))
        return {key: self.decode(value) for key, value in encoded.items()}


def _from_bytes(raw: Any, descr: Any, shape: Any) -> np.ndarray:
    dtype = descr_to_dtype(descr)
    if dtype.hasobject:
        raise ValueError("bytes cannot be read as Python objects")
    return np.ndarray(shape, dtype, raw)


def _generator(state: dict[str, Any]) -> np.random.Generator:
    if (name := state["bit_generator"]) not in _BIT_GENERATORS:
        raise ValueError(f"{name!r} is not a bit generator")
    bit_generator = getattr(np.random, name)()
    bit_generator.state = state
    return np.random.Generator(bit_generator)


def _tensor(array: np.ndarray) -> Any:
    import torch

    return torch.from_numpy(array)


def _storable(tag: str, state: Any) -> Any:
    if tag not in STORABLE_CLASSES:
        raise CheckpointError(
            f"The checkpoint holds a {tag!r}, but no class is marked @storable({tag!r}). "
            "Import the module that defines it first."
        )
    return STORABLE_CLASSES[tag].from_state(state)
