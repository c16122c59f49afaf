"""The compiled path gives what the plain one gives."""

import itertools
import sys

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn import functional as F

import flowrl as fl
from flowrl.fast import native
from flowrl.fast.native.with_torch import run_beside_torch
from flowrl.fast.recording import replay
from flowrl.fast.recording.proof import prove
from flowrl.learning.update import Update

pytestmark = pytest.mark.filterwarnings("error")


def mlp(*sizes, activation=nn.Tanh):
    pairs = [(nn.Linear(*pair), activation()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*pairs))[:-1])


def updating(modules, loss, lr, **options):
    optimizer = torch.optim.Adam(nn.ModuleList(modules).parameters(), lr, eps=1e-3)
    return Update(loss, optimizer, **options)


def columns(count, seed):
    rng = np.random.default_rng(seed)
    shapes = {"obs": (4,), "new_obs": (4,), "force": (2,), "gain": (), "rewards": ()}
    return {name: rng.normal(size=(count, *shape)) for name, shape in shapes.items()} | {
        "actions": rng.integers(3, size=count),
        "ended": rng.random(count) < 0.3,
        "pixels": rng.integers(256, size=(count, 2, 8, 8), dtype=np.uint8),
    }


def pick(values, batch):
    return values.gather(1, batch["actions"][:, None])[:, 0]


def surrogate(log_ratio, batch, clip):
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -torch.min(ratio * batch["gain"], clipped * batch["gain"]).mean()


def categorical_ppo(coefficient):
    actor, critic = mlp(4, 64, 64, 3), mlp(4, 64, 64, 1)

    def loss(batch):
        log_p = actor(batch["obs"]).log_softmax(-1)
        entropy = -(log_p.exp() * log_p).sum(-1).mean()
        value = F.mse_loss(critic(batch["obs"]).squeeze(-1), batch["rewards"])
        total = surrogate(pick(log_p, batch) + 1, batch, 0.2) + value - coefficient * entropy
        return total, {"entropy": entropy, "positive": (batch["gain"] > 0).float().mean()}

    return [actor, critic], loss


def gaussian_ppo(coefficient):
    actor, log_std = mlp(4, 16, 2), nn.ParameterList([torch.zeros(2)])

    def loss(batch):
        scaled = (batch["force"] - actor(batch["obs"])) / log_std[0].exp()
        log_p = (-0.5 * scaled**2 - log_std[0]).sum(-1)
        return surrogate(log_p + 1, batch, coefficient), {"log_std": log_std[0][0]}

    return [actor, log_std], loss


def double_q(coefficient):
    online, target = mlp(4, 32, 3, activation=nn.ReLU), mlp(4, 8, 3).requires_grad_(False)

    def loss(batch):
        with torch.no_grad():
            best = online(batch["new_obs"]).masked_fill(batch["obs"][:, :3] > 1, -1e9).max(1)[1]
            future = target(batch["new_obs"])[torch.arange(len(best)), best]
            goal = batch["rewards"] + torch.where(batch["ended"], 0.0, coefficient * future)
        chosen = (online(batch["obs"]) * F.one_hot(batch["actions"], 3)).sum(1)
        return F.huber_loss(chosen, goal), {"td_error": chosen - goal, "best": best}

    return [online, target], loss


def c51(coefficient):
    model, support = mlp(4, 16, 33), torch.linspace(-5, 5, 11)

    def loss(batch):
        each = torch.arange(len(batch["obs"]))
        with torch.no_grad():
            future = model(batch["new_obs"]).view(-1, 3, 11).softmax(-1)
            future = future[each, (future * support).sum(-1).argmax(-1)]
            moved = batch["rewards"][:, None] + coefficient * ~batch["ended"][:, None] * support
            place = moved.clamp(-5, 5) + 5
            low = place.floor().clamp(max=9)
            goal = torch.zeros_like(future)
            goal.scatter_add_(1, low.long(), future * (low + 1 - place))
            goal = goal.scatter_add(1, low.long() + 1, future * (place - low))
        log_p = model(batch["obs"]).view(-1, 3, 11).log_softmax(-1)[each, batch["actions"]]
        return -(goal * log_p).sum(-1).mean()

    return [model], loss


