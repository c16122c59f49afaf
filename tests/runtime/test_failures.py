import errno
import pickle
import traceback

import pytest

from flowrl.errors import ConfigError, WorkerError
from flowrl.runtime.actor import ActorDied
from flowrl.runtime.failures import Failure, worker_error


def across_processes(error, where):
    return pickle.loads(pickle.dumps(Failure.of(error, where))).to_error()


@pytest.fixture(params=[worker_error, across_processes])
def wrap(request):
    return request.param


@pytest.mark.parametrize(
    "original",
    [
        ConfigError("no such env"),
        WorkerError("hung"),
        Exception("plain"),
        KeyError("obs"),
        MemoryError("too much"),
        SyntaxError("bad", ("env.py", 1, 2, "x x")),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
        ExceptionGroup("several", [ValueError("one")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_the_error_is_of_both_types_and_prints_its_origin(wrap, original):
    error = wrap(original, "worker 2")
    assert isinstance(error, WorkerError)
    assert isinstance(error, type(original))
    assert error.summary == f"worker 2 raised {type(original).__name__}: {original}"
    assert error.summary in "".join(traceback.format_exception(error))


def test_attributes_survive_and_so_does_pickling(wrap):
    error = pickle.loads(pickle.dumps(wrap(FileNotFoundError(2, "gone", "rom.bin"), "worker 2")))
    assert isinstance(error, FileNotFoundError)
    assert "worker 2 raised" in str(error)
    error = wrap(FileNotFoundError(2, "gone", "rom.bin"), "worker 2")
    assert (error.errno, error.filename, error.args) == (errno.ENOENT, "rom.bin", (2, "gone"))


@pytest.mark.parametrize("original", [StopIteration(), KeyboardInterrupt(), ActorDied("nested")])
def test_types_that_would_mislead_the_caller_are_left_out(wrap, original):
    error = wrap(original, "worker 2")
    assert isinstance(error, WorkerError)
    assert not isinstance(error, type(original))
    assert type(original).__name__ in str(error)


def test_a_type_that_resists_still_gives_a_worker_error(wrap):
    class Stubborn(Exception):
        def __init_subclass__(cls):
            raise TypeError("final")

        def __str__(self):
            raise RuntimeError("no words")

    assert "worker 2 raised Stubborn" in str(wrap(Stubborn(), "worker 2"))


def test_an_error_that_is_passed_on_names_both_places(wrap):
    error = wrap(wrap(ValueError("deep"), "replay"), "worker 2")
    assert isinstance(error, ValueError)
    assert error.summary == "In worker 2: replay raised ValueError: deep"
