"""What is different when a plan is built in a notebook. IPython is never imported for it."""

import gc
import sys
from typing import Any


def cell_or_file(filename: str) -> str:
    """A cell runs under the name of a temporary file, which would tell nobody much."""
    name_cell = getattr(getattr(_shell(), "compile", None), "format_code_name", None)
    cell = name_cell(filename) if name_cell else None
    return cell[1] if cell else filename


def collect_after_cell() -> None:
    """A cell that is run again drops its old plan, whose cycles would keep its processes alive."""
    if (shell := _shell()) and _collect not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _collect)


def _collect(result: Any) -> None:
    _shell().events.unregister("post_run_cell", _collect)
    gc.collect()


def _shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
