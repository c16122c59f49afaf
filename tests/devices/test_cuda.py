"""What only a real GPU shows: graphs, pinned memory, cuDNN, its generator, and learning."""

import copy
import gc
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch import distributions, nn

import flowrl as fl
from flowrl.fast.recording.graphs import captured
from flowrl.losses.transfer import Transfer

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.filterwarnings("error:RNN module weights"),
    pytest.mark.filterwarnings("error:CUDA could not capture"),
]

TESTS = Path(__file__).parents[1]
own = type("own", (), runpy.run_path(str(TESTS / "policies/own_policies.py")))
learning = type("learning", (), runpy.run_path(str(TESTS / "algorithms/test_learning.py")))
POLE = "CartPole-v1"
QUICK = {"seed": 0, "min_time_s_per_reporting": 0}
SMALL = QUICK | {"train_batch_size": 64, "sgd_minibatch_size": 32, "num_sgd_iter": 2}


def rows(seed, count=16):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal((count, 64), np.float32) for name in ("x", "y")}


def regression(model, compile, loss=None):
    def squared(batch):
        errors = (model(batch["x"]) - batch["y"]).square().mean(1)
        return errors.mean(), {"errors": errors}

    model.cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    update = fl.Update(loss or squared, optimizer, grad_clip=0.3, compile=compile)
    update.reseed(0)
    return update


def assert_same_steps(first, second, count=6):
    for seed in range(count):
        found, wanted = (u.step(rows(seed), np.split(np.arange(16), 2)) for u in (first, second))
        for name in wanted:
            np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, err_msg=name)
    torch.testing.assert_close(first.objective.parameters, second.objective.parameters)


