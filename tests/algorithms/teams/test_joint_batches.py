"""`JoinAgents`, the global state, and replay of the team's steps."""

import functools

import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import ScriptedMultiAgentEnv, check_restores

POLICY = fl.DEFAULT_POLICY_ID
SCRIPT = {"a": (1, 2), "b": (10, 20, 40)}
TEAM = {"env_state": "auto", "seed": 0}


@pytest.fixture
def team(cleanup):
    return lambda env, **settings: cleanup.enter_context(
        fl.WorkerSet(env, fl.QMIXPolicy, **TEAM | settings)
    )


def joined(workers, batches):
    return fl.ParallelRollouts(workers).combine(fl.JoinAgents(workers)).take(batches)


def end_to_end(batches):
    return fl.SampleBatch.concat_samples([batch.policy_batches[POLICY] for batch in batches])


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_a_worked_episode_in_which_one_agent_leaves_early(team, ending):
    workers = team(lambda: ScriptedMultiAgentEnv(SCRIPT, ending), rollout_fragment_length=3)
    (batch,) = joined(workers, 1)
    rows, is_cut = batch.policy_batches[POLICY], ending == "truncated"
    assert batch.count == rows.count == 3
    expected = {
        "t": [0, 1, 2],
        "rewards": [11, 22, 40],
        "alive": [[1, 1], [1, 1], [0, 1]],
        "new_alive": [[1, 1], [0, 1], [0, is_cut]],
        "starts": [[1, 1], [0, 0], [0, 0]],
        "terminateds": [0, 0, not is_cut],
        "truncateds": [0, 0, is_cut],
        "obs": [[[0], [0]], [[1], [1]], [[0], [2]]],
        "new_obs": [[[1], [1]], [[2], [2]], [[0], [3]]],
        "env_state": [[0, 0], [1, 1], [0, 2]],
        "new_env_state": [[1, 1], [0, 2], [0, 3 * is_cut]],
    }
    assert {name: rows[name].tolist() for name in expected} == expected
    envs = workers.local_worker().envs[0].envs
    assert rows["actions"].T.tolist() == [[*envs["a"].actions, 0], envs["b"].actions]


