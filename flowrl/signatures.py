"""The built-in algorithms. Editors and type checkers read `signatures.pyi` in this file's place,
which spells out each one's settings as keywords.
"""

from flowrl.training.registry import ALGORITHMS, algorithm_class


def __getattr__(name: str) -> type:
    if name not in (class_name for _, class_name in ALGORITHMS.values()):
        raise AttributeError(name)
    return algorithm_class(name)
