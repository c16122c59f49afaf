"""The losses of QMIX, VDN and MAPPO, against code that takes one agent and one step at a time."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from torch.nn import functional

import flowrl as fl
from flowrl.algorithms.qmix import Mixer

POLICY = fl.DEFAULT_POLICY_ID
LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}


def gradient(loss, model):
    found = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in found]).numpy()


def assert_same_loss(policy, rows, expected):
    """In value and in gradient. Gives the statistics."""
    columns = policy.prepare(rows.copy())
    loss, stats = policy.loss({name: torch.as_tensor(column) for name, column in columns.items()})
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    wanted = gradient(expected, policy.model)
    np.testing.assert_allclose(gradient(loss, policy.model), wanted, atol=1e-4 * abs(wanted).max())
    return stats


def features(policy, stored):
    return torch.as_tensor(policy.observations.features(stored[None]))


def mixed(model, values, state):
    """The paper's network: ELU(q |W1(s)| + b1(s)) |w2(s)| + V(s). VDN's is a sum."""
    if not hasattr(model, "mixer"):
        return sum(values)
    mixer, state = model.mixer, torch.as_tensor(state)
    first = mixer.first_weights(state).abs().view(len(values), -1)
    hidden = sum(value * weights for value, weights in zip(values, first, strict=True))
    hidden = functional.elu(hidden + mixer.first_bias(state))
    return hidden @ mixer.second_weights(state).abs() + mixer.second_bias(state)[0]


def q_values(policy, model, rows, obs):
    """By step and agent. Memory runs on through a sequence, for as long as an agent stays."""
    found, stored = {}, rows.get("state_in" if obs == "obs" else "state_out")
    for agent in range(policy.num_agents):
        for step in range(rows.count):
            seen = features(policy, rows[obs][step, agent])
            if stored is None:
                found[step, agent] = model(seen)[0]
                continue
            stays = rows["alive"][step, agent] and not rows["starts"][step, agent]
            if rows["resets"][step] or not stays:
                state = torch.as_tensor(stored[step, agent][None])
            q, state = model(seen, state)
            found[step, agent], state = q[0], state if rows["weights"][step] else state.detach()
    return found


def td_errors(policy, rows):
    config, online, target = policy.config, policy.model, policy.target_model
    now, later = q_values(policy, online, rows, "obs"), q_values(policy, target, rows, "new_obs")
    chooser = q_values(policy, online, rows, "new_obs") if config.double_q else later
    mask, errors = policy.observations.mask_slice, []
    for step in range(rows.count):
        values, next_values = torch.zeros(2, 3)
        values = list(values)
        for agent in np.flatnonzero(rows["alive"][step]):
            action = rows["actions"][step, agent] - policy.action_space.start
            values[agent] = now[step, agent][action]
        for agent in np.flatnonzero(rows["new_alive"][step]):
            seen = features(policy, rows["new_obs"][step, agent])[0]
            legal = [action for action in range(3) if mask is None or seen[mask][action]]
            best = max(legal, key=chooser[step, agent].__getitem__)
            next_values[agent] = later[step, agent][best].item()
        goal = float(rows["rewards"][step])
        if not rows["terminateds"][step]:
            discount = rows["discounts"][step] if "discounts" in rows else config.gamma
            goal += discount * mixed(target, next_values, rows["new_env_state"][step]).item()
        errors.append(mixed(online, values, rows["env_state"][step]) - goal)
    return torch.stack(errors)


@pytest.mark.parametrize("mixer", ["qmix", "vdn"])
@pytest.mark.parametrize(
    ("masks", "settings"),
    [
        (False, {}),
        (True, {"double_q": False, "n_step": 3}),
        (True, {"model": LSTM}),
        (False, {"model": LSTM, "replay_buffer_config": {"replay_burn_in": 2}}),
    ],
    ids=["plain", "masks-n-step", "masks-lstm", "burn-in"],
)
def test_qmix_and_vdn(small, crew, scramble, mixer, masks, settings):
    qmix = small("QMIX", crew(masks=masks), mixer=mixer, gamma=0.8, train_batch_size=80, **settings)
    policy, workers = scramble(qmix), qmix.workers
    buffer = qmix.config.make_buffer(workers, seed=0)
    for batch in fl.ParallelRollouts(workers).combine(fl.JoinAgents(workers)).take(16):
        buffer.add(fl.ComputeNStepReturns(workers)(batch))
    rows = buffer.replay().policy_batches[POLICY]
    assert rows["terminateds"].any() and rows["truncateds"].any()
    assert (rows["new_alive"] & ~rows["alive"]).any() and (rows["alive"] & ~rows["new_alive"]).any()
    errors = td_errors(policy, rows)
    weights = torch.as_tensor(rows["weights"]) if "weights" in rows else 1
    stats = assert_same_loss(policy, rows, (weights * errors.square()).mean())
    assert stats["td_error"].numpy() == pytest.approx(errors.detach().numpy(), abs=1e-3)


def test_vdn_by_hand():
    """Each agent's Q-values are its observation, and the mask rules out the better next action."""

    class Seen(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))

        def forward(self, obs):
            return self.scale * obs[:, 2:]

    class Mine(fl.QMIXPolicy):
        def make_model(self):
            return Seen()

    seen, config = (
        Dict(action_mask=MultiBinary(2), q=Box(0, 9, (2,))),
        {"mixer": "vdn", "gamma": 0.5},
    )
    team = {"state_space": Box(0, 1, (1,)), "num_agents": 2}
    rows = fl.SampleBatch(
        obs=np.float32([[[1, 1, 1, 2], [1, 1, 3, 4]]] * 3),
        actions=[[1, 0]] * 3,
        alive=[[True, True], [True, False], [True, True]],
        new_obs=np.float32(
            [[[1, 0, 2, 9], [1, 1, 4, 6]]] * 2 + [[[0, 0, 2, 9], [0, 0, 4, 6]]]  # No legal action.
        ),
        new_alive=[[True, True], [True, False], [True, True]],
        env_state=np.zeros((3, 1), np.float32),
        new_env_state=np.zeros((3, 1), np.float32),
        rewards=np.float32([2, 2, 2]),
        terminateds=[False] * 3,
    )
    with fl.Learner(Mine, seen, Discrete(2), policy_config=config, **team) as learner:
        errors = learner.get_policy().learn_on_batch(rows)["td_error"]
    assert errors.tolist() == [2 + 3 - (2 + (2 + 6) / 2), 2 - (2 + 2 / 2), 2 + 3 - 2]