@pytest.mark.parametrize("fragment", [1, 5, 64])
def test_each_step_comes_once_and_as_the_env_had_it(team, crew, fragment):
    workers = team(crew(state=False), rollout_fragment_length=fragment)
    rows = end_to_end(joined(workers, 200 // max(fragment, 4)))
    env = workers.local_worker().envs[0]
    assert rows.count > 100
    assert (rows["new_alive"] & ~rows["alive"]).any() and rows["truncateds"].any()
    for row, step in enumerate(env.log[: rows.count]):
        assert rows["rewards"][row] == step["paid"]
        assert rows["terminateds"][row] == (not step["valued"])
        assert rows["truncateds"][row] == (step["is_last"] and bool(step["valued"]))
        for index, agent in enumerate(env.possible_agents):
            acted, is_valued = agent in step["actions"], agent in step["valued"]
            assert (rows["alive"][row, index], rows["new_alive"][row, index]) == (acted, is_valued)
            assert rows["actions"][row, index] == step["actions"].get(agent, 0)
            obs = list(step["obs"][agent]) if acted else [0, 0]
            new_obs = list(step["new_obs"][agent]) if is_valued else [0, 0]
            place = row, slice(2 * index, 2 * index + 2)
            assert list(rows["obs"][row, index]) == list(rows["env_state"][place]) == obs
            assert list(rows["new_obs"][row, index] * is_valued) == new_obs
            assert list(rows["new_env_state"][place]) == new_obs


def test_the_steps_of_several_workers_and_envs_stay_apart(team, crew):
    sizes = {"num_workers": 2, "num_envs_per_worker": 2, "rollout_fragment_length": 3}
    workers = team(crew(), backend="inline", **sizes)
    rows = end_to_end(joined(workers, 20))
    logs = workers.foreach_worker(lambda worker: [s for env in worker.envs for s in env.log])
    paid = {
        next(iter(step["obs"][agent].tobytes() for agent in step["actions"])): step["paid"]
        for log in logs
        for step in log
    }
    firsts = rows["obs"][np.arange(rows.count), rows["alive"].argmax(1)]
    assert [paid.pop(obs.tobytes()) for obs in firsts] == rows["rewards"].tolist()
    for episode in np.unique(rows["eps_id"]):
        times = rows["t"][rows["eps_id"] == episode]
        assert times.tolist() == list(range(len(times)))


def test_steps_that_wait_are_in_a_checkpoint(team, crew):
    workers = team(crew(), rollout_fragment_length=2)
    fragments, join = fl.ParallelRollouts(workers).take(8), fl.JoinAgents(workers)
    assert any([join(fragment), join.waiting is not None][1] for fragment in fragments)
    check_restores(functools.partial(fl.JoinAgents, workers), fragments)


@pytest.mark.parametrize(
    ("has_state", "source", "size"),
    [(True, "auto", 4), (True, True, 4), (True, "observations", 6), (False, "auto", 6)],
)
def test_the_state_is_the_envs_own_if_it_has_one(small, crew, name, has_state, source, size):
    algorithm = small(name, crew(has_state), env_state=source)
    assert algorithm.get_policy().state_space.shape == (size,)
    rows = algorithm.workers.local_worker().sample().policy_batches[POLICY]
    own, states = rows["agent_index"], rows["env_state"]
    if size == 4:
        assert states[np.arange(rows.count), own].all()
    else:
        parts = states.reshape(-1, 3, 2)[np.arange(rows.count), own]
        np.testing.assert_array_equal(parts, rows["obs"][:, :2])


def test_pettingzoos_own_state_method_counts_as_none(small, name):
    class Bare(ScriptedMultiAgentEnv, pytest.importorskip("pettingzoo").ParallelEnv):
        metadata = {"name": "bare"}  # noqa: RUF012

    assert small(name, lambda: Bare()).get_policy().state_space.shape == (2,)


def test_each_agent_observes_its_id(small, name):
    rows = small(name).workers.local_worker().sample().policy_batches[POLICY]
    features = small(name).get_policy().observations.features(rows["obs"])
    np.testing.assert_array_equal(features[:, 2:], np.eye(3)[rows["agent_index"]])
    assert small(name, obs_agent_id=False).get_policy().observations.feature_shape == (2,)


def test_n_step_returns_are_the_teams(team):
    settings = {"rollout_fragment_length": 3, "policy_config": {"n_step": 2, "gamma": 0.5}}
    workers = team(lambda: ScriptedMultiAgentEnv(SCRIPT), **settings)
    rows = fl.ComputeNStepReturns(workers)(*joined(workers, 1)).policy_batches[POLICY]
    assert rows["rewards"].tolist() == [11 + 11, 22 + 20, 40]
    assert rows["new_alive"].tolist() == [[0, 1], [0, 0], [0, 0]]
    assert rows["new_env_state"].tolist() == [[0, 2], [0, 0], [0, 0]]
    assert rows["terminateds"].tolist() == [0, 1, 1]


def test_replay_draws_whole_steps_and_follows_them_across_fragments(team):
    workers = team(lambda: ScriptedMultiAgentEnv(SCRIPT), rollout_fragment_length=1)
    buffer = fl.MultiAgentReplayBuffer(100, replay_batch_size=60, replay_sequence_length=2, seed=0)
    for batch in joined(workers, 4):
        buffer.add(batch)
    rows = buffer.replay().policy_batches[POLICY]
    found = np.column_stack([rows["rewards"], rows["alive"].sum(1), rows["weights"]])
    assert set(map(tuple, found.reshape(-1, 6).tolist())) == {
        (11, 2, 1, 22, 2, 1),
        (22, 2, 1, 40, 1, 1),
        (40, 1, 1, 40, 1, 0),
    }


def test_rows_that_are_not_a_teams_are_refused(team, crew):
    workers = team(crew())
    fragment = workers.local_worker().sample().policy_batches[POLICY]
    with pytest.raises(fl.DataError, match=r"joint batches of 3 agents.*JoinAgents"):
        workers.get_policy().learn_on_batch(fragment)
    with pytest.raises(fl.DataError, match=r"as they were sampled.*env_t"):
        fl.JoinAgents(workers)(*joined(workers, 1))
    with pytest.raises(fl.DataError, match=r"adds the columns \['alive'\]"):
        fl.JoinAgents(workers)(fl.SampleBatch(fragment, alive=fragment["t"]))
    with fl.WorkerSet(crew(), fl.DQNPolicy) as plain, pytest.raises(fl.ConfigError) as refusal:
        fl.JoinAgents(plain)
    refusal.match("env_state='auto'")
