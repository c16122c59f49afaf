"""Everything trains, acts, saves and loads on a device, with the numbers of the CPU."""

import copy
import functools
import itertools
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import flowrl as fl
from flowrl.flow.node import resources_of, walk
from flowrl.settings import overlay
from flowrl.testing import ScriptedMultiAgentEnv

own = type("own", (), runpy.run_path(str(Path(__file__).parents[1] / "policies/own_policies.py")))
ID = "default_policy"
SMALL = {
    "seed": 0,
    "backend": "inline",
    "model": {"fcnet_hiddens": [8]},
    "train_batch_size": 16,
    "rollout_fragment_length": 8,
    "min_time_s_per_reporting": 0,
    "min_sample_timesteps_per_reporting": 0,
    "num_sgd_iter": 2,
    "random_timesteps": 8,
    "replay_buffer_config": {"capacity": 1000, "learning_starts": 16},
    "store_buffer_in_checkpoints": True,
}
QUICK = {"seed": 0, "compile": False, "min_time_s_per_reporting": 0, "backend": "inline"}
POLE, PENDULUM, GAME = "CartPole-v1", "Pendulum-v1", "flowrl/TicTacToe-v0"
LSTM = {"model": {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}}
RAINBOW = {"num_atoms": 5, "noisy": True, "n_step": 2}
SEQUENCES = {"model": {"max_seq_len": 4}, "replay_buffer_config": {"replay_sequence_length": 4}}
ASYNCHRONOUS = ("A3C", "IMPALA", "APPO", "ApexDQN")
DRAW_IN_THE_LOSS = ("DQN", "SAC", "TD3", "TQC", "SAC with gSDE", "CQL")
SEARCH = {"mcts_config": {"num_simulations": 4}}


def with_model(base, make):
    return {"policy": own.with_model(base, make)}


# A name, the class, its env, and its settings beyond `SMALL`. A new algorithm needs a line here.
RUNS = {
    "PPO": (fl.PPO, PENDULUM, {"observation_filter": "MeanStdFilter", "kl_coeff": 0.2}),
    "PPO with an LSTM": (fl.PPO, POLE, LSTM),
    "A2C": (fl.A2C, POLE, {"lr": [[0, 0.01], [100, 0]], "entropy_coeff": [[0, 0.1], [100, 0]]}),
    "A3C": (fl.A3C, POLE, {}),
    "IMPALA": (fl.IMPALA, POLE, {}),
    "APPO": (fl.APPO, PENDULUM, {"use_kl_loss": True}),
    "SimpleQ": (fl.SimpleQ, POLE, {}),
    "DQN": (fl.DQN, POLE, RAINBOW),
    "ApexDQN": (fl.ApexDQN, POLE, {"num_workers": 1, "n_step": 1}),
    "SAC": (fl.SAC, PENDULUM, {}),
    "TD3": (fl.TD3, PENDULUM, {}),
    "TQC": (fl.TQC, PENDULUM, {"n_quantiles": 4}),
    "SAC with gSDE": (fl.SAC, PENDULUM, {"model": {"use_sde": True}}),
    "PQN": (fl.PQN, POLE, {"sgd_minibatch_size": 8, "num_envs_per_worker": 2}),
    "MAPPO": (fl.MAPPO, ScriptedMultiAgentEnv, {}),
    "QMIX": (fl.QMIX, ScriptedMultiAgentEnv, LSTM),
    "BC": (fl.BC, POLE, {}),
    "MARWIL": (fl.MARWIL, POLE, {}),
    "IQL": (fl.IQL, PENDULUM, {}),
    "CQL": (fl.CQL, PENDULUM, {}),
    "discrete CQL": (fl.CQL, POLE, {}),
    "AlphaZero": (fl.AlphaZero, GAME, SEARCH),
    "own policy, with a target": (
        fl.Algorithm,
        PENDULUM,
        {"policy": own.Mine, "execution_plan": own.my_plan},
    ),
    "own distribution": (fl.PPO, PENDULUM, with_model(fl.PPOPolicy, own.BetaNet)),
    "own recurrent model": (fl.PPO, POLE, with_model(fl.PPOPolicy, own.GRUNet)),
    "own recurrent Q-network": (fl.DQN, POLE, with_model(fl.DQNPolicy, own.RecurrentQ) | SEQUENCES),
}


def build(name, folder=None, **settings):
    algorithm, env, special = RUNS[name]
    small = {key: SMALL[key] for key in algorithm.config_class.names() if key in SMALL}
    if "policy" in special:
        small.pop("model", None)
    if issubclass(algorithm, fl.OfflineAlgorithm):
        del small["rollout_fragment_length"]
        small.pop("random_timesteps", None)
        small["input"] = folder / "episodes"
        if not small["input"].exists():
            with fl.PPO(env, seed=0, model=SMALL["model"]) as teacher:
                fl.record(teacher, small["input"], 2, explore=True)
    return algorithm(env, **overlay(small, special | settings))


def train(algorithm):
    """Until the policy has been updated twice more."""
    policy = algorithm.get_policy()
    goal = policy.num_updates + 2
    while policy.num_updates < goal:
        algorithm.train()


