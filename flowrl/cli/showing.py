"""`flowrl plot`, `flowrl plan` and `flowrl list`. Only `plan` needs torch."""

import ast
import importlib.util
import textwrap
from argparse import Namespace
from pathlib import Path

from flowrl.algorithms.presets import PRESETS
from flowrl.algorithms.registry import ALGORITHMS, algorithm_class
from flowrl.cli import choices
from flowrl.cli.failures import writing
from flowrl.reporting import plots

_WIDTH = 100


def plot(arguments: Namespace) -> None:
    with writing(arguments.out):
        plots.plot(arguments.runs, arguments.out, x=arguments.x, y=arguments.y)


def plan(arguments: Namespace) -> None:
    experiment = choices.experiment_of(arguments)
    name = str(experiment.algorithm)
    env = experiment.env or _envs_with_presets(name)[0]
    settings = choices.settings_of(arguments, experiment)
    with algorithm_class(name).unstarted(env, **settings) as algorithm:
        if arguments.out is None:
            print(algorithm.plan.describe())
            return
        with writing(arguments.out):
            algorithm.plan.draw(arguments.out)


def list_all(arguments: Namespace) -> None:
    indent = " " * (max(map(len, ALGORITHMS)) + 4)
    print("Algorithms")
    for name in ALGORITHMS:
        print(f"  {name}".ljust(len(indent)) + _summary(name))
    print("\nPresets")
    for name in ALGORITHMS:
        if envs := ", ".join(_envs_with_presets(name)):
            head = f"  {name}".ljust(len(indent))
            print(
                textwrap.fill(head + envs, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)
            )


def _envs_with_presets(name: str) -> list[str]:
    return [env for algorithm, env in PRESETS if algorithm == name]


def _summary(name: str) -> str:
    """The first line of the class's docstring, read from its source so as not to import torch."""
    module, class_name = ALGORITHMS[name]
    spec = importlib.util.find_spec(f"flowrl.algorithms.{module}")
    assert spec is not None and spec.origin is not None
    classes = (
        n for n in ast.parse(Path(spec.origin).read_bytes()).body if isinstance(n, ast.ClassDef)
    )
    docstring = next(ast.get_docstring(node) for node in classes if node.name == class_name)
    return (docstring or "").partition("\n")[0]
