"""`num_learners`, through the built-in algorithms."""

import numpy as np
import pytest

import flowrl as fl

BY_STEPS = {"min_time_s_per_reporting": 0, "min_sample_timesteps_per_reporting": 60}
REPLAY = BY_STEPS | {"replay_buffer_config": {"learning_starts": 40}, "rollout_fragment_length": 10}
PPO = {"train_batch_size": 61, "sgd_minibatch_size": 30, "num_sgd_iter": 2, "kl_coeff": 0.2}


def statistics(result):
    return result["learner"][fl.DEFAULT_POLICY_ID]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        (fl.DQN, "CartPole-v1", REPLAY | {"target_network_update_freq": 30}),
        (fl.PPO, "Pendulum-v1", PPO),
        (fl.A2C, "CartPole-v1", {"train_batch_size": 61}),
        (fl.SimpleQ, "CartPole-v1", REPLAY),
    ],
)
def test_two_learners_train_as_one_does(tiny, flat, new_children, algorithm, env, settings):
    settings = tiny | settings | {"lr_schedule": [[0, 0.003], [400, 0]], "seed": 0}
    with algorithm(env, settings) as one, algorithm(env, settings, num_learners=2) as two:
        for _ in range(3):
            alone, shared = one.train(), two.train()
            assert shared["counters"] == alone["counters"]
            assert statistics(shared) == pytest.approx(statistics(alone), rel=1e-3, abs=1e-5)
        np.testing.assert_allclose(flat(two), flat(one), atol=1e-5)
        assert len(new_children()) == 1
    assert not new_children()


def test_ppo_keeps_its_kl_schedule_and_raises_when_a_learner_dies(tiny, flat, new_children):
    settings = tiny | PPO | {"seed": 0}
    with (
        fl.PPO("CartPole-v1", settings) as one,
        fl.PPO("CartPole-v1", settings, num_learners=2) as two,
    ):
        alone, shared = (
            [statistics(ppo.train())["kl_coeff"] for _ in range(3)] for ppo in (one, two)
        )
        assert shared == alone and len(set(shared)) == 3
        np.testing.assert_allclose(before := flat(two), flat(one), atol=1e-5)
        (learner,) = new_children()
        learner.kill()
        for _ in range(2):
            with pytest.raises(fl.WorkerError, match=r"Learner 1 .*SIGKILL"):
                two.train()
        np.testing.assert_array_equal(flat(two), before)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [fl.APPO, fl.IMPALA, fl.ApexDQN, fl.SAC, fl.TD3])
def test_the_other_algorithms_share_their_updates_too(tiny, new_children, algorithm):
    env = "Pendulum-v1" if algorithm in (fl.SAC, fl.TD3) else "CartPole-v1"
    with algorithm(env, tiny, num_learners=2) as run:
        while not run.train()["learner"]:
            pass
        (learner,) = run.workers.learners.group.helpers
        learner.kill()
        with pytest.raises(fl.WorkerError, match="Learner 1"):
            for _ in range(100):
                run.train()
    assert not new_children()


def test_a_plan_that_would_ignore_the_learners_is_refused():
    with pytest.raises(fl.ConfigError, match="raise num_workers instead"):
        fl.A3C.unstarted("CartPole-v1", num_learners=2)
