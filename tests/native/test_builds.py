"""The kernels pass their tests as other processors get them, and under the sanitizers."""

import ast
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "flowrl/fast/native"
COMPILER = shlex.split(os.environ.get("CC", "cc"))
WARNINGS = "-Wall -Wextra -Werror -Wno-unused-parameter -Wno-missing-field-initializers"
SANITIZERS = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
KERNELS = ["tests/native/test_kernels.py", "tests/native/test_joined_kernels.py"]
LAYERS = [*KERNELS, "tests/fast/test_layers.py"]
RECORDINGS = [
    f"tests/fast/test_{name}.py" for name in ("fragments", "whole_steps", "tensor_memory")
]

WITH_OTHER_KERNELS = """
import importlib.util, sys
import pytest

spec = importlib.util.spec_from_file_location("flowrl.fast.native._kernels", sys.argv[1])
kernels = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(kernels)
from flowrl.fast import native

assert native.run is kernels.run
# A sanitizer's report would be lost if pytest captured the descriptors.
sys.exit(pytest.main(["-q", "--capture=sys", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""


def succeeds(*command, env=None):
    finished = subprocess.run(
        list(map(str, command)), cwd=ROOT, env=os.environ | (env or {}), capture_output=True
    )
    output = (finished.stdout + finished.stderr).decode(errors="replace")
    assert not finished.returncode, output[-20_000:]
    return output.strip()


def passes(folder, flags, tests, env=None):
    (usual,) = re.findall(r"extra_compile_args=(\[.*?\])", (ROOT / "setup.py").read_text(), re.S)
    linking = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    module = folder / "_kernels.abi3.so"
    succeeds(
        *(*COMPILER, "-shared", "-fPIC", *ast.literal_eval(usual), *f"{WARNINGS} {flags}".split()),
        *("-isystem", sysconfig.get_path("include"), *sorted(SOURCES.glob("*.c"))),
        *("-o", module, "-lm", "-lpthread", *linking),
    )
    arguments = module, f"--basetemp={folder / 'tests'}", *tests
    succeeds(sys.executable, "-c", WITH_OTHER_KERNELS, *arguments, env=env)


@pytest.mark.slow
def test_the_portable_build(tmp_path):
    passes(tmp_path, "-DFLOWRL_PORTABLE", LAYERS)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It preloads GCC's libraries.")
@pytest.mark.parametrize("width", ["native", "wide"])
def test_the_sanitizers_find_nothing(tmp_path, width):
    if width == "wide" and platform.machine() != "x86_64":
        pytest.skip("Only x86 has wide tiles.")
    # The sanitizer must find C++'s library as it starts, or torch's first exception ends it.
    names = "libasan.so", "libstdc++.so"
    env = {
        "LD_PRELOAD": " ".join(succeeds(*COMPILER, f"-print-file-name={name}") for name in names),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python and torch never free all that they hold.
        "PYTHONMALLOC": "malloc",
    }
    if width == "wide":
        passes(tmp_path, f"{SANITIZERS} -DFLOWRL_ALWAYS_WIDE", LAYERS, env)
    else:
        passes(tmp_path, SANITIZERS, LAYERS + RECORDINGS, env)


def test_no_line_of_c_is_wider_than_pythons():
    lines = [line for path in SOURCES.glob("*.[ch]") for line in path.read_text().splitlines()]
    assert lines
    assert [line for line in lines if len(line) > 100] == []
