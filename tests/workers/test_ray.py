"""Algorithms on a cluster of two nodes. The tests that take `backend` run there too."""

import sys
import time
import types

import pytest

import flowrl as fl

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("ray_cluster")]


def node_id(host):
    import ray

    return ray.get_runtime_context().get_node_id()


def reserved(host):
    import ray

    return ray.get_runtime_context().get_assigned_resources()


@pytest.fixture
def remove_second_node(ray_cluster):
    """Removes the node without warning. It is put back after the test."""
    (node,) = ray_cluster.worker_nodes

    def remove():
        ray_cluster.remove_node(node, allow_graceful=False)

    remove.node_id = node.node_id
    yield remove
    if not ray_cluster.worker_nodes:
        ray_cluster.add_node(**ray_cluster.node_args)


def train_until(run, steps):
    """The first result with so many steps both sampled and trained."""
    while True:
        result = run.train()
        if min(result["timesteps_total"], result["counters"][fl.STEPS_TRAINED_COUNTER]) >= steps:
            return result


@pytest.mark.slow
def test_appo_and_ape_x_go_on_when_a_node_is_removed(remove_second_node, tiny):
    import ray

    def is_doomed(worker):
        return worker.apply(node_id) == remove_second_node.node_id

    quick = tiny | {"min_time_s_per_reporting": 0, "min_sample_timesteps_per_reporting": 0}
    quick |= {"env": "CartPole-v1", "backend": "ray", "num_envs_per_worker": 4}
    with fl.APPO(**quick) as appo, fl.ApexDQN(**quick, num_replay_buffer_shards=1) as apex:
        sampled = {run: train_until(run, 1)["timesteps_total"] for run in (appo, apex)}
        remotes = [worker for run in sampled for worker in run.workers.remote_workers()]
        doomed = list(filter(is_doomed, remotes))
        assert doomed
        remove_second_node()
        while sum(node["Alive"] for node in ray.nodes()) > 1:
            time.sleep(0.1)  # Until Ray knows, a replacement may go there, and count again.
        with pytest.warns(fl.FlowWarning, match="has been replaced"):
            while any(map(is_doomed, doomed)):
                time.sleep(0.1)  # They outlive their node by a moment.
            results = [train_until(run, steps + 4000) for run, steps in sampled.items()]
    assert sum(result["counters"]["num_worker_restarts"] for result in results) == len(doomed)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("name", "algorithm"), [("appo", fl.APPO), ("apex", fl.ApexDQN)])
def test_it_learns_cartpole_though_a_node_is_removed(remove_second_node, name, algorithm):
    with algorithm("CartPole-v1", fl.preset(name, "CartPole-v1"), backend="ray", seed=0) as run:
        run.train()
        remove_second_node()
        with pytest.warns(fl.FlowWarning, match="has been replaced"):
            while (result := run.train())["timesteps_total"] < 2_000_000:
                restarts = result["counters"]["num_worker_restarts"]
                if restarts and (score := run.evaluate(10)["episode_reward_mean"]) >= 450:
                    break
    print(f"{name}: {score} after {result['timesteps_total']:,} steps")
    assert score >= 450


def test_a_replay_actor_reserves_nothing_and_is_replaced_when_it_dies():
    import ray

    with fl.ReplayActor(100, backend="ray", prioritized_replay_alpha=1.0, seed=0) as actor:
        actor.add(fl.testing.make_batch(30))
        indexes = actor.replay()["batch_indexes"]
        actor.update_priorities(indexes[:1], [1e9])
        assert set(actor.replay()["batch_indexes"]) == {indexes[0]}
        assert actor._ask(reserved) == {}
        ray.kill(actor._actor.link._handle)
        with pytest.warns(fl.FlowWarning, match="replaced by an empty one"):
            while len(actor):
                pass
        actor.add(fl.testing.make_batch(5))
        assert len(actor) == 5


def test_workers_reserve_what_they_are_told_to(make_workers):
    workers = make_workers(num_workers=1, backend="ray", resources_per_worker={"CPU": 0.5})
    assert workers.remote_workers()[0].apply(reserved) == {"CPU": 0.5}


@pytest.mark.parametrize(
    ("resources", "message"), [({"GPU": 1}, "any 'GPU'"), ({"CPU": 8}, "no room for worker 3")]
)
def test_workers_that_the_cluster_cannot_hold_are_refused(make_workers, resources, message):
    with pytest.raises(fl.ConfigError, match=message):
        make_workers(num_workers=3, backend="ray", resources_per_worker=resources)
    assert not sys.modules["flowrl.runtime.ray_backend"]._alive


def test_a_package_that_a_node_lacks_is_named(make_workers, monkeypatch, counter):
    module = types.ModuleType("only_on_the_driver")
    module.Env = type("Env", (counter,), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(fl.WorkerError, match=r"worker 1 .*No module named 'only_on_the_driver'"):
        make_workers(module.Env, num_workers=1, backend="ray")


def test_without_a_cluster_an_algorithm_says_how_to_start_one(monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("ray.init was called"))
    with pytest.raises(fl.ConfigError, match="ray start --head"):
        fl.APPO("CartPole-v1", backend="ray")
