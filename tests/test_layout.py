"""What import-linter cannot hold: the algorithms' names, the door to speed, and circles."""

import ast
import graphlib
from pathlib import Path

import grimp
import pytest

import flowrl as fl

ALGORITHMS = sorted((Path(fl.__file__).parent / "algorithms").glob("*.py"))


@pytest.mark.parametrize("path", ALGORITHMS, ids=lambda path: path.stem)
def test_an_algorithm_uses_only_what_users_have(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("flowrl.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module == "flowrl.configs":
            assert {alias.name for alias in node.names} <= set(fl.configs.__all__)
        elif isinstance(node, ast.ImportFrom):
            assert not node.module.startswith("flowrl") or ".algorithms." in node.module
        elif isinstance(node, ast.Attribute):
            assert node.attr == "__init__" or not node.attr.startswith("_"), node.attr
            assert getattr(node.value, "id", None) != "fl" or node.attr in fl.__all__
        elif isinstance(node, ast.ClassDef) and node.name.endswith("Policy"):
            hooks = [member.name for member in node.body if isinstance(member, ast.FunctionDef)]
            assert not any(name.startswith("_") for name in hooks)


@pytest.fixture(scope="module")
def imports():
    """Of each module, also those that only type checkers follow."""
    graph = grimp.build_graph("flowrl", cache_dir=None)
    return {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}


def test_only_the_door_leads_into_fast(imports):
    outside = {name: found for name, found in imports.items() if not name.startswith("flowrl.fast")}
    assert [
        n for n, found in outside.items() if any(m.startswith("flowrl.fast.") for m in found)
    ] == []


def test_no_modules_import_each_other_in_a_circle(imports):
    doors = {"flowrl", "flowrl.fast"}  # They import their names when those are first used.
    graphlib.TopologicalSorter({n: found - doors for n, found in imports.items()}).prepare()