def assert_close(first, second):
    for name, array in first.get_weights()[ID].items():
        np.testing.assert_allclose(array, second.get_weights()[ID][name], atol=1e-5, err_msg=name)


def actions(algorithm):
    space = algorithm.get_policy().observation_space
    space.seed(0)
    return algorithm.compute_actions([space.sample() for _ in range(3)])


def test_every_algorithm_has_a_run():
    found = {getattr(fl, name) for name in fl.__all__}
    algorithms = {
        each for each in found if isinstance(each, type) and issubclass(each, fl.Algorithm)
    }
    assert {each for each in algorithms if each.policy_class} <= {run[0] for run in RUNS.values()}


def has_a_thread(algorithm):
    """Then what it learns from depends on timing."""
    return any(found.kind == "thread" for found in resources_of(walk(algorithm.plan.node)))


def compare(gpu, cleanup, folder, name, default=None, device="cuda"):
    """Gives an algorithm that has done all on `device`, with `default` as torch's default."""

    def start(**more):
        return cleanup.enter_context(build(name, folder, **more))

    # A real GPU draws other numbers than the CPU, so there plain torch is the measure.
    draws_its_own = gpu.device.type == "cuda" and name in DRAW_IN_THE_LOSS
    here = start(device=device if draws_its_own else "cpu", compile=False)
    if not has_a_thread(here):
        train(here)
    torch.set_default_device(default)
    there = start(device=device, compile=True)
    if has_a_thread(here):
        batch = here.workers.local_worker().sample()
        for each in (here, there):
            each.get_policy().learn_on_batch(batch)
    else:
        train(there)
    assert_close(here, there)
    np.testing.assert_allclose(actions(here), actions(there), atol=1e-5)
    scores = [each.evaluate(1)["episode_reward_mean"] for each in (here, there)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)
    with warnings.catch_warnings(record=True) as left_out:
        warnings.simplefilter("always")
        there.save(folder / "checkpoint")
    train(there)
    there.stop()
    for each in (here, again := start(device=device, compile=False)):
        each.restore(folder / "checkpoint")
    assert_close(here, again)
    if name in ASYNCHRONOUS:
        assert all("in flight" in str(warning.message) for warning in left_out)
    else:
        assert left_out == []
        train(again)
        assert_close(there, again)
    again.set_weights(here.get_weights())
    np.testing.assert_equal(again.get_weights(), here.get_weights())
    return there


@pytest.mark.parametrize("name", RUNS)
def test_a_run_on_a_device_is_the_run_on_the_cpu(gpu, cleanup, tmp_path, name):
    assert compare(gpu, cleanup, tmp_path, name).get_policy().device == gpu.device


@pytest.mark.cuda
@pytest.mark.parametrize("name", [name for name in RUNS if name not in ASYNCHRONOUS])
def test_a_run_on_a_gpu_repeats_and_resumes_exactly(cleanup, tmp_path, name):
    first, second, third = (
        cleanup.enter_context(build(name, tmp_path, device="cuda", compile=True)) for _ in range(3)
    )
    before = torch.cuda.get_rng_state()
    train(first), train(second)
    first.save(tmp_path / "checkpoint")
    third.restore(tmp_path / "checkpoint")
    for each in (first, second, third):
        train(each)
        np.testing.assert_equal(each.get_weights(), first.get_weights())
    assert torch.cuda.get_rng_state().equal(before)


@pytest.mark.cuda
@pytest.mark.parametrize("name", [name for name in RUNS if not name.startswith(("own", "A3C"))])
def test_every_built_in_loss_becomes_a_graph(cleanup, tmp_path, launches, name):
    """But for that of A3C, whose gradients come from its workers."""
    algorithm = cleanup.enter_context(build(name, tmp_path, device="cuda", compile=True))
    for _ in range(4):
        train(algorithm)
    updates = algorithm.get_policy().updates
    assert [update.obstacle() for update in updates.values()] == [None] * len(updates)
    assert len(set(launches)) >= len(updates)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["DQN", "own recurrent model"])
def test_torchs_default_device_changes_nothing(gpu, cleanup, tmp_path, name, device):
    compare(gpu, cleanup, tmp_path, name, gpu.device, device)
    assert torch.zeros(1).device == gpu.device


def test_a_custom_model_may_be_on_the_device(gpu, cleanup, tmp_path):
    encoder, runs = nn.Linear(4, 4), []
    for device in ("cpu", gpu.device):
        model = {"custom_model": copy.deepcopy(encoder).to(device)}
        runs.append(cleanup.enter_context(build("A2C", device="cuda", model=model)))
        train(runs[-1])
    assert_close(*runs)


