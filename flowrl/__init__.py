"""flowrl: reinforcement learning as lazy iterator plans.

The public names are listed in `__init__.pyi`, where editors and type checkers find them too. Each
is imported when it is first used, so a program that needs no torch never loads it.
"""

import gc as _gc
import importlib as _importlib
import os as _os
import re as _re
import sys as _sys

__version__ = "0.1.0"

with open(_os.path.join(_os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as _stub:
    _HOMES = {
        name: home for home, name in _re.findall(r"from (\S+) import \W*(\w+) as", _stub.read())
    }
__all__ = sorted(_HOMES)

_importlib.import_module("flowrl.envs.games")  # For their ids. It imports nothing else.


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        from flowrl.errors import did_you_mean
        from flowrl.foreign_names import helper_hint

        hint = helper_hint(name) or did_you_mean(name, _HOMES)
        raise AttributeError(f"flowrl has no {name!r}.{hint}")
    if _HOMES[name] == __name__:
        return _importlib.import_module(f"{__name__}.{name}")
    value = globals()[name] = _import_quickly(_HOMES[name], name)
    return value


def _import_quickly(module: str, name: str) -> object:
    """20% of torch's import goes on looking for garbage among objects that will stay."""
    if "torch" in _sys.modules or not _gc.isenabled():
        return getattr(_importlib.import_module(module), name)
    _gc.disable()
    try:
        return getattr(_importlib.import_module(module), name)
    finally:
        if "torch" in _sys.modules and not _gc.get_freeze_count():
            _gc.freeze()
            _gc.unfreeze()  # Which puts them among the oldest, unexamined.
        _gc.enable()


def __dir__() -> list[str]:
    return __all__
