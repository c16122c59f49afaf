"""Steps that draw from a global generator, as `torch.randn` does: finding and serving them.

A step whose code does not show that it draws is served once it is seen to, and is named in the
warning at a save. Its first four calls are watched, or all of them if it uses torch.
"""

import contextlib
import random
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from flowrl.checkpoint.inventory import names_in
from flowrl.flow.references import Reach
from flowrl.runtime.generators import GENERATOR_LOCK, seeded_generators, torch_generators

LIBRARIES = ("numpy", "random", "torch")

_TORCH_DRAWS = (
    *("rand", "normal", "uniform", "bernoulli", "multinomial", "poisson", "exponential_"),
    *("sample", "rsample", "dropout", "gumbel", "rrelu", "init", "reset_parameters", "nn"),
)
_RANDOM_LAYERS = ("Dropout", "RReLU", "Transformer", "MultiheadAttention", "Lazy", "DataLoader")
_OWN_GENERATORS = {"default_rng", "Generator", "RandomState", "SeedSequence"}


class GlobalStreams:
    """A plan's own states of the global generators, which it puts in place while a step runs.

    A plan with no seed draws from the generators as the user left them, until it is restored.
    """

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._states: dict[str, Any] = {}

    @property
    def is_seeded(self) -> bool:
        return self._seed is not None

    def reseed(self, seed: int) -> None:
        self._seed, self._states = seed, {}

    @contextlib.contextmanager
    def in_place(self, libraries: Iterable[str]) -> Iterator[None]:
        with GENERATOR_LOCK:
            own = self._own_states(libraries)
            theirs = global_states(own)
            _set_states(own)
            try:
                yield
            finally:
                self._states |= global_states(own)
                _set_states(theirs)

    def _own_states(self, libraries: Iterable[str]) -> dict[str, Any]:
        if self._seed is not None and (new := set(libraries) - self._states.keys()):
            with seeded_generators(self._seed):
                self._states |= global_states(new)
        return {name: self._states[name] for name in libraries if name in self._states}

    def state_dict(self, libraries: Iterable[str]) -> dict[str, Any]:
        with GENERATOR_LOCK:
            return global_states(libraries) | self._own_states(libraries)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._states |= state


def global_states(libraries: Iterable[str]) -> dict[str, Any]:
    states: dict[str, Any] = {}
    for name in libraries:
        if name == "numpy":
            states[name] = np.random.get_state(legacy=False)
        elif name == "random":
            states[name] = random.getstate()
        elif generators := torch_generators():
            states[name] = [generator.get_state().numpy() for generator in generators]
    return states


def _set_states(states: dict[str, Any]) -> None:
    for name, state in states.items():
        if name == "numpy":
            np.random.set_state(state)
        elif name == "random":
            random.setstate(state)
        else:
            for generator, own in zip(torch_generators(), state, strict=False):
                generator.set_state(sys.modules["torch"].from_numpy(own))


def positions(libraries: Iterable[str]) -> dict[str, Any]:
    """For each generator, a value that changes with every draw."""
    with GENERATOR_LOCK:  # A thread that has borrowed one puts it back first.
        states = global_states(libraries)
    if "numpy" in states:
        inner = states["numpy"]["state"]
        states["numpy"] = [np.asarray(part).tolist() for part in inner.values()]
    if "torch" in states:
        states["torch"] = [state.tobytes() for state in states["torch"]]
    return states


def libraries_named(reach: Reach) -> tuple[set[str], bool]:
    """Whose generators a callable's code seems to draw from, and whether it uses torch at all."""
    names, values = reach.names(), list(reach.values.values())
    functions = [code for code in reach.code if isinstance(code, FunctionType)]
    modules = {value.__name__ for value in reach.of_type(ModuleType)}
    modules.update(*(names_in(function.__code__, "IMPORT_NAME") for function in functions))
    methods = [value for value in values if isinstance(value, MethodType | BuiltinMethodType)]
    drawn_from = [method.__self__ for method in methods]
    of_torch = [value for value in values if _home(value).partition(".")[0] == "torch"]
    uses_torch = bool(of_torch) or any(name.partition(".")[0] == "torch" for name in modules)

    found = set()
    if "random" in modules or any(one is random.random.__self__ for one in drawn_from):  # type: ignore[attr-defined]
        found.add("random")
    through_numpy = "numpy.random" in modules or ("numpy" in modules and "random" in names)
    legacy = through_numpy and names & (set(np.random.__all__) - _OWN_GENERATORS)
    if legacy or "rvs" in names or any(one is np.random.mtrand._rand for one in drawn_from):
        found.add("numpy")
    layers = (type(value).__name__.startswith(_RANDOM_LAYERS) for value in of_torch)
    if uses_torch and (any(name.startswith(_TORCH_DRAWS) for name in names) or any(layers)):
        found.add("torch")
    return found, uses_torch


def _home(value: Any) -> str:
    """The module of a function or a class, or else of an object's class."""
    is_code = isinstance(value, FunctionType | BuiltinMethodType | type)
    return (value if is_code else type(value)).__module__ or ""
