"""State-dependent noise: its distribution, how long it is held, and who may have it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import flowrl as fl

OBSERVATIONS, BOX = spaces.Box(-1, 1, (3,)), spaces.Box(np.float32([-2, 0]), np.float32([2, 1]))
OBS = np.float32([0.5, -1, 0.25])
CENTER, REACH = np.array([[0, 0.5], [2, 0.5]])
MODEL = {"fcnet_hiddens": [6], "fcnet_activation": "tanh", "use_sde": True, "sde_sample_freq": 4}
each_policy = pytest.mark.parametrize("kind", [fl.SACPolicy, fl.TQCPolicy, fl.PPOPolicy])


class Still(gym.Env):
    """Always looks the same, in episodes of ten steps."""

    observation_space, action_space = OBSERVATIONS, BOX

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return OBS, {}

    def step(self, action):
        self.steps += 1
        return OBS, 0, False, self.steps == 10, {}


def config(kind):
    return {"model": MODEL} | ({} if kind is fl.PPOPolicy else {"random_timesteps": 0})


def randomised(policy):
    """Gives the features, the mean and σ for `OBS`, by slow code."""
    rng = np.random.default_rng(0)
    weights = {k: rng.normal(0, 0.5, np.shape(v)) for k, v in policy.get_weights().items()}
    weights["actor.log_std"] -= 1.5
    policy.set_weights(weights)
    z = np.tanh(weights["actor.layers.0.weight"] @ OBS + weights["actor.layers.0.bias"])
    mean = weights["actor.layers.1.weight"] @ z + weights["actor.layers.1.bias"]
    return z, mean, np.exp(weights["actor.log_std"])


def unsquashed(kind, actions):
    unit = (np.array(actions) - CENTER) / REACH
    return unit if kind is fl.PPOPolicy else np.arctanh(unit)


@each_policy
def test_actions_are_gaussian_with_the_variance_of_the_features_times_the_noise(kind):
    with fl.WorkerSet(Still, kind, policy_config=config(kind), seed=0) as workers:
        policy = workers.get_policy()
        z, mean, sigma = randomised(policy)
        behavior = workers.local_worker().apply(lambda w: w.behaviors["default_policy"])
        drawn = unsquashed(kind, behavior.act(np.tile(OBS, (4000, 1)), None, True, range(4000))[0])
    std = np.sqrt(z**2 @ sigma**2)
    assert drawn.mean(0) == pytest.approx(mean, abs=0.05)
    assert drawn.std(0) == pytest.approx(std, rel=0.05)
    outputs = policy.model.actor(torch.tensor(OBS)[None])[0].tolist()  # What a loss sees.
    assert outputs == pytest.approx([*mean, *np.log(std)], abs=1e-4)
    greedy = mean.clip(-1, 1) if kind is fl.PPOPolicy else mean
    assert unsquashed(kind, policy.compute_actions([OBS])[0]) == pytest.approx(greedy, abs=1e-4)


@each_policy
@pytest.mark.parametrize("num_workers", [0, 1])
def test_each_env_holds_its_noise_for_some_steps_or_to_its_episodes_end(kind, num_workers):
    sizes = {"num_workers": num_workers, "num_envs_per_worker": 2, "rollout_fragment_length": 3}
    with fl.WorkerSet(
        Still, kind, policy_config=config(kind), seed=0, backend="inline", **sizes
    ) as workers:
        fragments = fl.ParallelRollouts(workers).take(5)
    first, second = np.hstack([rows["actions"][:, 0].reshape(2, 3) for rows in fragments])
    for actions in (first, second):
        assert (np.flatnonzero(np.diff(actions)) + 1).tolist() == [4, 8, 10, 14]
    assert (first != second).all()


def test_held_noise_is_linear_in_the_features():
    policy = fl.PPOPolicy(OBSERVATIONS, BOX, {"model": MODEL}, seed=0)
    z, _, sigma = randomised(policy)
    matrix = np.random.default_rng(1).standard_normal((6, 2), np.float32)
    _, log_std, noise = policy.model.actor(*map(torch.tensor, (OBS[None], matrix[None]))).view(3, 2)
    assert (log_std.exp() * noise).tolist() == pytest.approx(z @ (sigma * matrix), rel=1e-4)


def test_ppos_rows_say_how_likely_their_actions_were():
    with fl.WorkerSet(Still, fl.PPOPolicy, policy_config={"model": MODEL}, seed=0) as workers:
        z, mean, sigma = randomised(workers.get_policy())
        rows, info = next(fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers)))
    loc, scale = map(torch.tensor, (CENTER + REACH * mean, REACH * np.sqrt(z**2 @ sigma**2)))
    expected = torch.distributions.Normal(loc, scale).log_prob(torch.tensor(rows["actions"]))
    assert rows["action_logp"] == pytest.approx(expected.sum(1).numpy(), abs=1e-3)
    assert info["default_policy"]["learner_stats"]["kl"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("kind", "reaches"), [(fl.SACPolicy, True), (fl.PPOPolicy, False)])
def test_the_variance_shapes_the_features_only_off_policy(kind, reaches):
    actor = kind(OBSERVATIONS, BOX, {"model": MODEL}, seed=0).model.actor
    actor(torch.tensor(OBS)[None])[:, 2:].sum().backward()
    assert actor.log_std.grad.abs().min() > 0
    assert bool(actor.layers[0].weight.grad.any()) == reaches


@pytest.mark.parametrize(("kind", "default"), [(fl.SACPolicy, -3), (fl.PPOPolicy, -1)])
def test_it_starts_lower_unless_told(kind, default):
    for given, start in [({}, default), ({"log_std_init": 0}, 0)]:
        policy = kind(OBSERVATIONS, BOX, {"model": MODEL | given})
        assert (policy.get_weights()["actor.log_std"] == start).all()


class Subclassed(fl.PPOPolicy):
    """Its workers sample from what `forward` gives, which holds nothing."""

    def make_model(self):
        own = type("Own", (fl.ActorCritic,), {})
        return own(self.observation_space, self.action_space, self.config.model)


@pytest.mark.parametrize(
    ("kind", "actions", "more", "message"),
    [
        (fl.TD3Policy, BOX, {}, "use_sde needs the built-in Gaussian actor"),
        (fl.DQNPolicy, spaces.Discrete(2), {}, "use_sde needs the built-in Gaussian actor"),
        (Subclassed, BOX, {}, "use_sde needs the built-in Gaussian actor"),
        (fl.PPOPolicy, spaces.Tuple([BOX, spaces.Discrete(2)]), {}, "needs continuous actions"),
        (fl.PPOPolicy, BOX, {"use_lstm": True}, "cannot go with use_lstm"),
        (fl.PPOPolicy, BOX, {"vf_share_layers": True}, "or vf_share_layers"),
    ],
)
def test_where_it_cannot_work_it_is_refused(kind, actions, more, message):
    with pytest.raises(fl.ConfigError, match=message):
        kind(OBSERVATIONS, actions, {"model": MODEL | more})
