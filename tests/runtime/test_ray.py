import os
import socket
import sys
import threading
import time
import types

import numpy as np
import pytest

from flowrl.errors import ConfigError, FlowWarning
from flowrl.runtime.actor import ActorDied, stop_all
from flowrl.runtime.backends import get_backend

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("ray_cluster")]
PATIENCE = 60


def node_id(host):
    import ray

    return ray.get_runtime_context().get_node_id()


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"GPU": 0.5}, "no node of the Ray cluster has any 'GPU'"),
        ({"cpu": 1}, "Did you mean 'CPU'"),
        ({"CPU": 9}, "on one node"),
        ({"CPU": -1}, "0 or more"),
        ({"CPU": "two"}, "0 or more"),
        ({"CPU": 1.5}, "whole amounts"),
        (2, "are a dict"),
    ],
)
@pytest.mark.slow
def test_resources_that_can_never_be_provided_are_refused(launch, resources, message):
    with pytest.raises(ConfigError, match=message):
        launch("ray", resources=resources)


def test_more_actors_than_the_cluster_holds_are_refused_until_one_ends(launch):
    first, second = (launch("ray", resources={"CPU": 5}) for _ in range(2))
    with pytest.raises(ConfigError, match="no room for third"):
        launch("ray", name="third", resources={"CPU": 5})
    first.kill()
    third = launch("ray", resources={"CPU": 5})
    assert third.call(node_id).result(PATIENCE) != second.call(node_id).result(PATIENCE)


def test_an_actor_that_others_keep_out_is_reported(launch, monkeypatch, eventually):
    from ray.util import placement_group, remove_placement_group

    monkeypatch.setattr("flowrl.runtime.ray_backend.PLACEMENT_WARNING_S", 0.2)
    squatter = placement_group([{"CPU": 5}, {"CPU": 5}])
    try:
        assert squatter.wait(PATIENCE)
        with pytest.warns(FlowWarning, match="worker 7 has not started .* needs {'CPU': 4") as seen:
            actor = launch("ray", resources={"CPU": 4})
            eventually(lambda: any(entry.category is FlowWarning for entry in seen))
        actor.kill()
    finally:
        remove_placement_group(squatter)


def test_a_package_missing_on_the_node_is_named(launch, monkeypatch):
    module = types.ModuleType("only_on_the_driver")
    module.Env = type("Env", (), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ModuleNotFoundError, match="only_on_the_driver"):
        launch("ray", module.Env).call(id).result(PATIENCE)


def test_an_actor_has_the_priority_of_its_node(launch):
    assert launch("ray").call(lambda host: os.nice(0)).result(PATIENCE) == os.nice(0)


@pytest.mark.slow
def test_actors_spread_and_a_lost_node_is_a_death(ray_cluster, launch, eventually):
    import ray

    actors = [launch("ray") for _ in range(3)]
    nodes = {actor.call(node_id).result(PATIENCE): actor for actor in actors}
    (doomed,) = ray_cluster.worker_nodes
    assert nodes.keys() == {ray_cluster.head_node.node_id, doomed.node_id}

    victim = nodes[doomed.node_id]
    large = victim.call(lambda host: np.ones(1_000_000))
    assert large.result(PATIENCE).sum() == 1_000_000
    pending = victim.call(lambda host: time.sleep(600))
    ray_cluster.remove_node(doomed, allow_graceful=False)
    try:
        with pytest.raises(ActorDied, match="worker 7 died"):
            pending.result(PATIENCE)
        # Until Ray knows, it may send a new actor to the lost node.
        eventually(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)
        replacement = launch("ray")
        assert replacement.call(node_id).result(PATIENCE) == ray_cluster.head_node.node_id
        for actor in actors:
            actor.kill()
    finally:
        ray_cluster.add_node(**ray_cluster.node_args)


def test_stop_ends_a_hung_actor(launch, monkeypatch, assert_gone):
    monkeypatch.setattr("flowrl.runtime.ray_backend.STOP_S", 0.2)
    actor = launch("ray")
    actor.call(id).result(PATIENCE)
    actor.call(lambda host: time.sleep(600))
    stop_all([actor])
    assert_gone(actor.pid)


@pytest.fixture
def unattached(monkeypatch):
    """As if this process had no cluster. Starting or joining one fails the test."""
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("ray.init was called"))


@pytest.mark.parametrize("address", ["", "local"])
def test_without_a_cluster_the_error_shows_how_to_start_one(unattached, monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(ConfigError, match="ray start --head"):
        get_backend("ray")


def test_an_address_with_no_ray_behind_it_is_refused(unattached, monkeypatch):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(ConfigError, match=r"Cannot reach .*127\.0\.0\.1.*refused"):
            get_backend("ray")

        def answer_in_http():
            with server.accept()[0] as link:
                link.recv(100)
                link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        server.listen()
        threading.Thread(target=answer_in_http, daemon=True).start()
        with pytest.raises(ConfigError, match="not Ray"):
            get_backend("ray")
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1")
    with pytest.raises(ConfigError, match="HOST:PORT"):
        get_backend("ray")


def test_a_script_attaches_by_address_and_never_starts_a_cluster(ray_cluster, run_script):
    finished = run_script(
        """
        import signal, time
        import ray
        from flowrl.runtime.actor import ActorDied
        from flowrl.runtime.backends import get_backend

        FACTOR = 6
        signal.signal(signal.SIGTERM, on_sigterm := lambda *_: None)
        actor = get_backend("ray").start(lambda: 7, name="seven")
        assert actor.call(lambda host: host * FACTOR).result(60) == 42
        assert signal.getsignal(signal.SIGTERM) is on_sigterm
        pending = actor.call(lambda host: time.sleep(600))
        ray.shutdown()
        for future in (pending, actor.call(id)):
            try:
                future.result(0)
            except ActorDied as error:
                print(error)
        actor.stop()
        assert not ray.is_initialized()
        """,
        env={"RAY_ADDRESS": ray_cluster.address},
    )
    assert finished.stdout.count("seven ") == 2