def test_the_teams_value_never_falls_as_an_agents_rises(vector):
    mixer, rng = (
        Mixer(state_size=5, num_agents=4, embed=6, hypernet_embed=7),
        np.random.default_rng(0),
    )
    vector(mixer, rng.normal(size=len(vector(mixer))))
    values = torch.tensor(rng.normal(0, 3, (500, 4)), dtype=torch.float32, requires_grad=True)
    (slopes,) = torch.autograd.grad(
        mixer(values, torch.tensor(rng.normal(size=(500, 5)))).sum(), values
    )
    assert slopes.min() >= 0
    assert slopes.std(0).min() > 1  # It is no mere sum.


@pytest.mark.parametrize(("state", "masks", "model"), [(True, False, {}), (False, True, LSTM)])
def test_mappo(small, crew, scramble, state, masks, model):
    settings = {"gamma": 0.8, "lambda_": 0.7, "entropy_coeff": 0.1, "rollout_fragment_length": 24}
    mappo = small("MAPPO", crew(state, masks=masks), model=model, **settings)
    policy, workers = scramble(mappo), mappo.workers
    rows = fl.ComputeAdvantages(workers)(workers.local_worker().sample()).policy_batches[POLICY]
    ends, network = rows.trajectory_ends(), policy.model

    def value(row, prefix=""):
        seen = torch.as_tensor(rows[prefix + "env_state"][row][None])
        return network.critic(torch.cat([seen, features(policy, rows[prefix + "obs"][row])], 1))[
            0, 0
        ]

    advantages = np.zeros(rows.count + 1)
    for row in reversed(range(rows.count)):
        later = 0 if rows["terminateds"][row] else value(row, "new_").item()
        surprise = rows["rewards"][row] + 0.8 * later - value(row).item()
        advantages[row] = surprise + (0 if ends[row] else 0.8 * 0.7 * advantages[row + 1])
    assert rows["advantages"] == pytest.approx(advantages[:-1], abs=1e-4)

    targets = [advantages[row] + value(row).item() for row in range(rows.count)]
    rng, losses, clipped, memory = np.random.default_rng(1), [], 0, None
    policy.set_weights(
        {k: w + rng.normal(0, 0.3, w.shape) for k, w in policy.get_weights().items()}
    )
    for row in range(rows.count):
        seen = features(policy, rows["obs"][row])
        if model and (row % 4 == 0 or ends[row - 1]):
            memory = torch.as_tensor(rows["state_in"][row][None])
        logits, memory = network.run(network.actor, seen, memory)
        legal = [action for action in range(3) if not masks or seen[0, action]]
        log_p = logits[0, legal].log_softmax(0)
        taken = legal.index(rows["actions"][row] - policy.action_space.start)
        ratio = (log_p[taken] - float(rows["action_logp"][row])).exp()
        gain = min(ratio * advantages[row], ratio.clamp(0.8, 1.2) * advantages[row])
        clipped += bool(gain != ratio * advantages[row])
        entropy = -(log_p.exp() * log_p).sum()
        losses.append(-gain + 0.5 * (value(row) - targets[row]) ** 2 - 0.1 * entropy)
    assert clipped
    assert_same_loss(policy, rows, torch.stack(losses).mean())
