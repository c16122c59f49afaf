"""Each algorithm learns with its preset.

A test ends as soon as the policy is good, and its budget is several times what that takes. Budgets
count steps trained, as an asynchronous learner on a busy machine trains on less of what is sampled.
"""

import pytest

import flowrl as fl

CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"

# Random play scores about 22 and -1200.
GOOD = {CARTPOLE: 195, PENDULUM: -400}
SOLVED = {CARTPOLE: 450, PENDULUM: -200}

# The algorithm, the env, the steps sampled between evaluations, and the budget in steps trained.
CASES = [
    ("PPO", CARTPOLE, 5000, 200_000),
    ("A2C", CARTPOLE, 5000, 1_000_000),
    ("A3C", CARTPOLE, 5000, 1_000_000),
    ("IMPALA", CARTPOLE, 5000, 1_000_000),
    ("APPO", CARTPOLE, 5000, 4_000_000),
    ("SimpleQ", CARTPOLE, 1000, 3_000_000),
    ("DQN", CARTPOLE, 1000, 1_000_000),
    ("ApexDQN", CARTPOLE, 5000, 8_000_000),
    ("PPO", PENDULUM, 10_000, 200_000),
    ("SAC", PENDULUM, 1000, 1_200_000),
    ("TD3", PENDULUM, 1000, 1_200_000),
]
APPO_ON_PENDULUM = ("APPO", PENDULUM, 10_000, 4_000_000)


def greedy_means(name, env, interval, budget, episodes, **settings):
    """The greedy mean before any training, and after every `interval` steps."""
    with getattr(fl, name)(env, **fl.preset(name, env) | settings) as algorithm:
        sampled = trained = 0
        while trained <= budget:
            yield algorithm.evaluate(episodes, num_envs_per_worker=episodes)["episode_reward_mean"]
            due = sampled + interval
            while sampled < due:
                counters = algorithm.train()["counters"]
                sampled = counters[fl.STEPS_SAMPLED_COUNTER]
                trained = counters[fl.STEPS_TRAINED_COUNTER]


def assert_rises_to(target, means):
    seen = []
    for mean in means:
        seen.append(round(mean))
        if mean >= target:
            means.close()
            assert len(seen) > 1, "The untrained policy is good already, so this shows nothing."
            return
    pytest.fail(f"The greedy mean never reached {target}: {seen}")


@pytest.mark.parametrize(("name", "env", "interval", "budget"), CASES)
def test_it_learns(name, env, interval, budget):
    assert_rises_to(GOOD[env], greedy_means(name, env, interval, budget, episodes=10, seed=0))


def test_ppo_solves_cartpole_before_its_presets_stop():
    with fl.PPO(CARTPOLE, seed=0, **fl.preset("ppo", CARTPOLE)) as ppo:
        stop = {"episode_reward_mean": 475, "timesteps_total": 300_000}
        assert ppo.run(stop, progress=False)["episode_reward_mean"] >= 475


@pytest.mark.slow
@pytest.mark.parametrize(("name", "env", "interval", "budget"), [*CASES, APPO_ON_PENDULUM])
def test_it_solves_its_task_with_two_workers(name, env, interval, budget):
    means = greedy_means(name, env, interval, 2 * budget, episodes=20, seed=1, num_workers=2)
    assert_rises_to(SOLVED[env], means)


@pytest.mark.slow
def test_simple_q_learns_with_its_defaults():
    with fl.SimpleQ(CARTPOLE, seed=0, min_time_s_per_reporting=0) as simple_q:
        stop = {"episode_reward_mean": 150, "timesteps_total": 50_000}
        assert simple_q.run(stop, progress=False)["episode_reward_mean"] >= 150
