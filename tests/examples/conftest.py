import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def recipe():
    """A recipe's names. As when it is run as a script, workers cannot import them."""
    return functools.cache(
        lambda name: SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))
    )
