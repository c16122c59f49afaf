"""Learning on real PettingZoo games."""

import functools

import numpy as np
import pytest

import flowrl as fl

MODEL = {"fcnet_hiddens": [64, 64]}


def random_returns(env, episodes):
    rng, returns = np.random.default_rng(0), np.zeros(episodes)
    for episode in range(episodes):
        env.reset(seed=episode)
        while env.agents:
            actions = {agent: rng.integers(env.action_space(agent).n) for agent in env.agents}
            returns[episode] += sum(env.step(actions)[1].values())
    return returns


@pytest.mark.slow
def test_a_shared_policy_beats_random_play_at_simple_spread():
    make = pytest.importorskip("mpe2.simple_spread_v4").parallel_env
    settings = {
        "num_envs_per_worker": 8,
        "train_batch_size": 1000,
        "sgd_minibatch_size": 500,
        "num_sgd_iter": 6,
        "lr": 2e-3,
        "gamma": 0.9,
        "reward_scaling": True,
        "observation_filter": "MeanStdFilter",
    }
    with fl.PPO(lambda: make(), seed=0, model=MODEL, **settings) as ppo:
        while ppo.train()["timesteps_total"] < 60_000:
            pass
        learned = np.array(ppo.evaluate(200)["episode_rewards"])
    at_random = random_returns(make(), 200)
    print(f"learned {learned.mean():.1f}, at random {at_random.mean():.1f}")
    standard_error = np.sqrt((learned.var() + at_random.var()) / 200)
    assert learned.mean() - at_random.mean() > 5 * standard_error


def outcomes_against_random(agent, env, games):
    """The share of wins and of losses, moving first in every other game."""
    rng, outcomes = np.random.default_rng(0), np.zeros(games)
    for game in range(games):
        env.reset(seed=game)
        for player in env.agent_iter():
            obs, reward, terminated, truncated, _ = env.last()
            is_ours = player == env.possible_agents[game % 2]
            outcomes[game] += reward * is_ours
            if terminated or truncated:
                env.step(None)
            elif is_ours:
                env.step(agent.compute_action(obs, policy_id="main"))
            else:
                env.step(rng.choice(np.flatnonzero(obs["action_mask"])))
    return (outcomes > 0).mean(), (outcomes < 0).mean()


def against(opponents):
    def mapping(agent_id, episode):
        pairing, seat = divmod(episode.episode_id, 2)
        return "main" if agent_id == f"player_{seat + 1}" else opponents[pairing % len(opponents)]

    return mapping


@pytest.mark.slow
def test_self_play_against_snapshots_beats_random_play_at_tic_tac_toe():
    make = functools.partial(pytest.importorskip("pettingzoo").make, "aec", "classic/tictactoe_v3")
    settings = {"num_envs_per_worker": 16, "train_batch_size": 1024, "num_sgd_iter": 6, "lr": 2e-3}
    with fl.PPO(
        lambda: make(), policies=["main"], seed=0, model=MODEL, entropy_coeff=0.02, **settings
    ) as ppo:
        snapshots = {}
        for generation in range(8):
            weights = snapshots[f"v{generation}"] = ppo.get_weights()["main"]
            mapping = against(list(snapshots))
            ppo.add_policy(
                f"v{generation}", weights=weights, train=False, policy_mapping_fn=mapping
            )
            for _ in range(10):
                ppo.train()
        wins, losses = outcomes_against_random(ppo, make(), 500)
        for name, weights in snapshots.items():
            np.testing.assert_equal(ppo.get_weights()[name], weights)
    print(f"wins {wins:.3f}, losses {losses:.3f}")
    assert wins > 0.75  # Random play wins 44% and loses 44%.
    assert losses < 0.15
