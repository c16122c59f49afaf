"""Policies that are added while training: their spaces, and their way through a checkpoint."""

import pytest
from gymnasium import spaces

import flowrl as fl
from flowrl.testing import ScriptedMultiAgentEnv

SMALL = {"model": {"fcnet_hiddens": [8]}, "train_batch_size": 12, "num_sgd_iter": 1, "seed": 0}


class Unequal(ScriptedMultiAgentEnv):
    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "a" else 5)


def new_plays_b(agent_id):
    return "new" if agent_id == "b" else agent_id


def test_a_policy_with_another_agents_spaces_is_named():
    with fl.PPO(Unequal, policies=["a", "b"], **SMALL) as algo:
        algo.add_policy("new", policy_mapping_fn=new_plays_b)
        with pytest.raises(fl.ConfigError, match=r"'b'.*Discrete\(5\).*'new'.*like="):
            algo.train()


def test_a_policy_that_was_given_its_spaces_loads(tmp_path):
    with fl.PPO(Unequal, policies=["a", "b"], **SMALL) as algo:
        spec = fl.PolicySpec(action_space=spaces.Discrete(5))
        algo.add_policy("new", spec, policy_mapping_fn=new_plays_b)
        algo.save(tmp_path)
    with fl.load(tmp_path, env=Unequal, policy_mapping_fn=new_plays_b) as algo:
        assert algo.get_policy("new").action_space == spaces.Discrete(5)
        assert "new" in algo.train()["learner"]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "backend": "inline"}])
def test_an_id_that_was_used_again_loads_as_its_latest_policy(tmp_path, workers):
    with fl.PPO(ScriptedMultiAgentEnv, policies=["a", "b"], **SMALL, **workers) as algo:
        algo.remove_policy("b")
        algo.add_policy("b", {"lr": 0.5, "model": {"fcnet_hiddens": [3, 3]}})
        algo.save(tmp_path)
        expected = algo.train()["learner"]["b"]
    with fl.load(tmp_path, env=ScriptedMultiAgentEnv) as algo:
        assert algo.train()["learner"]["b"]["total_loss"] == expected["total_loss"]
        assert algo.get_policy("b").config.lr == 0.5


@pytest.mark.parametrize(("wanted", "trained"), [(["b", "c"], "bc"), (None, "abc")])
def test_the_policies_to_train_can_be_changed(tmp_path, wanted, trained):
    game = {"env": ScriptedMultiAgentEnv}
    with fl.PPO(policies=["a", "b"], policies_to_train=["a"], **game, **SMALL) as algo:
        algo.add_policy("c", train=False)
        algo.save(tmp_path)
    with fl.load(tmp_path, policies_to_train=wanted, **game) as algo:
        assert algo.workers.policies_to_train == list(trained)
        assert "b" in algo.train()["learner"]
    with pytest.raises(fl.ConfigError, match="'z'"):
        fl.load(tmp_path, policies_to_train=["z"], **game)