def sac(coefficient):
    actor = mlp(4, 96, 4, activation=nn.ReLU)
    critics = [mlp(6, width, 1, activation=nn.ELU) for width in (95, 96)]

    def loss(batch):
        mean, log_std = actor(batch["obs"]).chunk(2, -1)
        noise = torch.randn_like(mean)
        raw = mean + log_std.clamp(-5, 2).exp() * noise
        log_p = (-0.5 * noise.square() - log_std + 2 * (raw + F.softplus(-2 * raw))).sum(-1)
        values = torch.stack([q(torch.cat([batch["obs"], raw.tanh()], -1)) for q in critics])
        return (coefficient * log_p - values.amin(0)[:, 0]).mean()

    return [actor, *critics], loss


def convolutional(coefficient):
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.2), nn.LayerNorm(36), nn.Linear(36, 3)),
    )
    return [model], lambda batch: F.cross_entropy(model(batch["pixels"] / 255), batch["actions"])


def recurrent(coefficient):
    cell, layer, gated = nn.LSTMCell(4, 8), nn.LSTM(8, 8), nn.GRU(8, 1)

    def loss(batch):
        state, outputs = [torch.zeros(len(batch["obs"]) // 4, 8)] * 2, []
        for obs, ended in zip(batch["obs"].chunk(4), batch["ended"].chunk(4), strict=True):
            state = cell(obs, [part * ~ended[:, None] for part in state])
            outputs.append(state[0])
        values = gated(layer(torch.stack(outputs))[0])[0]
        return F.smooth_l1_loss(values.flatten(), batch["rewards"], beta=0.5)

    return [cell, layer, gated], loss


def with_distributions(coefficient):
    model = mlp(4, 16, 7)

    def loss(batch):
        logits, mean, spread = model(batch["obs"]).split([3, 2, 2], -1)
        choice = distributions.Categorical(logits=logits)
        force = distributions.Normal(mean, spread.exp())
        log_p = choice.log_prob(batch["actions"]) + force.log_prob(batch["force"]).sum(-1)
        total = torch.tensor(0.0)
        total += distributions.kl_divergence(force, distributions.Normal(0.0, 1.0)).mean()
        total -= (log_p * batch["gain"]).mean() + coefficient * choice.entropy().mean()
        return total + force.rsample().square().mean()

    return [model], loss


@pytest.fixture(params=["chosen kernels", "torch's alone, as on a GPU"])
def kernels(request, monkeypatch):
    if request.param != "chosen kernels":
        monkeypatch.setattr("flowrl.fast.recording.kernels.native_calls", lambda *_: None)
        monkeypatch.setattr("flowrl.fast.recording.recorder.decomposition_of", lambda *_: None)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("count", [8, 256])
@pytest.mark.parametrize(
    "make",
    [
        categorical_ppo,
        gaussian_ppo,
        double_q,
        c51,
        sac,
        convolutional,
        recurrent,
        with_distributions,
    ],
)
@pytest.mark.parametrize("tier", ["proof", "script"])
def test_training_is_the_same(tier_of, make, count, tier):
    def train(compile):
        torch.default_generator.manual_seed(0)
        coefficient = torch.zeros(())
        modules, loss = make(coefficient)
        unproved = lambda batch: sys.getsizeof(0) and loss(batch)  # noqa: E731
        chosen = loss if tier == "proof" else unproved
        update = updating(modules, chosen, 0.0, grad_clip=0.5, compile=compile)
        results = []
        for index in range(5):
            update.optimizer.param_groups[0]["lr"] = 0.01 / (1 + index)
            coefficient.fill_(0.1 * (1 + index))
            results.append(update.step(columns(count, index)))
        assert tier_of(update) == (tier if compile else "plain"), update.obstacle()
        weights = nn.utils.parameters_to_vector(update.objective.parameters)
        return [*results, {"weights": weights.detach().numpy()}]

    for compiled, plain in zip(train(True), train(False), strict=True):
        assert compiled.keys() == plain.keys()
        for name in plain:
            np.testing.assert_allclose(compiled[name], plain[name], rtol=1e-4, atol=1e-5)


def in_place_on_views(x, b):
    y = x.clone()
    y[:, 0] = 2.0
    y[:, 1:] *= x[:, :1]
    y.t_()
    return y.masked_fill_(y > 1, 0.5).t()


def shifted_over_itself(x, b):
    y = b["obs"].clone()
    y[:-1, 1:] = y[1:, :-1]
    y[1:, 0] += y[:-1, 0]
    return x * y


EXPRESSIONS = [
    in_place_on_views,
    shifted_over_itself,
    lambda x, b: x + (x == 1j),
    lambda x, b: torch.add(x, x.t()[:1].t(), alpha=3) + torch.rsub(x, 2, alpha=2) - 1 / (2 + x * x),
    lambda x, b: x**3 + x**2 + x**1 + 2**x + x.abs().add(1).pow(-0.5),
    lambda x, b: x * b["actions"][:, None] + (b["actions"] / 2 + b["actions"] // 2)[:, None],
    lambda x, b: x * (b["actions"] * 0.5 + (b["actions"] > 0.5) + (1 - b["actions"]))[:, None],
    lambda x, b: x * (b["ended"] * 2 + b["ended"].exp() + (b["ended"] + b["ended"]))[:, None],
    lambda x, b: x * (b["pixels"] + 200)[:, 0, 0, :4] + b["ended"].sum() * x.mean(),
    lambda x, b: x.double().cumsum(1).float() + x.bfloat16() * 0 + x.flip(0).roll(1, 1),
    lambda x, b: x.clamp(min=0) + x.clamp(max=0.1) + x.clamp(x.mean(), x.max()) + x.relu(),
    lambda x, b: x.sum(0) + x.mean((0, 1)) + x.t().sum(1) + x.view(-1, 2, 2).sum(1).mean(),
    lambda x, b: x.amax(0) + x.amax(1, keepdim=True) + x.min(1, True)[0] + x.argmax(0) + x.argmax(),
    lambda x, b: x.log_softmax(0) + x.t().log_softmax(0).t() + x.logsumexp(1, True) + x.sigmoid(),
    lambda x, b: x.gather(1, b["actions"][:, None].expand(-1, 6)) + x.t().sort(0)[0][:1].t(),
    lambda x, b: x.gather(0, b["actions"][:2, None]) + x[::2, 1:3].sum() + x[-1, -1],
    lambda x, b: torch.addmm(x[0], x, x[:4], beta=2) + x[:, :1] @ x[:1] + (x @ x[0])[:, None],
    lambda x, b: torch.einsum("bi,bj->bij", x, x).std(1) + F.gelu(x) + F.normalize(x),
    lambda x, b: F.mse_loss(x, b["obs"], reduction="sum") + F.l1_loss(x, b["obs"]),
    lambda x, b: F.huber_loss(b["obs"], x, reduction="none", delta=0.3),
    lambda x, b: F.smooth_l1_loss(x, b["obs"], reduction="none", beta=0.3),
    lambda x, b: torch.cat([x, x[:0], b["pixels"][:, 0, 0, :4]]),
    lambda x, b: x * ((x > 0) & ~b["ended"][:, None] | (x < -1)) + (2 + x * x).reciprocal(),
    lambda x, b: (
        x * (b["actions"] & 1 | ~b["actions"])[:, None] * (b["actions"] + 2**40 != 2**40)[0]
    ),
    lambda x, b: x.view(-1, 2, 2).gather(1, b["ended"].long()[:, None, None].expand(-1, 3, 2)),
    lambda x, b: x.clone().clamp_(max=0.2).mul_(x[0]) + x.clamp(0.3, -0.3) + x.floor() + x.ceil(),
    lambda x, b: (
        F.softplus(30 * x) + F.softplus(x, 2, 1) + x.abs().log1p() + x.softmax(1) * x.sign()
    ),
    lambda x, b: x.masked_fill(x < 0, -torch.inf).logsumexp(1).clamp(min=-9) + x.logsumexp((0, 1)),
    lambda x, b: torch.stack([x, b["obs"], x * x], -1) * (x > -1).all(1)[:, None, None],
    lambda x, b: x * ((b["actions"] >= 1) & (b["actions"] % 1 == 0) & (b["actions"] != 2))[:, None],
    lambda x, b: x * (b["actions"] + 2**24 > 2**24)[:, None] + x[0, 0].sum() + (x > -9).all(),
    lambda x, b: x[torch.arange(len(x)), b["actions"] - 2] + x.t()[b["actions"], b["actions"] // 2],
    lambda x, b: x[b["actions"][:1], b["actions"]] + x[b["actions"]][:, 0] + x[:, b["actions"]][0],
    lambda x, b: torch.where(x > 0, x.relu().sqrt(), torch.full_like(x, 3).mul_(x)),
]


@pytest.mark.parametrize("count", [6, 1100], ids=["few", "many"])
@pytest.mark.parametrize("expression", EXPRESSIONS, ids=range(len(EXPRESSIONS)))
def test_values_and_gradients_are_the_same(expression, count):
    def evaluate(compile):
        torch.default_generator.manual_seed(0)
        model = mlp(4, 4)

        def loss(batch):
            value = expression(model(batch["new_obs"]), batch)
            return value.square().mean(), {"value": value}

        update = updating([model], loss, 0.0, compile=compile)
        update.gradients(columns(count, 0))
        update.gradients(columns(count, 1))
        assert (update.obstacle() is None) == compile, update.obstacle()
        return update.gradients(columns(count, 2))

    (gradient, outputs), (plain_gradient, plain_outputs) = evaluate(True), evaluate(False)
    np.testing.assert_allclose(outputs["value"], plain_outputs["value"], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(gradient, plain_gradient, atol=1e-4 * abs(plain_gradient).max())


@pytest.mark.skipif(bool(native.missing), reason="The C kernels are missing.")
@pytest.mark.parametrize(
    ("name", "env"), [("PPO", "CartPole-v1"), ("PPO", "Pendulum-v1"), ("SimpleQ", "CartPole-v1")]
)
def test_a_built_in_loss_is_one_call_into_c(name, env):
    with fl.WorkerSet(
        env, getattr(fl, f"{name}Policy"), policy_config={"compile": True}
    ) as workers:
        fl.train_one_step(workers, fl.synchronous_parallel_sample(workers).rows(np.arange(32)))
        (update,) = workers.get_policy().updates.values()
        (proof,) = update.local.gradients.proofs.values()
    assert [step.func for step in proof.program.steps] == [run_beside_torch]


@pytest.mark.skipif(bool(native.missing), reason="The C kernels are missing.")
def test_a_loss_with_torchs_distributions_is_one_call_into_c():
    modules, loss = with_distributions(0.1)
    update = updating(modules, loss, 0.1, compile=True)
    for _ in range(2):
        update(columns(8, 0))
    (proof,) = update.local.gradients.proofs.values()
    assert sum(step.func is not run_beside_torch for step in proof.program.steps) <= 2


REPLAY = {"replay_buffer_config": {"learning_starts": 32}, "min_sample_timesteps_per_reporting": 48}
ON_POLICY = {"train_batch_size": 64}
LSTM = {"model": {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4, "fcnet_hiddens": [4]}}


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("PPO", "Pendulum-v1", ON_POLICY | {"kl_coeff": 0.2, "entropy_coeff": [[0, 0.1], [99, 0]]}),
        ("PPO", "CartPole-v1", ON_POLICY | LSTM),
        ("A2C", "CartPole-v1", {}),
        ("IMPALA", "CartPole-v1", {"num_workers": 0}),
        ("APPO", "CartPole-v1", {"num_workers": 0}),
        ("SimpleQ", "CartPole-v1", REPLAY),
        ("DQN", "CartPole-v1", REPLAY | {"num_atoms": 5, "noisy": True, "n_step": 2}),
        ("DQN", "CartPole-v1", REPLAY | LSTM),
        ("SAC", "Pendulum-v1", REPLAY | {"random_timesteps": 8}),
        ("TD3", "Pendulum-v1", REPLAY | {"random_timesteps": 8}),
    ],
)
def test_a_built_in_loss_is_proved_once_and_for_all(monkeypatch, name, env, settings):
    attempts = []
    monkeypatch.setattr(replay, "prove", lambda *args: attempts.append(1) or prove(*args))
    small = {"model": {"fcnet_hiddens": [8]}, "min_time_s_per_reporting": 0, "compile": True}
    with getattr(fl, name)(env, seed=0, **small | settings) as algorithm:
        for _ in range(3):
            algorithm.train()
    updates = algorithm.get_policy().updates.values()
    assert len(attempts) == sum(len(update.local.gradients.proofs) for update in updates) > 0


@pytest.mark.parametrize("action", [3, -1])
def test_an_index_out_of_range_raises_and_compiling_goes_on(tier_of, action):
    modules, loss = categorical_ppo(0.1)
    update = updating(modules, loss, 0.1, compile=True)
    for _ in range(2):
        update.step(columns(8, 0))
    with pytest.raises(RuntimeError, match="out of bounds"):
        update.step(columns(8, 0) | {"actions": np.array([0, 0, 0, action, 0, 0, 0, 0])})
    update.step(columns(8, 0))
    assert tier_of(update) == "proof"


def test_a_distribution_still_validates_its_arguments():
    model = mlp(4, 2)

    def loss(batch):
        return distributions.Normal(model(batch["obs"]), batch["force"]).mean.mean()

    update = updating([model], loss, 0.1, compile=True)
    for _ in range(2):
        update.step(columns(8, 0) | {"force": np.ones((8, 2))})
    with pytest.raises(ValueError, match="Expected parameter scale"):
        update.step(columns(8, 0))
