"""A recipe is about a page, and uses only what users are promised."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import flowrl as fl

ROOT = Path(__file__).parents[2]
RECIPES = sorted((ROOT / "examples").glob("*.py"))
each_recipe = pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


@pytest.fixture(scope="module")
def unpromised():
    """Members of the exported classes that are not pinned, nor shown as code in the manual."""
    exported = [getattr(module, name) for module in (fl, fl.configs) for name in module.__all__]
    bases = {base for value in exported if inspect.isclass(value) for base in value.__mro__}
    members = {
        name for base in bases if base.__module__.startswith("flowrl") for name in vars(base)
    }
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    return members - set(re.findall(r"\w+", code + (ROOT / "tests/public_api.txt").read_text()))


@each_recipe
def test_it_imports_only_exported_names(path):
    for node in nodes(path, ast.Import):
        assert not any(alias.name.startswith("flowrl.") for alias in node.names)
    for node in nodes(path, ast.ImportFrom):
        if node.module.startswith("flowrl"):
            assert node.module == "flowrl.configs"
            assert {alias.name for alias in node.names} <= set(fl.configs.__all__)


@each_recipe
def test_it_uses_only_promised_members(path, unpromised):
    attributes = nodes(path, ast.Attribute)
    assert {a.attr for a in attributes if getattr(a.value, "id", None) == "fl"} <= set(fl.__all__)
    members = [member for cls in nodes(path, ast.ClassDef) for member in cls.body]
    hooks = {member.name for member in members if isinstance(member, ast.FunctionDef)}
    names = ({a.attr for a in attributes} | hooks) - {"__init__", "__call__"}
    assert {name for name in names if name.startswith("_") or name in unpromised} == set()


@each_recipe
def test_it_is_about_a_page_and_is_in_the_manual(path):
    assert len(path.read_text().splitlines()) <= 160
    assert f"(../examples/{path.name})" in (ROOT / "docs/recipes.md").read_text()
