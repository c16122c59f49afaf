"""The driver's worker acts on the learner's device, and envs made of tensors stay there."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

import flowrl as fl
from flowrl.acting.device_model import DeviceModel
from flowrl.envs.tensor import classic
from flowrl.learning import devices

own = type("own", (), runpy.run_path(str(Path(__file__).parents[1] / "policies/own_policies.py")))
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
ROWS, LIMIT = 3, 4
DENSE = {"model": {"fcnet_hiddens": [8]}}
LSTM = {"model": {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}}
HALF = {"exploration_config": {"initial_epsilon": 0.9, "epsilon_timesteps": 50}}
CHOICE, PUSH = spaces.Discrete(2), spaces.Box(-0.5, 1.5, (1,))


class Walk(fl.TensorEnv):
    """It draws nothing. A walk ends beyond 2.2, or at the time limit."""

    observation_space, max_episode_steps = spaces.Box(-50, 50, (4,)), LIMIT
    spread = torch.tensor([1, 0.5, -1, 2])

    def __init__(self, actions=CHOICE):
        self.action_space, self.parts = actions, {"stride": torch.ones(1)}

    def reset(self, rows):
        return torch.arange(rows)[:, None] / 4

    def observe(self, state):
        return state * self.spread

    def step(self, state, actions):
        state = state + self.parts["stride"] * actions.reshape(len(state), -1).sum(1, keepdim=True)
        return state, state[:, 0] / 2, state[:, 0] > 2.2


class RandomWalk(Walk):
    def reset(self, rows):
        return torch.rand(rows, 1)


class Walks(VectorEnv):
    """`Walk` as a vector env of tensors, which writes all its observations into one."""

    num_envs, single_observation_space, single_action_space = ROWS, Walk.observation_space, CHOICE

    def __init__(self, mode="SameStep", place="cpu", final="tensor"):
        self.metadata, self.mode, self.final = {"autoreset_mode": AutoresetMode(mode)}, mode, final
        self.first = torch.arange(ROWS, device=place) / 4
        self.spread, self.obs = Walk.spread.to(place), torch.zeros(ROWS, 4, device=place)
        self.x, self.t, self.over = self.first, self.first * 0, self.first < 0

    def begin(self, mask):
        self.x, self.t = torch.where(mask, self.first, self.x), self.t * ~mask
        return self.obs.copy_(self.x[:, None] * self.spread)

    def reset(self, *, seed=None, options=None):
        self.over = self.first < 0
        return self.begin((options or {}).get("reset_mask", ~self.over)), {}

    def step(self, actions):
        assert actions.device == self.obs.device
        self.x, self.t = self.x + actions, self.t + 1
        self.begin(self.over if self.mode == "NextStep" else self.first < 0)
        results = self.x / 2, self.x > 2.2, self.t >= LIMIT
        self.over, infos = results[1] | results[2], {"x": self.x}
        if self.mode == "SameStep":
            last = self.obs.clone()
            if self.final == "list":
                last = [row if over else None for row, over in zip(last, self.over, strict=True)]
            infos |= {"final_obs": last} if self.final else {}
            self.begin(self.over)
        return self.obs, *results, infos

    def get_state(self):
        return [part.numpy(force=True) for part in (self.x, self.t, self.over)]

    def set_state(self, state):
        self.x, self.t, self.over = (torch.tensor(x, device=self.obs.device) for x in state)


class SummingQ(torch.nn.Linear):
    """Recurrent, but with no GRU, which the stand-in computes by way of the CPU."""

    def __init__(self):
        super().__init__(4, 2)

    def initial_state(self, rows):
        return torch.full((rows, 2), 0.1)

    def forward(self, obs, state):
        return (state := state + super().forward(obs)), state


@pytest.fixture
def start(cleanup):
    def workers(env, device, policy=fl.PPOPolicy, config=DENSE, length=10, **settings):
        settings = {"num_envs_per_worker": ROWS, "rollout_fragment_length": length} | settings
        config = config | {"device": device, "compile": False}
        found = fl.WorkerSet(env, policy, policy_config=config, seed=0, **settings)
        return cleanup.enter_context(found)

    return workers


def walks(device, *arguments, **options):
    place = devices.resolve_device(device)
    return lambda: Walks(*arguments, place=place, **options)


def assert_same_fragments(here, there, count=2):
    for _ in range(count):
        first, second = (each.local_worker().sample() for each in (here, there))
        assert list(first.columns) == list(second.columns)
        for name, column in first.columns.items():
            assert column.dtype == second[name].dtype, name
            if column.dtype.kind == "f":
                np.testing.assert_allclose(column, second[name], atol=1e-5, err_msg=name)
            else:
                np.testing.assert_array_equal(column, second[name], err_msg=name)
        for each in (here, there):
            each.sync_weights()  # The filter's statistics take effect.
    return second


def acts_on_device(workers):
    return type(workers.behaviors["default_policy"].model) is DeviceModel


def transfers(stand_in, workers):
    workers.local_worker().sample()
    stand_in.reads = stand_in.writes = 0
    workers.local_worker().sample()
    return stand_in.reads, stand_in.writes


RULES = {
    "categorical": (CHOICE, fl.PPOPolicy, DENSE | {"observation_filter": "MeanStdFilter"}),
    "Gaussian": (PUSH, fl.PPOPolicy, DENSE),
    "LSTM": (CHOICE, fl.PPOPolicy, LSTM),
    "from one": (spaces.Discrete(2, start=1), fl.PPOPolicy, DENSE),
    "several choices": (spaces.MultiDiscrete([2, 3], start=[0, -1]), fl.PPOPolicy, DENSE),
    "greedy": (CHOICE, fl.DQNPolicy, DENSE | HALF),
    "rainbow": (CHOICE, fl.DQNPolicy, DENSE | HALF | {"num_atoms": 5, "noisy": True}),
    "SAC": (PUSH, fl.SACPolicy, DENSE | {"random_timesteps": 12}),
    "TD3": (PUSH, fl.TD3Policy, DENSE | {"random_timesteps": 12}),
    "own act": (CHOICE, own.with_model(fl.PPOPolicy, own.TwoHeads), {}),
    "own Q-network": (CHOICE, own.with_model(fl.DQNPolicy, SummingQ), HALF),
}


@pytest.mark.parametrize("explore", [True, slow(False)])
@pytest.mark.parametrize(
    "name",
    [
        slow(n) if n in ("from one", "several choices", "TD3", "greedy", "own Q-network") else n
        for n in RULES
    ],
)
def test_a_tensor_env_gives_the_fragments_of_the_cpu(gpu, start, name, explore):
    actions, *policy = RULES[name]
    here, there = (start(lambda: Walk(actions), device, *policy) for device in ("cpu", "cuda"))
    for each in (here, there):
        each.local_worker().sampler.explore = explore
    assert_same_fragments(here, there)
    assert acts_on_device(there)
    assert there.local_worker().envs[0].spread.device == gpu.device


@pytest.mark.parametrize("name", [n if n in ("LSTM", "own act") else slow(n) for n in RULES])
def test_transfers_do_not_grow_with_the_fragment(stand_in, start, name):
    actions, *policy = RULES[name]
    runs = [start(lambda: Walk(actions), "cuda", *policy, length=n) for n in (2, 9)]
    assert transfers(stand_in, runs[0]) == transfers(stand_in, runs[1])


def test_nor_do_they_for_a_vector_env(stand_in, start):
    short, long = (transfers(stand_in, start(walks("cuda"), "cuda", length=n)) for n in (2, 9))
    assert short == long


@pytest.mark.slow
def test_steps_spent_on_resets_are_made_up_for_in_a_few_rounds(stand_in, start):
    env = walks("cuda", "NextStep")
    (one, _), (many, _) = (transfers(stand_in, start(env, "cuda", length=n)) for n in (1, 40))
    assert many <= 5 * one


@pytest.mark.parametrize("kind", ["tensor env", slow("SameStep"), slow("NextStep")])
def test_episodes_end_with_their_true_last_observation(gpu, start, kind):
    workers = start(Walk if kind == "tensor env" else walks("cuda", kind), "cuda", length=20)
    worker = workers.local_worker()
    worker.catch_up()
    batch, episodes = worker.sampler.sample(), worker.report.episodes
    moved = batch["obs"][:, 0] + batch["actions"]
    np.testing.assert_allclose(batch["new_obs"], moved[:, None] * Walk.spread.numpy())
    assert (batch["terminateds"] == (moved > 2.2)).all() and batch["terminateds"].any()
    assert (batch["truncateds"] == (batch["t"] == LIMIT - 1)).all() and batch["truncateds"].any()
    ended = batch["eps_id"][batch["terminateds"] | batch["truncateds"]]
    returns = [batch["rewards"][batch["eps_id"] == each].sum() for each in ended]
    assert sorted(episode.reward for episode in episodes) == sorted(returns)


@pytest.mark.parametrize(
    ("mode", "final", "config"),
    [
        ("SameStep", "tensor", DENSE),
        slow("SameStep", "list", DENSE),
        ("NextStep", None, LSTM),
        ("Disabled", None, DENSE),
    ],
)
def test_a_vector_env_gives_the_fragments_of_the_cpu(gpu, start, mode, final, config):
    here, there = (start(walks(d, mode, final=final), d, config=config) for d in ("cpu", "cuda"))
    assert_same_fragments(here, there)
    assert acts_on_device(there) == (mode != "Disabled")


@pytest.mark.parametrize(("env", "learner"), [("cpu", "cpu"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_tensors_are_converted_where_the_env_and_the_learner_are_apart(gpu, start, env, learner):
    assert_same_fragments(start(Walk, "cpu"), there := start(walks(env), learner))
    assert not acts_on_device(there)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_missing_last_observation_is_refused(gpu, start, device):
    with pytest.raises(fl.DataError, match=r"no info\['final_obs'\]"):
        start(walks(device, final=None), device).local_worker().sample()


def test_a_vector_envs_wrong_shape_is_named(gpu, start):
    class Wrong(Walks):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, rewards[:, None], *rest

    with pytest.raises(fl.DataError, match=r"must give rewards.*\(3, 1\)"):
        start(lambda: Wrong(place=gpu.device), "cuda").local_worker().sample()


class Counting(fl.Callbacks):
    def on_episode_step(self, episode):
        episode.custom_metrics["steps"] = episode.length


@pytest.mark.parametrize(
    "settings",
    [
        slow({"batch_mode": "complete_episodes"}),
        slow({"callbacks": Counting}),
        {"info_columns": ["x"]},
        slow({"config": DENSE | {"exploration_config": {"type": "SoftQ"}}, "policy": fl.DQNPolicy}),
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_what_does_not_fit_goes_step_by_step(gpu, start, settings):
    assert_same_fragments(*(start(walks(d, "NextStep"), d, **settings) for d in ("cpu", "cuda")))
    if "info_columns" not in settings:
        assert_same_fragments(*(start(Walk, d, **settings) for d in ("cpu", "cuda")))


@pytest.mark.parametrize(
    "policy", [slow(fl.PPOPolicy), RULES["own act"][1]], ids=["built-in", "own"]
)
@pytest.mark.parametrize("method", ["reset", "step", "observe"])
def test_a_nan_names_the_method(gpu, start, method, policy):
    def spoiled(self, *arguments):
        result, self.calls = getattr(Walk, method)(self, *arguments), self.calls + 1
        factor = torch.nan if self.calls > 1 else 1
        return (result[0] * factor, *result[1:]) if method == "step" else result * factor

    env = type("Bad", (Walk,), {method: spoiled, "calls": 0})
    with pytest.raises(fl.DataError, match=rf"Bad\.{method}\(\) gave"):
        start(lambda: env(), "cuda", policy, {}).local_worker().sample()
    assert torch.distributions.Distribution._validate_args


def test_a_torch_model_acts_on_the_device_for_a_numpy_env_and_a_dense_one_does_not(stand_in, start):
    here, there = (start("CartPole-v1", d, *RULES["own act"][1:]) for d in ("cpu", "cuda"))
    assert_same_fragments(here, there)
    assert acts_on_device(there) and not acts_on_device(start("CartPole-v1", "cuda"))
    stand_in.reads = stand_in.writes = 0
    there.local_worker().catch_up()
    assert (stand_in.reads, stand_in.writes) == (0, 0)


def test_other_weights_play_one_fragment(gpu, start):
    here, there = (start(lambda: Walk(PUSH), device) for device in ("cpu", "cuda"))
    for shift in (0.3, -0.2):
        weights = {name: array + shift for name, array in here.get_policy().get_weights().items()}
        first, second = (each.local_worker().sample(weights) for each in (here, there))
        np.testing.assert_allclose(first["actions"], second["actions"], atol=1e-5)
    assert_same_fragments(here, there, 1)


def test_the_devices_generator_is_seeded_saved_and_put_back(stand_in, start, monkeypatch):
    generator = torch.Generator().manual_seed(1)
    monkeypatch.setattr(devices, "generator_of", lambda device: generator)

    class DrawsThere(Walk):
        def reset(self, rows):
            return torch.rand(rows, 1, generator=generator, device="cpu").to(stand_in.device)

    before = generator.get_state()
    first, second = (start(DrawsThere, "cuda") for _ in range(2))
    batches = [assert_same_fragments(first, second, 1) for _ in range(2)]
    starts = [batch["obs"][batch["t"] == 0, 0] for batch in batches]
    assert not set(starts[0]) & set(starts[1])
    third = start(DrawsThere, "cuda")
    third.load_state_dict(first.state_dict())
    assert_same_fragments(first, third, 1)
    assert generator.get_state().equal(before)


SMALL = {"seed": 0, "compile": False, "min_time_s_per_reporting": 0, "num_sgd_iter": 1}
SMALL |= {"train_batch_size": 24, "sgd_minibatch_size": 24, "num_envs_per_worker": ROWS}
GRU = {"policy": own.with_model(fl.PPOPolicy, own.GRUNet), "model": {"max_seq_len": 4}}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("tensor env", DENSE),
        slow("tensor env", GRU),
        slow("NextStep", DENSE),
        slow("SameStep", LSTM),
    ],
)
def test_a_resume_is_exact_and_goes_on_on_the_cpu(gpu, cleanup, tmp_path, kind, settings):
    def build(device):
        env = RandomWalk if kind == "tensor env" else walks(device, kind)
        return cleanup.enter_context(fl.PPO(env, device=device, **SMALL, **settings))

    first, second, third = map(build, ("cuda", "cuda", "cpu"))
    first.train()
    first.save(tmp_path / "checkpoint")
    for each in (second, third):
        each.restore(tmp_path / "checkpoint")
    for each in (first, second, third):
        each.train()
    np.testing.assert_equal(first.get_weights(), second.get_weights())
    assert first.evaluate(2)["episode_reward_mean"] == second.evaluate(2)["episode_reward_mean"]


def test_a_tensor_parameter_follows_to_the_device(gpu, start):
    here, there = (start(Walk, device) for device in ("cpu", "cuda"))
    assert_same_fragments(here, there, 1)
    for each in (here, there):
        each.local_worker().set_env_parameter("spread", torch.ones(4))
    assert_same_fragments(here, there, 1)


def test_the_device_is_touched_only_under_the_one_lock(stand_in, start):
    workers, held = start(Walk, "cuda", *RULES["own Q-network"][1:]), []
    stand_in.watcher = lambda: held.append(workers.get_policy().lock._is_owned())
    workers.local_worker().sample(workers.get_policy().get_weights())
    workers.load_state_dict(workers.state_dict())
    assert set(held) == {True}


class Pictures(Walk):
    observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def observe(self, state):
        return (50 * state).to(torch.uint8)[:, :, None, None].expand(-1, 36, 36, 1)


@pytest.mark.slow
def test_images_give_the_fragments_of_the_cpu(gpu, start):
    assert_same_fragments(*(start(Pictures, device) for device in ("cpu", "cuda")))


@pytest.mark.slow
@pytest.mark.parametrize("env", [classic.CartPole, classic.Pendulum])
@pytest.mark.parametrize("algorithm", [fl.PPO, fl.IMPALA])
def test_the_built_in_tensor_envs_train(gpu, cleanup, algorithm, env):
    sizes = {"num_workers": 0, "train_batch_size": 24, "rollout_fragment_length": 8}
    quick = {"min_time_s_per_reporting": 0, "num_envs_per_worker": ROWS, "compile": False}
    run = cleanup.enter_context(algorithm(env, device="cuda", **sizes, **quick, **DENSE))
    while not run.get_policy().num_updates:
        run.train()
    assert acts_on_device(run.workers)


@pytest.mark.cuda
@pytest.mark.parametrize("name", RULES)
def test_the_host_waits_for_the_gpu_no_more_often_in_a_longer_fragment(start, name):
    def waits(length):
        worker = start(lambda: Walk(actions), "cuda", *policy, length=length).local_worker()
        worker.sample()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with pytest.warns(UserWarning, match="synchronizing") as seen:
                worker.sample()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return len(seen)

    actions, *policy = RULES[name]
    assert waits(2) == waits(9)


@pytest.mark.cuda
def test_an_env_draws_from_the_gpus_generator_and_leaves_it_as_it_was(start):
    before = torch.cuda.get_rng_state()
    first, second = (start(RandomWalk, "cuda") for _ in range(2))
    batches = [assert_same_fragments(first, second, 1) for _ in range(2)]
    starts = [batch["obs"][batch["t"] == 0, 0] for batch in batches]
    assert not set(starts[0]) & set(starts[1])
    assert torch.cuda.get_rng_state().equal(before)


@pytest.mark.slow
def test_remote_workers_step_a_vector_env_of_tensors(cleanup):
    module = runpy.run_path(__file__, run_name="__main__")  # So that the env travels by value.
    ppo = cleanup.enter_context(fl.PPO(module["Walks"], num_workers=1, **SMALL, **DENSE))
    assert ppo.train()["episode_len_mean"] <= LIMIT


class Sides(fl.TensorEnv):
    """The reward is 1 for the action that names the sign of the observation."""

    observation_space, action_space, max_episode_steps = spaces.Box(-1, 1, (1,)), CHOICE, 10

    def reset(self, rows):
        return 2 * torch.rand(rows, 1) - 1

    def observe(self, state):
        return state

    def step(self, state, actions):
        rewards = ((state[:, 0] > 0) == (actions == 1)).float()
        return self.reset(len(state)), rewards, rewards < 0


@pytest.mark.slow
def test_it_learns(gpu, cleanup):
    sizes = {"num_envs_per_worker": 32, "train_batch_size": 320, "sgd_minibatch_size": 160}
    settings = SMALL | DENSE | sizes | {"num_sgd_iter": 4, "lr": 0.02, "gamma": 0.1}
    ppo = cleanup.enter_context(fl.PPO(Sides, device="cuda", **settings))
    for _ in range(15):
        ppo.train()
    assert acts_on_device(ppo.workers) and ppo.evaluate(20)["episode_reward_mean"] > 9


@pytest.mark.parametrize("mode", ["SameStep", slow("NextStep")])
def test_last_infos_are_read_from_an_env_that_stays_on_the_device(gpu, start, mode):
    class Scored(Walks):
        def step(self, actions):
            obs, rewards, won, late, infos = super().step(actions)
            self.score = getattr(self, "score", rewards.clone()).copy_(rewards)
            last = {"is_success": won, "score": self.score}
            return obs, rewards, won, late, infos | ({"final_info": last} if same else last)

    same = mode == "SameStep"
    workers = start(lambda: Scored(mode, gpu.device), "cuda", length=20, info_metrics=["score"])
    workers.local_worker().sample()
    episodes = workers.recent_episodes()
    assert acts_on_device(workers) and {episode.success for episode in episodes} == {0, 1}
    assert all(e.success == (e.custom_metrics["score"] > 1.1) for e in episodes)
