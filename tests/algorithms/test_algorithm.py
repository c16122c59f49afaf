import itertools
import math
import os
import signal

import numpy as np
import pytest

import flowrl as fl
from flowrl.policies.player import Player
from flowrl.runtime.process_backend import ProcessBackend

SMALL = {"model": {"fcnet_hiddens": [8]}, "train_batch_size": 64, "num_sgd_iter": 1, "seed": 0}


def test_a_result_has_its_promised_keys_and_nan_before_the_first_episode():
    with fl.PPO("Pendulum-v1", **SMALL) as algo:
        result = algo.train()
    assert (result["training_iteration"], result["timesteps_total"]) == (1, 64)
    assert result["episodes_total"] == 0
    for name in ("reward_mean", "reward_min", "reward_max", "len_mean"):
        assert math.isnan(result[f"episode_{name}"])
    assert {"time_total_s", "counters", "timers", "custom_metrics"} <= result.keys()
    assert list(result["learner"]) == [fl.DEFAULT_POLICY_ID]


def test_settings_come_as_keywords_or_in_rllibs_forms():
    config = SMALL | {"lambda": 0.5, "framework": "torch", "lr": 1.0}
    made = [
        fl.PPO("CartPole-v1", **SMALL, lambda_=0.5, lr=0.1),
        fl.PPO("CartPole-v1", config=config, lr=0.1),
        fl.PPO(env="CartPole-v1", config=config | {"lr": 0.1}),
        fl.PPO(config=config | {"env": "CartPole-v1", "lr": "1e-1"}),
        fl.PPO("CartPole-v1", policy_config={"lambda_": 0.5, "lr": 0.1}, **SMALL),
    ]
    made.append(fl.PPO("CartPole-v1", made[0].config))
    for algo in made:
        algo.stop()
        assert algo.config.to_dict() == made[0].config.to_dict()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"model": {"fcnet_hidden": [8]}}, "Did you mean 'fcnet_hiddens'"),
        ({"gamma": 2}, "gamma"),
        ({"lr": "fast"}, "lr"),
        ({"config": "ppo.yaml"}, "as a dict"),
        ({"env": "CartPool-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": None}, "env must be"),
        ({"policy": "PPOPolicy"}, "policy class"),
        ({"execution_plan": "ppo"}, "execution_plan"),
        ({"evaluation_config": {"lr": 0}}, "evaluation_config"),
        ({"callbacks": {"on_train_results": print}}, "Did you mean 'on_train_result'"),
        ({"train_batch_size": 10**13}, "memory"),
        ({"num_workers": 10**6}, "num_workers"),
    ],
)
def test_bad_settings_are_refused_before_any_process_starts(monkeypatch, settings, message):
    monkeypatch.setattr(ProcessBackend, "start", lambda *_, **__: pytest.fail("It started one."))
    with pytest.raises(fl.ConfigError, match=message):
        fl.PPO(**{"env": "CartPole-v1", "num_workers": 2} | settings)


def test_a_plan_that_gives_no_results_is_told_so():
    with pytest.raises(fl.PlanError, match="must return a stream"):
        fl.PPO("CartPole-v1", execution_plan=lambda workers, config: None, **SMALL)
    for items, message in (([1], "StandardMetricsReporting"), ([], "has ended")):
        stream = fl.LocalIterator(items)
        algo = fl.PPO("CartPole-v1", execution_plan=lambda *_, stream=stream: stream, **SMALL)
        with algo, pytest.raises(fl.PlanError, match=message):
            algo.train()


def test_on_train_result_may_change_the_result_and_save(tmp_path):
    class Hooks(fl.Callbacks):
        def on_train_result(self, *, result, algorithm):
            result["seen"] = "evaluation" in result
            algorithm.save(tmp_path)

    with fl.PPO("CartPole-v1", callbacks=Hooks, evaluation_interval=2, **SMALL) as algo:
        assert [algo.train()["seen"] for _ in range(3)] == [False, True, False]
    with fl.load(tmp_path, callbacks=Hooks) as algo:
        assert algo.train()["training_iteration"] == 4


def test_evaluating_and_acting_leave_training_unchanged():
    settings = SMALL | {"observation_filter": "MeanStdFilter"}
    with (
        fl.PPO("CartPole-v1", evaluation_interval=1, evaluation_duration=2, **settings) as watched,
        fl.PPO("CartPole-v1", **settings) as alone,
    ):
        for _ in range(3):
            result, expected = watched.train(), alone.train()
            watched.compute_action(np.ones(4), explore=True)
            assert len(result["evaluation"]["episode_rewards"]) == 2
            for key in ("counters", "episodes_total", "episode_reward_mean"):
                assert result[key] == expected[key]
        np.testing.assert_equal(watched.get_weights(), alone.get_weights())


@pytest.mark.parametrize("num_workers", [0, 2])
def test_train_goes_on_after_ctrl_c(num_workers):
    batches = itertools.count(1)

    def press_ctrl_c_once(batch):
        if next(batches) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return batch

    def plan(workers, config):
        rollouts = fl.ParallelRollouts(workers).for_each(press_ctrl_c_once)
        return fl.StandardMetricsReporting(rollouts.for_each(fl.TrainOneStep(workers)), workers)

    with fl.PPO("CartPole-v1", execution_plan=plan, num_workers=num_workers, **SMALL) as algo:
        algo.train()
        with pytest.raises(KeyboardInterrupt):
            algo.train()
        result = algo.train()
    assert result["training_iteration"] == 2
    assert result["counters"][fl.STEPS_TRAINED_COUNTER] == 128


def test_a_policy_class_may_choose_its_player(tmp_path):
    class Stubborn(Player):
        def compute_action(self, obs, explore=False, *, choice=0):
            return choice

    class Own(fl.PPOPolicy):
        player_class = Stubborn

    with fl.PPO("CartPole-v1", policy=Own, **SMALL) as algo:
        assert algo.compute_action(np.zeros(4), choice=7) == 7
        algo.save(tmp_path)
    assert isinstance(fl.load_policy(tmp_path, policy=Own), Stubborn)


def test_a_users_reinforce_with_a_baseline_learns():
    def reinforce(policy, batch):
        distribution, values = policy.forward(batch)
        policy_loss = -(distribution.log_prob(batch["actions"]) * batch["advantages"]).mean()
        return policy_loss + 0.5 * (values - batch["value_targets"]).square().mean()

    def plan(workers, config):
        train = (
            fl.ParallelRollouts(workers)
            .for_each(fl.ComputeAdvantages(workers))
            .for_each(fl.StandardizeFields(["advantages"]))
            .for_each(fl.TrainOneStep(workers))
        )
        return fl.StandardMetricsReporting(train, workers, config)

    policy = fl.ActorCriticPolicy.with_loss(reinforce)
    settings = {"model": {"fcnet_hiddens": [32]}, "num_envs_per_worker": 8, "seed": 0, "lr": 0.01}
    with fl.Algorithm("CartPole-v1", policy=policy, execution_plan=plan, **settings) as algo:
        result = algo.run({"episode_reward_mean": 150, "timesteps_total": 300_000}, progress=False)
    assert result["episode_reward_mean"] >= 150