def test_a_model_may_come_on_the_device_and_rebind_its_weights(gpu, cleanup):
    class Flattening(own.TwoHeads):
        def __init__(self, device):
            super().__init__()
            self.scale = torch.full((4,), 0.5, device=device)  # Not a buffer.
            self.to(device)

        def forward(self, obs):
            if not obs.is_cpu:  # As `flatten_parameters`, which does nothing on the CPU.
                flat = nn.utils.parameters_to_vector(self.parameters()).detach()
                nn.utils.vector_to_parameters(flat, self.parameters())
            distribution, values = super().forward(obs * self.scale)
            return distribution, values["rewards"]

    runs = []
    for name, device in (("cpu", "cpu"), ("cuda", gpu.device)):
        policy = own.with_model(fl.A2CPolicy, functools.partial(Flattening, device))
        runs.append(fl.A2C(POLE, policy=policy, device=name, train_batch_size=20, **QUICK))
        train(cleanup.enter_context(runs[-1]))
    assert_close(*runs)
    assert actions(runs[0]) == actions(runs[1])


def transitions():
    rng = np.random.default_rng(0)
    shapes = {"obs": (8, 3), "new_obs": (8, 3), "actions": (8, 1), "rewards": 8}
    return fl.SampleBatch({name: rng.random(shape, np.float32) for name, shape in shapes.items()})


def test_a_learner_learns_as_on_the_cpu(gpu, cleanup):
    learners, both = [], (spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (1,)))
    for device in ("cpu", "cuda"):
        learner = fl.Learner(own.Mine, *both, policy_config={"device": device}, seed=0)
        plan = fl.LocalIterator([transitions()] * 4).for_each(fl.TrainOneStep(learner))
        plan.for_each(fl.UpdateTargetNetwork(learner, 8)).take(4)
        learners.append(cleanup.enter_context(learner))
    assert_close(*learners)


@pytest.mark.parametrize("compile", [False, True])
def test_an_update_of_ones_own_learns_and_resumes_as_on_the_cpu(gpu, compile):
    def update_of(model):
        def loss(batch):
            errors = (model(batch["obs"]) - batch["actions"]).square()[:, 0]
            return errors.mean(), {"errors": errors}

        return fl.Update(loss, torch.optim.Adam(model.parameters(), 0.1), compile=compile)

    model = own.mlp(3, 1)
    here, there = update_of(model), update_of(copy.deepcopy(model).to(gpu.device))
    for _ in range(4):
        errors = [update(transitions())["errors"] for update in (here, there)]
        np.testing.assert_allclose(*errors, atol=1e-5)
    assert (there.obstacle() is None) == compile
    there.load_state_dict(here.state_dict())
    for _ in range(2):
        np.testing.assert_allclose(*[u(transitions())["errors"] for u in (here, there)], atol=1e-5)


def test_a_change_of_cudas_settings_is_recorded_anew(gpu):
    weight = torch.zeros(3, device=gpu.device, requires_grad=True)
    update = fl.Update(
        lambda b: (weight * b["x"]).sum(), torch.optim.SGD([weight], 1), compile=True
    )
    proofs = []
    for deterministic in (False, False, True):
        with torch.backends.cudnn.flags(enabled=True, deterministic=deterministic):
            update({"x": np.ones((1, 3), np.float32)})
        proofs += update.local.gradients.proofs.values()
    assert proofs[0] is proofs[1] is not proofs[2]


def test_recurrent_layers_are_flattened_wherever_their_weights_are_copied(gpu, cleanup):
    class Layer(nn.GRU):
        def flatten_parameters(self):
            super().flatten_parameters()
            self.weight_hh_l0.flattened_at = self.weight_hh_l0.data_ptr()

    def make():
        model = nn.Sequential(nn.Linear(4, 2))
        model[0].unused = Layer(1, 1).requires_grad_(False)
        return model

    policy = own.with_model(fl.DQNPolicy, make)
    dqn = cleanup.enter_context(fl.DQN(POLE, device="cuda", policy=policy, **QUICK))
    dqn.workers.local_worker().sample()
    for model in (dqn.get_policy().target_model, dqn.workers.behaviors[ID].model.module):
        weight = model[0].unused.weight_hh_l0
        assert weight.device == gpu.device and weight.flattened_at == weight.data_ptr()


def test_a_loss_that_cannot_be_replayed_runs_plainly(gpu):
    weight, count = torch.zeros(3, device=gpu.device, requires_grad=True), itertools.count(1)
    update = fl.Update(
        lambda batch: next(count) * (weight * batch["x"]).sum(),
        torch.optim.SGD([weight], 1),
        compile=True,
    )
    with pytest.warns(fl.FlowWarning, match="not on the CPU"):
        for _ in range(20):
            update({"x": np.ones((1, 3), np.float32)})
    assert weight.tolist() == [-210] * 3


def test_the_device_is_touched_only_under_the_one_lock(stand_in, cleanup):
    algorithm = cleanup.enter_context(build("DQN", device="cuda", lr=[[0, 0.1], [100, 0]]))
    policy, held = algorithm.get_policy(), []
    assert cleanup.enter_context(build("TD3", device="cuda")).get_policy().lock is policy.lock
    stand_in.watcher = lambda: held.append(policy.lock._is_owned())
    train(algorithm), actions(algorithm), algorithm.evaluate(1), algorithm.fast_path()
    algorithm.set_weights(algorithm.get_weights()), algorithm.configure(lr=0.01)
    policy.snapshot(whole=True), policy.acting_weights(), policy.act_function()
    policy.load_state_dict(policy.state_dict())
    assert set(held) == {True}