class Sequences(nn.Module):
    """`layer` over each row as 8 steps of 8 features."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        outputs = self.layer(x.view(-1, 8, 8))
        return (outputs[0] if isinstance(outputs, tuple) else outputs).flatten(1)


def convolutions(*between):
    layers = nn.Conv2d(4, 8, 3, padding=1), *between, nn.ReLU(), nn.Conv2d(8, 4, 1)
    return nn.Sequential(nn.Unflatten(1, (4, 4, 4)), *layers, nn.Flatten())


MODELS = {
    "dense": lambda: own.mlp(64, 64),
    "dropout": lambda: nn.Sequential(nn.Linear(64, 64), nn.Dropout(), nn.LayerNorm(64)),
    "convolutions": convolutions,
    "batch norm": lambda: convolutions(nn.BatchNorm2d(8), nn.MaxPool2d(3, 1, 1)),
    "LSTM": lambda: Sequences(nn.LSTM(8, 8, 2, batch_first=True)),
    "GRU": lambda: Sequences(nn.GRU(8, 8, batch_first=True)),
    "GRU cell": lambda: nn.GRUCell(64, 64),
    "attention": lambda: Sequences(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)),
}


# Graphs


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_gives_the_updates_of_plain_torch(cuda, launches, name):
    torch.manual_seed(0)
    models = [model := MODELS[name](), copy.deepcopy(model)]
    recorded, plain = regression(models[0], True), regression(models[1], False)
    assert_same_steps(recorded, plain)
    torch.testing.assert_close(*(each.state_dict() for each in models))
    assert recorded.obstacle() is None
    assert len(launches) >= 10 and len(set(launches)) == 1


def test_a_graph_draws_new_numbers_at_each_launch_and_those_of_plain_torch(launches):
    def draws(compile):
        def loss(batch):
            noise = torch.randn_like(batch["x"])
            return (model(noise) * torch.rand_like(noise)).mean(), {"noise": noise[:, 0]}

        update = regression(model := nn.Linear(64, 64), compile, loss)
        return np.stack([update(rows(0))["noise"] for _ in range(5)])

    drawn = draws(True)
    np.testing.assert_array_equal(drawn, draws(False))
    assert len(launches) == 4 and len(np.unique(drawn)) == drawn.size


def test_a_loss_that_reads_a_value_is_replayed_without_a_graph(launches):
    def update(model, compile):
        def loss(batch):
            return -distributions.Normal(model(batch["x"]), 1).log_prob(batch["y"]).mean()

        return regression(model, compile, loss)

    recorded = update(copy.deepcopy(model := nn.Linear(64, 64)), True)
    assert_same_steps(recorded, update(model, False))
    assert recorded.obstacle() is None and not launches


def test_a_graph_follows_torchs_precision(cleanup):
    cleanup.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    model = nn.Linear(64, 64).cuda()

    def loss(batch):
        return 0 * (outputs := model(batch["x"])).sum(), {"outputs": outputs}

    recorded, plain, seen = regression(model, True, loss), regression(model, False, loss), []
    for precision in ("high", "high", "highest", "highest"):
        torch.set_float32_matmul_precision(precision)
        seen.append(plain(rows(0, 256))["outputs"])
        np.testing.assert_allclose(recorded(rows(0, 256))["outputs"], seen[-1], atol=1e-5)


def test_a_failed_capture_leaves_cuda_as_it_was(cuda, launches):
    total, stream = torch.zeros((), device="cuda"), torch.cuda.current_stream()
    model = MODELS["dropout"]()
    earlier, plain = regression(copy.deepcopy(model), True), regression(copy.deepcopy(model), False)
    assert_same_steps(earlier, plain)
    steps = [lambda: total.add_(torch.rand_like(total)), total.item]
    torch.cuda.manual_seed(3)
    wanted = torch.rand(3, device="cuda")
    torch.cuda.manual_seed(3)
    with pytest.warns(fl.FlowWarning, match="could not capture"):
        assert captured(steps, cuda.device) is steps
    assert torch.cuda.current_stream() == stream and total.item() == 0
    assert torch.rand(3, device="cuda").equal(wanted)
    assert_same_steps(earlier, plain)
    assert_same_steps(regression(copy.deepcopy(model), True), regression(model, False))
    assert len(set(launches)) == 2
    torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    torch.empty(1 << 28, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == reserved


def test_a_loss_that_cannot_be_captured_trains_on(launches):
    def update(model, compile):
        def loss(batch):  # The kernel of `inv` waits, to see whether the matrix was singular.
            inverse = torch.linalg.inv(model.weight + 4 * torch.eye(64, device="cuda"))
            return (nn.functional.dropout(batch["x"]) @ inverse - batch["y"]).square().mean()

        return regression(model, compile, loss)

    model = nn.Linear(64, 64, bias=False)
    recorded = update(copy.deepcopy(model), True)
    assert_same_steps(recorded, update(model, False))
    assert not launches


def test_graphs_that_are_dropped_give_their_memory_back():
    def reserved_after(count):
        for _ in range(count):
            update = regression(MODELS["dense"](), True)
            update(rows(0)), update(rows(1))
        del update
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    model = MODELS["dense"]()
    kept, plain = regression(copy.deepcopy(model), True), regression(model, False)
    assert_same_steps(kept, plain)
    assert reserved_after(2) >= reserved_after(40)
    assert_same_steps(kept, plain)


def test_a_nan_in_a_graph_is_refused_and_training_goes_on(launches, vector):
    update = regression(model := MODELS["dense"](), True)
    update(rows(0))
    before = vector(model)
    with pytest.raises(fl.DataError, match="Non-finite batch columns: y"):
        update(rows(1) | {"y": np.full((16, 64), np.nan, np.float32)})
    np.testing.assert_array_equal(vector(model), before)
    assert np.isfinite(update(rows(1))["total_loss"]) and len(launches) == 2


# Transfers


def test_transfers_that_queue_behind_other_work_keep_their_values(cuda):
    transfer, sent = Transfer(cuda.device), []
    columns = {"x": np.zeros((64, 1000)), "flags": np.zeros(64, bool), "n": np.zeros(64, np.uint8)}
    for name in columns:
        transfer.cutters(columns, [None], torch.float32)[0](name)
    torch.cuda._sleep(10**9)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for value in range(20):
            for column in columns.values():
                column[:] = value
            (cut,) = transfer.cutters(columns, [np.arange(3)], torch.float32)
            sent.append([cut(name) for name in columns])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for value, tensors in enumerate(sent):
        assert [each.unique().item() for each in tensors] == [value, value > 0, value]


# cuDNN in a policy


class LSTMNet(nn.Module):
    def __init__(self, flattens=False, is_q=False):
        super().__init__()
        self.lstm, self.head = nn.LSTM(4, 8), nn.Linear(8, 3)
        self.flattens, self.is_q = flattens, is_q

    def initial_state(self, rows):
        return torch.zeros(rows, 16)

    def forward(self, obs, state):
        if self.flattens:
            self.lstm.flatten_parameters()
        before = tuple(part.contiguous() for part in state[None].chunk(2, dim=2))
        outputs, after = self.lstm(obs[None], before)
        outputs, state = self.head(outputs[0]), torch.cat(after, dim=2)[0]
        if self.is_q:
            return outputs[:, :2], state
        return distributions.Categorical(logits=outputs[:, :2]), outputs[:, 2], state


class Frames(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        frames = self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8)
        return frames, float(action), self.np_random.random() < 0.1, False, {}


def assert_trains_as_on_the_cpu(cleanup, flat, algorithm, env, **settings):
    here, there = (
        cleanup.enter_context(algorithm(env, device=device, compile=device == "cuda", **settings))
        for device in ("cpu", "cuda")
    )
    start = flat(here)
    for each in (here, there):
        while each.get_policy().num_updates < 4:
            each.train()
    assert np.linalg.norm(flat(there) - flat(here)) < 0.01 * np.linalg.norm(flat(here) - start)
    assert there.workers.behaviors["default_policy"].model.device.type == "cuda"


@pytest.mark.parametrize("flattens", [False, True])
def test_torchs_lstm_acts_and_trains_as_on_the_cpu(cuda, cleanup, flat, flattens):
    policy = own.with_model(fl.PPOPolicy, lambda: LSTMNet(flattens))
    settings = SMALL | {"policy": policy, "model": {"max_seq_len": 4}}
    assert_trains_as_on_the_cpu(cleanup, flat, fl.PPO, POLE, **settings)


@pytest.mark.parametrize("flattens", [False, True])
def test_so_does_one_with_a_target_network(cuda, cleanup, flat, flattens):
    settings = QUICK | {
        "policy": own.with_model(fl.DQNPolicy, lambda: LSTMNet(flattens, is_q=True)),
        "model": {"max_seq_len": 4},
        "replay_buffer_config": {"learning_starts": 32, "replay_sequence_length": 4},
        "target_network_update_freq": 8,
        "min_sample_timesteps_per_reporting": 0,
    }
    assert_trains_as_on_the_cpu(cleanup, flat, fl.DQN, POLE, **settings)


def test_the_atari_network_acts_and_trains_as_on_the_cpu(cuda, cleanup, flat):
    settings = SMALL | {"optimizer": "sgd", "lr": 0.01}
    assert_trains_as_on_the_cpu(cleanup, flat, fl.PPO, Frames, **settings)


def test_convolutions_repeat_exactly_if_cudnn_is_told_to(cleanup):
    cleanup.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
    runs = [cleanup.enter_context(fl.PPO(Frames, device="cuda", **SMALL)) for _ in range(2)]
    for each in runs * 4:
        each.train()
    np.testing.assert_equal(*(each.get_weights() for each in runs))


# Whole runs


@pytest.mark.parametrize("name", ["IMPALA", "APPO", "ApexDQN"])
def test_a_learner_thread_captures_while_the_driver_goes_on(cleanup, launches, name):
    settings = fl.preset(name, POLE) | {"num_workers": 2, "device": "cuda", "seed": 0}
    algorithm = cleanup.enter_context(getattr(fl, name)(POLE, **settings))
    other = torch.ones(8, device="cuda")
    while len(launches) < 20:
        algorithm.train()
        assert other.sum().item() == 8
    assert algorithm.fast_path()["loss"] is None


def test_a_checkpoint_goes_to_a_machine_with_no_gpu_and_back(tmp_path, run_script, flat):
    with fl.PPO(POLE, device="cuda", **SMALL) as ppo:
        ppo.train()
        ppo.save(tmp_path / "from_gpu")
        ppo.train()
    script = """
        import flowrl as fl, torch
        assert not torch.cuda.is_available()
        assert fl.load_policy("from_gpu").compute_actions([[0, 0, 0, 0]])[0] in (0, 1)
        with fl.load("from_gpu", device="cpu") as ppo:
            ppo.train()
            ppo.save("from_cpu")
    """
    run_script(script, env={"CUDA_VISIBLE_DEVICES": ""})
    with fl.load(tmp_path / "from_cpu", device="cuda") as back:
        np.testing.assert_allclose(flat(back), flat(ppo), atol=1e-5)
        assert back.train()["timesteps_total"] == 3 * 64


def test_a_run_on_the_cpu_does_not_start_cuda(run_script):
    script = """
        import flowrl as fl, torch
        with fl.PPO("flowrl/TensorCartPole-v0", train_batch_size=256) as ppo:
            ppo.train()
            ppo.save("checkpoint")
        assert not torch.cuda.is_initialized()
    """
    run_script(script)


def test_more_learners_than_gpus_are_refused():
    count = torch.cuda.device_count()
    with pytest.raises(fl.ConfigError, match=rf"num_learners={count + 1} needs .* only {count}"):
        fl.PPO(POLE, device="cuda", num_learners=count + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env", "interval", "budget"),
    [case for case in learning.CASES if case[0] in ("PPO", "DQN", "SAC", "IMPALA")],
)
def test_it_learns(name, env, interval, budget):
    means = learning.greedy_means(name, env, interval, budget, 10, seed=0, device="cuda")
    learning.assert_rises_to(learning.SOLVED[env], means)


@pytest.mark.slow
def test_ppo_learns_with_its_env_on_the_gpu():
    env = "flowrl/TensorCartPole-v0"
    means = learning.greedy_means("PPO", env, 5000, 200_000, 10, seed=0, device="cuda")
    learning.assert_rises_to(450, means)
