import sys

import pytest

from flowrl.errors import ConfigError
from flowrl.runtime.backends import get_backend


def test_a_misspelt_backend_gets_the_nearest_name():
    with pytest.raises(ConfigError, match="Did you mean 'multiprocess'"):
        get_backend("multiprocessing")


@pytest.mark.parametrize("name", ["inline", "multiprocess"])
def test_only_ray_takes_resources(name):
    with pytest.raises(ConfigError, match='need backend="ray"'):
        get_backend(name, resources={"GPU": 1})


def test_a_missing_ray_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match="pip install ray"):
        get_backend("ray")


def test_choosing_a_backend_starts_nothing_and_imports_no_ray(run_script):
    run_script("""
        import sys, psutil
        from flowrl.runtime.backends import get_backend
        get_backend("inline"), get_backend("multiprocess")
        assert not psutil.Process().children() and not {"ray", "torch"} & set(sys.modules)
    """)


def test_inline_calls_run_at_once_on_the_callers_own_objects(launch):
    seen = []
    actor = launch("inline", lambda: seen)
    future = actor.call(list.append, marker := (n for n in "cannot be pickled"))
    assert future.ready()
    assert seen == [marker]


def test_inline_errors_keep_their_cause_and_ctrl_c_passes_through(launch):
    def throw(host, error):
        raise error

    actor = launch("inline")
    with pytest.raises(KeyError) as caught:
        actor.call(throw, original := KeyError("obs")).outcome()
    assert caught.value.__cause__ is original
    with pytest.raises(KeyboardInterrupt):
        actor.call(throw, KeyboardInterrupt())
    assert actor.call(len).outcome() == 0


def test_a_failing_close_is_a_warning(launch):
    class Host:
        def close(self):
            raise OSError("the display is gone")

    with pytest.warns(UserWarning, match="worker 7 failed to close.*display"):
        launch("inline", Host).stop()
