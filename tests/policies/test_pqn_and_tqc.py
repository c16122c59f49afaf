"""Their losses and gradients against slow code: row by row, in float64, from the weights alone."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import flowrl as fl

BOX = spaces.Box(-1, 1, (2,))
ROWS, GAMMA = 9, 0.9
ENDS = (2, 5, 8)  # Terminated, truncated, and cut by the fragment's end.


def make(vector, kind, observations, actions, **config):
    config |= {"gamma": GAMMA, "model": {"fcnet_hiddens": [5], "fcnet_activation": "tanh"}}
    policy, rng = kind(observations, actions, config, seed=0), np.random.default_rng(1)
    for model in (policy.model, policy.target_model) if policy.has_target else (policy.model,):
        vector(model, rng.normal(0, 0.7, policy.weights.size))
    return policy


def transitions(observe, **more):
    rng, rows = np.random.default_rng(2), np.arange(ROWS)
    obs = observe(rng).astype(np.float32)
    new_obs = np.roll(obs, -1, axis=0)
    new_obs[list(ENDS)] = observe(rng)[:3]
    rewards = rng.normal(0, 1, ROWS).astype(np.float32)
    ends = {"terminateds": rows == 2, "truncateds": rows == 5}
    return fl.SampleBatch(obs=obs, new_obs=new_obs, rewards=rewards, **ends, **more)


def exact(model):
    return {name: p.detach().double().requires_grad_() for name, p in model.named_parameters()}


def rows_of(columns):
    return [{k: torch.tensor(np.float64(v[i])) for k, v in columns.items()} for i in range(ROWS)]


def network(weights, name, x):
    x = weights[f"{name}.layers.0.weight"] @ x + weights[f"{name}.layers.0.bias"]
    if f"{name}.norms.0.weight" in weights:
        x = (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt()
        x = x * weights[f"{name}.norms.0.weight"] + weights[f"{name}.norms.0.bias"]
    return weights[f"{name}.layers.1.weight"] @ x.tanh() + weights[f"{name}.layers.1.bias"]


def assert_same(update, columns, losses, weights, trains=""):
    gradient, stats = update.gradients(columns)
    loss = sum(losses) / ROWS
    trained = [tensor for name, tensor in weights.items() if name.startswith(trains)]
    expected = torch.cat([part.ravel() for part in torch.autograd.grad(loss, trained)]).numpy()
    assert np.abs(expected).max() > 0.01
    assert stats["total_loss"] == pytest.approx(loss.item(), rel=1e-4)
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=2e-5)
    return stats


@pytest.mark.parametrize("lambda_", [0, 0.65, 1])
def test_pqn(vector, lambda_):
    def observe(rng):
        masks = 1 - np.eye(3)[rng.integers(3, size=ROWS)]
        return np.hstack([masks, rng.normal(size=(ROWS, 2))])

    space = spaces.Dict(action_mask=spaces.MultiBinary(3), x=spaces.Box(-9, 9, (2,)))
    policy = make(vector, fl.PQNPolicy, space, spaces.Discrete(3, start=1), lambda_=lambda_)
    batch = transitions(observe, actions=np.arange(ROWS) % 3 + 1)
    weights, losses, target = exact(policy.model), [], None
    for i, row in reversed(list(enumerate(rows_of(batch)))):
        best = network(weights, "actor", row["new_obs"])[row["new_obs"][:3] > 0].max().item()
        later = best if i in ENDS else lambda_ * target + (1 - lambda_) * best
        target = row["rewards"] + GAMMA * (1 - row["terminateds"]) * later
        losses.append(
            (network(weights, "actor", row["obs"])[int(row["actions"]) - 1] - target) ** 2
        )
    assert not policy.has_target
    assert_same(policy.updates["loss"], policy.prepare(batch), losses, weights)


def quantiles(weights, critics, obs, action):
    return [network(weights, f"critics.{i}", torch.cat([obs, action])) for i in range(critics)]


def squashed(weights, obs, noise):
    mean, log_std = network(weights, "actor", obs).chunk(2)
    gaussian = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
    raw = mean + gaussian.scale * noise
    return raw.tanh(), (gaussian.log_prob(raw) + 2 * raw.cosh().log()).sum()


def quantile_huber(fraction, error):
    huber = error**2 / 2 if abs(error) <= 1 else abs(error) - 0.5
    return abs(fraction - float(error < 0)) * huber


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize(("critics", "count", "dropped"), [(3, 4, 1), (1, 1, 0)])
def test_tqc(vector, critics, count, dropped, replayed):
    sizes = {"n_critics": critics, "n_quantiles": count, "top_quantiles_to_drop_per_net": dropped}
    policy = make(vector, fl.TQCPolicy, spaces.Box(-9, 9, (3,)), BOX, **sizes)
    uniform = np.random.default_rng(3).random((4, ROWS), np.float32)
    more = {"weights": uniform[2], "discounts": uniform[3]} if replayed else {}
    batch = transitions(lambda rng: rng.normal(size=(ROWS, 3)), actions=uniform[:2].T, **more)
    columns, weights, old = policy.prepare(batch), exact(policy.model), exact(policy.target_model)
    log_alpha, critic_losses, actor_losses, errors = weights["actor.log_alpha"], [], [], []
    for row in rows_of(columns):
        action, log_prob = squashed(weights, row["new_obs"], row["next_noise"])
        pooled = sorted(torch.cat(quantiles(old, critics, row["new_obs"], action)).tolist())
        discount = (1 - row["terminateds"]) * row.get("discounts", GAMMA)
        targets = [
            (row["rewards"] + discount * (z - log_alpha.exp() * log_prob)).item()
            for z in pooled[: critics * (count - dropped)]
        ]
        own = quantiles(weights, critics, row["obs"], row["actions"])
        terms = [
            quantile_huber((2 * m + 1) / (2 * count), y - z[m])
            for z in own
            for m in range(count)
            for y in targets
        ]
        critic_losses.append(row.get("weights", 1) * sum(terms) / len(terms))
        errors.append(torch.cat(own).mean().item() - np.mean(targets))

        action, log_prob = squashed(weights, row["obs"], row["noise"])
        q = torch.cat(quantiles(weights, critics, row["obs"], action)).mean()
        alpha_loss = -log_alpha * (log_prob.item() - 2)
        actor_losses.append(log_alpha.exp().item() * log_prob - q + alpha_loss)
    assert min(np.abs(errors)) < 1 < max(np.abs(errors))  # Both parts of Huber's loss.
    stats = assert_same(policy.updates["critic"], columns, critic_losses, weights, "critics")
    assert stats["td_error"] == pytest.approx(errors, abs=1e-4)
    assert_same(policy.updates["actor"], columns, actor_losses, weights, "actor")


def test_tqc_must_keep_some_quantiles():
    with pytest.raises(fl.ConfigError, match="must be less than n_quantiles"):
        fl.TQCPolicy(BOX, BOX, {"n_quantiles": 2})
