"""`record` writes exactly the episodes that it scores."""

import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import ScriptedMultiAgentEnv


def episodes_in(folder):
    rows = fl.SampleBatch.concat_samples(list(fl.ReadBatches(folder)))
    ends = np.flatnonzero(rows["terminateds"] | rows["truncateds"]) + 1
    assert ends[-1] == rows.count
    return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@pytest.mark.filterwarnings("ignore:An evaluation episode")
@pytest.mark.parametrize("limit", [4, 18, None])
@pytest.mark.parametrize("envs", [1, 3])
def test_also_where_a_limit_cuts_some_while_other_envs_play_on(envs, limit):
    options = {"explore": True, "num_envs_per_worker": envs, "max_episode_steps": limit}
    with fl.WorkerSet("CartPole-v1", fl.PPOPolicy, seed=0) as workers:
        scores = fl.record(workers, "data", 14, **options)["episode_rewards"]
    episodes = episodes_in("data")
    assert sorted(episode["rewards"].sum() for episode in episodes) == sorted(scores)
    for episode in episodes:
        assert episode["t"].tolist() == list(range(episode.count))
        np.testing.assert_array_equal(episode["obs"][1:], episode["new_obs"][:-1])


def test_each_agent_of_the_policy_has_episodes_of_its_own():
    def env():
        return ScriptedMultiAgentEnv({"a": (1, 2), "b": (3, 4, 5), "c": (6,)})

    policies = {"ours": fl.PPOPolicy, "theirs": fl.PPOPolicy}
    mapping = {"a": "ours", "b": "ours", "c": "theirs"}
    with fl.WorkerSet(env, policies, policy_mapping_fn=lambda agent: mapping[agent]) as workers:
        fl.record(workers, "data", 2, policy_id="ours")
        with pytest.raises(fl.ConfigError, match="'ours', 'theirs'"):
            fl.record(workers, "other")
    rewards = sorted(episode["rewards"].tolist() for episode in episodes_in("data"))
    assert rewards == [[1, 2], [1, 2], [3, 4, 5], [3, 4, 5]]


def test_it_leaves_training_as_it_was(flat):
    small = {"train_batch_size": 32, "num_sgd_iter": 1, "model": {"fcnet_hiddens": [4]}, "seed": 0}
    with fl.PPO("CartPole-v1", **small) as one, fl.PPO("CartPole-v1", **small) as other:
        for _ in range(2):
            one.train(), other.train()
            fl.record(one, "data", 1, explore=True)
        np.testing.assert_array_equal(flat(one), flat(other))


def test_it_says_what_can_play():
    with pytest.raises(fl.ConfigError, match=r"takes an algorithm.* or a WorkerSet"):
        fl.record("runs/ppo", "data")


@pytest.mark.parametrize("output", ["data", "minari:team/demos-v0"])
def test_a_team_that_observes_its_ids_is_recorded_cloned_and_scored(build, output):
    env = fl.testing.ScriptedMultiAgentEnv
    with fl.MAPPO(env, seed=0) as team:
        played = fl.record(team, output, 2)["episode_reward_mean"]
    with pytest.raises(fl.DataError, match="Set obs_agent_id=True"):
        build("BC", output, env=env)
    (clone := build("BC", output, env=env, obs_agent_id=True)).train()
    assert clone.evaluate(1)["episode_reward_mean"] == played
    with clone.go_online(fl.PPO) as online:
        assert online.get_policy().observation_space == team.get_policy().observation_space
