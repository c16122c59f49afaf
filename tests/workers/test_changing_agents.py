"""Agents that leave, come back, or were never announced; and recurrent states of any form."""

import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl
from flowrl.workers import multi_agent

pytestmark = pytest.mark.filterwarnings("error::flowrl.FlowWarning")


class Shifts:
    """`shifts[t]` names the agents in play at step t. All of `paid` earn 10 on the last step."""

    def __init__(self, shifts=("ab", "a", "a"), paid="ab", announced=True):
        self.shifts, self.paid = shifts, paid
        if announced:
            self.possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.set_state(0)
        return dict.fromkeys(self.agents, np.float32([0])), {}

    def step(self, actions):
        self.set_state(self.t + 1)
        rewards = dict.fromkeys(actions, 1) | ({} if self.agents else dict.fromkeys(self.paid, 10))
        left = {agent: agent not in self.agents for agent in actions}
        return dict.fromkeys([*actions, *self.agents], np.float32([self.t])), rewards, left, {}, {}

    def get_state(self):
        return self.t

    def set_state(self, t):
        self.t, self.agents = t, list([*self.shifts, ""][t])


TWO = {"a": fl.PPOPolicy, "b": fl.PPOPolicy}


@pytest.mark.parametrize("length", [1, 2, 6])
def test_a_reward_after_leaving_is_trained_on_also_after_a_restore(make_workers, length):
    workers, fragments = make_workers(Shifts, TWO, rollout_fragment_length=length), []
    for _ in range(6 // length):
        fragments.append(workers.local_worker().sample())
        workers.load_state_dict(workers.state_dict())
    assert fl.concat_batches(fragments)["b"]["rewards"].tolist() == [11, 11]
    assert workers.recent_episodes()[0].policy_rewards["b"] == [11]


def test_a_last_row_waits_for_long_only_in_an_env_that_pays_late(make_workers, monkeypatch):
    monkeypatch.setattr(multi_agent, "_PATIENCE_STEPS", 2)
    config = {"shifts": ["ab", *"aaaaa"]}
    rollouts = fl.ParallelRollouts(
        make_workers(Shifts, TWO, env_config=config, rollout_fragment_length=1)
    )
    with pytest.warns(fl.FlowWarning, match="'b' was paid after it left"):
        assert ["b" in fragment for fragment in rollouts.take(6)] == [0, 0, 1, 0, 0, 0]
    assert rollouts.take(6)[-1]["b"]["rewards"].tolist() == [11]


def test_the_rows_before_a_last_one_wait_with_it_so_that_their_returns_see_the_end(make_workers):
    config = {"shifts": ["ab", "ab", "ab", "a", "a", "a"]}
    workers = make_workers(Shifts, TWO, env_config=config, rollout_fragment_length=4)
    first, second = fl.ParallelRollouts(workers).take(2)
    assert "b" not in first
    assert second["b"]["t"].tolist()[:3] == [0, 1, 2]
    assert second["b"].trajectory_ends().tolist()[:3] == [False, False, True]


@pytest.mark.parametrize(("paid", "later"), [("", [1, 0, 0]), ("b", [0, 0, 1])])
def test_rows_stop_waiting_in_an_env_that_never_pays_late(make_workers, monkeypatch, paid, later):
    monkeypatch.setattr(multi_agent, "_PATIENCE_EPISODES", 2)
    config = {"shifts": ["ab", "a", "a"], "paid": paid}
    workers = make_workers(Shifts, TWO, env_config=config, rollout_fragment_length=1)
    fragments = fl.ParallelRollouts(workers).take(9)
    assert ["b" in fragment for fragment in fragments] == [0, 0, 1] * 2 + later


def test_an_agent_that_comes_back_begins_anew(make_workers):
    config = {"shifts": ["ab", "ab", "a", "ab", "ab"]}
    lstm = {"model": {"fcnet_hiddens": [4], "use_lstm": True, "lstm_cell_size": 2}}
    workers = make_workers(
        Shifts, TWO, env_config=config, policy_config=lstm, rollout_fragment_length=5
    )
    rows = workers.local_worker().sample()["b"]
    assert rows["t"].tolist() == [0, 1, 0, 1] and rows["terminateds"].tolist() == [0, 1, 0, 1]
    assert rows["state_out"][1].any() and not rows["state_in"][2].any()


def test_agents_need_not_be_announced(make_workers):
    config = {"shifts": ["x", "xy", "yz"], "paid": "", "announced": False}
    workers = make_workers(Shifts, env_config=config, rollout_fragment_length=6)
    rows = workers.local_worker().sample()[fl.DEFAULT_POLICY_ID]
    assert rows["agent_index"].tolist() == [0, 0, 1, 1, 2] * 2
    assert rows["obs"].ravel().tolist() == [0, 1, 1, 2, 2] * 2


@pytest.mark.parametrize("name", ["model", "seed", "lr"])
def test_a_policy_may_have_the_name_of_a_setting(tiny, name):
    with fl.PPO(Shifts, policies=[name], train_batch_size=6, sgd_minibatch_size=0, **tiny) as ppo:
        assert ppo.train()["policy_reward_mean"] == {name: 11.5}
        assert ppo.get_policy(name).config.model.fcnet_hiddens == [8]


class Counting:
    """Stands in for a behaviour's acting. Its state is a grid of whole numbers that starts at 5."""

    @staticmethod
    def initial_state(rows):
        return np.broadcast_to(np.int16(5), (rows, 2, 3))

    @staticmethod
    def act(obs, state, explore, keys):
        outputs = np.zeros(len(obs), [("seen", np.float32, obs.shape[1:]), ("count", np.int16)])
        outputs["seen"], outputs["count"] = obs, state[:, 0, 0]
        return np.zeros(len(obs), np.int64), outputs, state + 1

    @staticmethod
    def annotate(columns, outputs):
        columns |= {name: outputs[name] for name in outputs.dtype.names}


@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes"])
@pytest.mark.parametrize("env", ["CartPole-v1", Shifts])
def test_outputs_may_be_records_and_a_state_of_any_form(make_workers, env, mode):
    workers = make_workers(env, num_envs_per_worker=2, batch_mode=mode)
    worker = workers.local_worker()
    for name in ("initial_state", "act", "annotate"):
        setattr(worker.behaviors[fl.DEFAULT_POLICY_ID], name, getattr(Counting, name))
    buffer = fl.MultiAgentReplayBuffer(99, replay_sequence_length=2, replay_burn_in=1)
    for _ in range(2):
        buffer.add(worker.sample())
        workers.load_state_dict(workers.state_dict())
        buffer.load_state_dict(buffer.state_dict())
    rows = buffer.replay()
    rows = rows[fl.DEFAULT_POLICY_ID] if env is Shifts else rows
    expected = np.broadcast_to(5 + rows["t"].astype(np.int16)[:, None, None], (rows.count, 2, 3))
    np.testing.assert_array_equal(rows["state_in"], expected, strict=True)
    np.testing.assert_array_equal(rows["count"], 5 + rows["t"])
    np.testing.assert_array_equal(rows["seen"], rows["obs"])
