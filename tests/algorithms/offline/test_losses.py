"""Each offline loss and its gradient against slow code: row by row, in float64."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions as slow

import flowrl as fl

OBSERVATIONS = spaces.Box(-9, 9, (3,))
DISCRETE, BOX = spaces.Discrete(3, start=-1), spaces.Box(np.float32([-2, 0]), np.float32([2, 1]))
ROWS, GAMMA = 12, 0.9
both_spaces = pytest.mark.parametrize("space", [DISCRETE, BOX], ids=["discrete", "box"])


@pytest.fixture(params=[False, True], ids=["plain", "replayed"])
def make(request):
    """A policy with weights far from their start, and a target that differs from them."""

    def make(policy_class, space, **config):
        model = {"fcnet_hiddens": [5], "fcnet_activation": "tanh"}
        config |= {"model": model, "compile": request.param}
        policy, rng = policy_class(OBSERVATIONS, space, config, seed=0), np.random.default_rng(1)
        for model in (policy.model, policy.target_model) if policy.has_target else (policy.model,):
            for parameter in model.parameters():
                parameter.data.copy_(torch.tensor(rng.normal(0, 0.5, parameter.shape)))
        return policy

    return make


def transitions(space):
    rng = np.random.default_rng(2)
    actions = rng.integers(-1, 2, ROWS)
    if space is BOX:
        actions = np.float32([BOX.low, BOX.high, *rng.uniform(BOX.low, BOX.high, (ROWS - 2, 2))])
    return fl.SampleBatch(
        obs=rng.standard_normal((ROWS, 3), np.float32),
        new_obs=rng.standard_normal((ROWS, 3), np.float32),
        actions=actions,
        rewards=2 * rng.standard_normal(ROWS, np.float32),
        value_targets=3 * rng.standard_normal(ROWS, np.float32),
        terminateds=np.arange(ROWS) % 4 == 3,
        truncateds=np.arange(ROWS) == 5,
    )


def exact(model):
    return {name: p.detach().double().requires_grad_() for name, p in model.named_parameters()}


def rows_of(columns):
    tensors = {name: torch.tensor(np.float64(column)) for name, column in columns.items()}
    return [{name: column[i] for name, column in tensors.items()} for i in range(ROWS)]


def network(weights, name, *inputs):
    x = torch.cat(inputs)
    for layer in range(2):
        prefix = f"{name}.layers.{layer}."
        x = weights[prefix + "weight"] @ (x.tanh() if layer else x) + weights[prefix + "bias"]
    return x


def assert_same(policy, columns, losses, weights, update="loss"):
    """`losses` has a term for each row."""
    update, loss = policy.updates[update], sum(losses) / ROWS
    names = {id(parameter): name for name, parameter in policy.model.named_parameters()}
    trained = [weights[names[id(p)]] for g in update.optimizer.param_groups for p in g["params"]]
    expected = torch.cat([part.ravel() for part in torch.autograd.grad(loss, trained)])
    for _ in range(2):  # A replay follows the recording.
        gradient, stats = update.gradients(columns)
        assert stats["total_loss"] == pytest.approx(loss.item(), rel=1e-4)
        np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=2e-5 * expected.abs().max())


def log_likelihood(weights, space, row):
    outputs = network(weights, "actor", row["obs"])
    if space is DISCRETE:
        return outputs.softmax(0)[int(row["actions"]) + 1].log()
    middle, half = torch.tensor([0.0, 0.5]), torch.tensor([2.0, 0.5])
    gaussian = slow.Normal(middle + half * outputs, half * weights["log_std"].exp())
    return gaussian.log_prob(row["actions"]).sum()


@both_spaces
@pytest.mark.parametrize(("policy", "config"), [(fl.BCPolicy, {}), (fl.MARWILPolicy, {"beta": 0})])
def test_behaviour_cloning(make, space, policy, config):
    policy, batch = make(policy, space, **config), transitions(space)
    weights = exact(policy.model)
    assert not any(name.startswith("critic") for name in weights)
    losses = [-log_likelihood(weights, space, row) for row in rows_of(batch)]
    only = fl.SampleBatch(obs=batch["obs"], actions=batch["actions"])
    assert_same(policy, policy.prepare(only), losses, weights)


@both_spaces
def test_marwil(make, space):
    policy = make(fl.MARWILPolicy, space, beta=2, vf_coeff=0.3, max_weight=3)
    policy.mean_square.fill_(4)
    batch, weights, losses, uncapped = transitions(space), exact(policy.model), [], []
    for row in rows_of(batch):
        advantage = row["value_targets"] - network(weights, "critic", row["obs"])[0]
        uncapped.append(math.exp(2 * advantage.item() / math.sqrt(4)))
        imitation = -min(uncapped[-1], 3) * log_likelihood(weights, space, row)
        losses.append(imitation + 0.3 * advantage**2 / 2)
    assert min(uncapped) < 3 < max(uncapped)
    assert_same(policy, policy.prepare(batch), losses, weights)


def test_marwils_scale_is_a_plain_mean_of_squared_advantages_and_then_a_moving_one(make):
    policy = make(fl.MARWILPolicy, DISCRETE, lr=0, moving_average_sqd_adv_norm_update_rate=0.4)
    batch, weights, scales = transitions(DISCRETE), exact(policy.model), []
    values = np.float32([network(weights, "critic", row["obs"]).item() for row in rows_of(batch)])
    for advantage in (2, 4, 1):
        policy.learn_on_batch(fl.SampleBatch(batch, value_targets=values + advantage))
        scales.append(policy.mean_square.item())
    assert scales == pytest.approx([4, (4 + 16) / 2, 0.6 * 10 + 0.4 * 1], rel=1e-4)


def unit(action):
    """From `BOX` to [−1, 1]."""
    return torch.stack([action[0] / 2, 2 * action[1] - 1])


def q_values(weights, obs, action):
    return [network(weights, f"critics.{i}", obs, action)[0] for i in range(2)]


def backed_up(row, later):
    return row["rewards"] + (0 if row["terminateds"] else GAMMA * later.detach())


def test_iql(make):
    policy = make(fl.IQLPolicy, BOX, gamma=GAMMA, expectile=0.8, beta=2, max_weight=1.5)
    with torch.no_grad():  # So that the advantages have both signs.
        policy.model.value.layers[1].bias += policy.infer(
            lambda rows: (
                torch.minimum(*policy.q_values(policy.target_model, rows["obs"], rows["actions"]))
                - policy.model.value(rows["obs"])[:, 0]
            ),
            policy.prepare(transitions(BOX)),
        ).mean()
    batch, weights, target = transitions(BOX), exact(policy.model), exact(policy.target_model)
    losses, advantages = [], []
    for row in rows_of(batch):
        obs, action = row["obs"], unit(row["actions"])
        wanted = backed_up(row, network(weights, "value", row["new_obs"])[0])
        critics = sum((q - wanted) ** 2 for q in q_values(weights, obs, action)) / 2
        advantage = min(q_values(target, obs, action)).detach() - network(weights, "value", obs)[0]
        value = (0.8 if advantage > 0 else 0.2) * advantage**2
        mean, log_std = network(weights, "actor", obs).chunk(2)
        likelihood = slow.Normal(mean.tanh(), log_std.clamp(-5, 2).exp()).log_prob(action).sum()
        advantages.append(advantage.item())
        losses.append(critics + value - min(math.exp(2 * advantages[-1]), 1.5) * likelihood)
    assert min(advantages) < 0 and math.exp(2 * max(advantages)) > 1.5
    assert_same(policy, policy.prepare(batch), losses, weights)


def squashed(weights, obs, noise):
    """An action of the policy, and its density by the change of variables."""
    mean, log_std = network(weights, "actor", obs).chunk(2)
    u = mean + log_std.exp() * noise
    densities = slow.Normal(mean, log_std.exp()).log_prob(u).exp() * u.cosh() ** 2
    return u.tanh(), densities.prod()


def test_cqls_critics(make):
    policy = make(fl.CQLPolicy, BOX, gamma=GAMMA, min_q_weight=3, num_actions=4)
    batch, weights, target = transitions(BOX), exact(policy.model), exact(policy.target_model)
    columns, losses = policy.prepare(batch), []
    for row in rows_of(columns | batch.columns):
        obs, new_obs = row["obs"], row["new_obs"]
        next_action, _ = squashed(weights, new_obs, row["next_noise"])
        wanted = backed_up(row, min(q_values(target, new_obs, next_action)))
        drawn = [(action, 1 / 4) for action in row["uniform_actions"]]
        drawn += [squashed(weights, obs, noise) for noise in row["action_noise"]]
        for critic, q in enumerate(q_values(weights, obs, unit(row["actions"]))):
            integral = sum(q_values(weights, obs, a)[critic].exp() / p for a, p in drawn) / 8
            losses.append((q - wanted) ** 2 / 2 + 3 * (integral.log() - q))
    assert_same(policy, columns, losses, weights, "critic")


def test_cqls_actor_and_temperature(make):
    policy = make(fl.CQLPolicy, BOX)
    columns, weights, losses = policy.prepare(transitions(BOX)), exact(policy.model), []
    log_alpha = weights["actor.log_alpha"]
    for row in rows_of(columns):
        action, density = squashed(weights, row["obs"], row["noise"])
        actor = log_alpha.exp().item() * density.log() - min(q_values(weights, row["obs"], action))
        losses.append(actor + log_alpha * (-density.log().item() + 2))
    assert_same(policy, columns, losses, weights, "actor")


def test_cqls_drawn_actions_estimate_the_integral():
    """With the same Q everywhere, log ∫ exp Q da − Q is the log of the volume of [−1, 1]²."""
    config = {"num_actions": 500, "model": {"fcnet_hiddens": [5]}}
    policy = fl.CQLPolicy(OBSERVATIONS, BOX, config, seed=0)
    for parameter in policy.model.parameters():
        parameter.data.zero_()
    columns = policy.prepare(transitions(BOX))
    uniform = columns["uniform_actions"]
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 0, 1), abs=0.02)
    _, stats = policy.updates["critic"].gradients(columns)
    assert stats["cql_loss"] / 2 == pytest.approx(math.log(4), abs=0.05)


def test_discrete_cql(make):
    policy = make(fl.DiscreteCQLPolicy, DISCRETE, gamma=GAMMA, min_q_weight=3, dueling=False)
    batch, weights, target = transitions(DISCRETE), exact(policy.model), exact(policy.target_model)
    (name,) = {key.partition(".layers")[0] for key in weights}
    losses, disagreements = [], 0
    for row in rows_of(batch):
        later, best = network(target, name, row["new_obs"]), network(weights, name, row["new_obs"])
        disagreements += later.argmax() != best.argmax()
        values = network(weights, name, row["obs"])
        q = values[int(row["actions"]) + 1]
        td_error = q - backed_up(row, later[best.argmax()])
        losses.append(td_error**2 / 2 + 3 * (values.exp().sum().log() - q))
    assert disagreements
    assert_same(policy, policy.prepare(batch), losses, weights)
