"""A fragment that is played onto a reel has the bits of one that is played step by step."""

import copy
import sys
import threading

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_array_equal, assert_equal
from torch import nn

import flowrl as fl
from flowrl.runtime.generators import GENERATOR_LOCK

SMALL = {"fcnet_hiddens": [16, 16]}
KNOBS = {"temperature": 1.0}


class Wander(gymnasium.Env):
    """Its observations follow from its actions, which it then scribbles on."""

    def __init__(self, observations, actions, reward=float):
        self.observation_space, self.action_space, self.reward = observations, actions, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        total = spaces.flatten(self.action_space, action) @ np.arange(1, 1 + self.size)
        if isinstance(action, np.ndarray):
            action[...] = 0
        self.steps += 1
        over = self.np_random.random() < 0.1
        return self.observation_space.sample(), self.reward(total), over, self.steps == 7, {}

    @property
    def size(self):
        return spaces.flatdim(self.action_space)


def wander(observations=None, actions=None, **options):
    observations, actions = observations or spaces.Box(-1, 1, (3,)), actions or spaces.Discrete(3)
    return lambda: Wander(*map(copy.deepcopy, (observations, actions)), **options)


class Drift(fl.TensorEnv):
    """Its steps draw random numbers too."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)
    max_episode_steps = 6

    def reset(self, rows):
        return torch.randn(rows, 2)

    def observe(self, state):
        return state

    def step(self, state, actions):
        state = state + 0.3 * torch.randn_like(state) + 0.2 * actions[:, None]
        return state, state[:, 0], state[:, 1] > 1.5


class Nested(Drift):
    observation_space = spaces.Dict(place=spaces.Box(-9, 9, (2,)), side=spaces.Discrete(2))
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))])

    def observe(self, state):
        return {"place": state, "side": (state[:, 0] > 0).long()}

    def step(self, state, actions):
        return super().step(state + actions[1], actions[0])


class Own(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(size, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3))

    def forward(self, obs):
        outputs = self.body(obs) / KNOBS["temperature"]
        return torch.distributions.Categorical(logits=outputs[:, :2]), outputs[:, 2]


class Moody(Own):
    """Now and then, a value sends it down another branch."""

    def forward(self, obs):
        return super().forward(-obs if (obs[0, 0] > 2.2) else obs)


class Noisy(nn.Module):
    def forward(self, obs):
        return obs + torch.randn_like(obs)


def own(model):
    class Policy(fl.PPO.policy_class):
        def make_model(self):
            return model(self.observation_space.shape[0])

    return type("OwnPPO", (fl.PPO,), {"policy_class": Policy})


def vector(mode):
    options = {"vector_kwargs": {"autoreset_mode": mode}, "vectorization_mode": "sync"}
    return lambda: gymnasium.make_vec("CartPole-v1", 4, **options)


FILTERED = {"observation_filter": "MeanStdFilter"}
EXPLORING = {"exploration_config": {"epsilon_timesteps": 300, "final_epsilon": 0.2}}
BOX, WIDE = spaces.Box(-1, 3, (2, 2)), spaces.Box(-9, 9, (3,), np.float64)
MIXED = spaces.Tuple([spaces.Discrete(2), BOX])
CASES = {  # The algorithm, its env and settings, and the stages that it should end up with.
    "discrete": (fl.PPO, wander(actions=spaces.Discrete(3, start=5)), {}, "Choices", "Plain"),
    "several choices": (fl.PPO, wander(None, spaces.MultiDiscrete([2, 4])), {}, "Choices", "Plain"),
    "box": (fl.PPO, wander(WIDE, BOX, reward=np.float32), FILTERED, "Gaussian", "Plain"),
    "scalar box": (fl.PPO, wander(None, spaces.Box(-1, 1, ())), {}, "Gaussian", "Plain"),
    "one-hot": (fl.PPO, wander(spaces.Discrete(5), reward=int), {}, "Choices", "Plain"),
    "mixed": (fl.PPO, wander(MIXED, MIXED), {}, "Actor", "Plain"),
    "epsilon": (fl.SimpleQ, wander(), EXPLORING, "Greedy", "Plain"),
    "one env": (fl.SimpleQ, wander(), EXPLORING | {"num_envs_per_worker": 1}, "Greedy", "Plain"),
    "sac": (fl.SAC, wander(None, BOX), {"random_timesteps": 100}, "Bounded", "Plain"),
    "td3": (fl.TD3, wander(None, BOX), {"random_timesteps": 0}, "Bounded", "Plain"),
    "native vector": (
        fl.PPO,
        lambda: gymnasium.make_vec("CartPole-v1", 4),
        {},
        "Choices",
        "Vector",
    ),
    "same step": (fl.PPO, vector("SameStep"), {}, "Choices", ""),
    "no autoreset": (fl.PPO, vector("Disabled"), {}, "Choices", "Vector"),
    "own model": (own(Own), "CartPole-v1", {}, "OwnAct", "Plain"),
    "tensor": (fl.PPO, Drift, FILTERED, "Choices", "Tensor"),
    "tensor, box": (
        fl.SAC,
        "flowrl/TensorPendulum-v0",
        {"random_timesteps": 0},
        "Bounded",
        "Tensor",
    ),
    "tensor, norms": (fl.PQN, Drift, {}, "Greedy", "Tensor"),
    "tensor, nested": (fl.PPO, Nested, {}, "Actor", "Tensor"),
    "tensor, gelu": (fl.PPO, Drift, {"model": {"fcnet_activation": "gelu"}}, "Choices", "Tensor"),
    "tensor, noisy encoder": (
        fl.SimpleQ,
        Drift,
        {"model": {"custom_model": Noisy}, "num_envs_per_worker": 1} | EXPLORING,
        "Greedy",
        "Tensor",
    ),
    "tensor, own model": (own(Own), Drift, {}, "OwnAct", "Tensor"),
    "tensor, branching model": (own(Moody), Drift, {}, None, None),
}


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    monkeypatch.setattr("flowrl.acting.torch_model.WARM_UP", 2)


def build(algorithm, env, length=25, **settings):
    sizes = {"num_envs_per_worker": 4, "rollout_fragment_length": length}
    sizes |= {} if algorithm.__name__ == "OwnPPO" else {"model": SMALL}
    sizes |= {"train_batch_size": 4 * length} if issubclass(algorithm, fl.PPO) else {}
    return algorithm(env, seed=3, **sizes | settings)


def played(workers, on_reel, between=lambda index: None):
    worker, batches = workers.local_worker(), []
    if not on_reel:
        worker.sampler._reel = None
    for index in range(7):
        worker.sampler.explore = index not in (3, 4)
        between(index)
        batches.append(worker.sample().columns)
        workers.sync_weights()
    states = [behavior.state_dict() for behavior in worker.behaviors.values()]
    return batches, list(workers.sampling.episodes), states


@pytest.mark.parametrize("case", CASES)
def test_the_same_bits_as_step_by_step(case):
    algorithm, env, settings, actor, stepper = CASES[case]
    with build(algorithm, env, **settings) as fast, build(algorithm, env, **settings) as plain:
        found, expected = played(fast.workers, True), played(plain.workers, False)
        reel = fast.workers.local_worker().sampler._reel
    assert_equal(found, expected)
    for ours, theirs in zip(found[0], expected[0], strict=True):
        assert [(k, v.dtype) for k, v in ours.items()] == [(k, v.dtype) for k, v in theirs.items()]
    if actor:
        stages = type(reel._actor).__name__, type(reel._stepper).__name__
        assert stages == (actor, f"{stepper}Stepper")


@pytest.mark.parametrize("algorithm", [fl.PPO, own(Own)])
def test_no_python_runs_between_the_steps_of_a_tensor_env(algorithm):
    def python_calls(length):
        calls = []
        with build(
            algorithm, "flowrl/TensorMountainCar-v0" if algorithm is fl.PPO else Drift, length
        ) as ppo:
            worker = ppo.workers.local_worker()
            for _ in range(3):
                worker.sample()
            reel = worker.sampler._reel
            sys.setprofile(lambda frame, event, _: calls.append(event == "call"))
            try:
                reel.play(True, None)
            finally:
                sys.setprofile(None)
        return sum(calls)

    assert python_calls(128) < python_calls(16) + 10  # Counting episodes takes a few.


def test_what_an_env_changes_for_the_model_counts_at_the_next_step(monkeypatch):
    class Cooling(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 60:
                KNOBS["temperature"] = 0.01
            return self.env.step(action)

    def sample(on_reel):
        monkeypatch.setitem(KNOBS, "temperature", 1.0)
        with build(own(Own), lambda: Cooling(gymnasium.make("CartPole-v1"))) as ppo:
            return played(ppo.workers, on_reel)

    found = sample(True)
    assert_equal(found, sample(False))
    log_probs = found[0][2]["action_logp"].reshape(4, 25)
    assert log_probs[:, :10].max() < -0.1 < log_probs[:, 10:].min()


def test_an_error_in_acting_leaves_the_generators_free():
    with build(own(Own), Drift) as ppo:
        ppo.train(), ppo.train()
        with torch.no_grad():
            ppo.get_policy().model.body[0].weight.fill_(np.nan)
        before = torch.get_rng_state()
        with pytest.raises(fl.WorkerError, match="invalid values"):
            ppo.train()
    assert torch.equal(before, torch.get_rng_state())
    taken = []
    thread = threading.Thread(
        target=lambda: taken.append(GENERATOR_LOCK.acquire(False) and not GENERATOR_LOCK.release())
    )
    thread.start(), thread.join()
    assert taken == [True]


def test_an_interrupt_while_the_stages_are_made_leaves_no_stale_ones(monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with build(fl.PPO, lambda: Rare(None), 8) as ppo:
        worker = ppo.workers.local_worker()
        worker.sample()
        monkeypatch.setattr("flowrl.fast.fragments.reel.DenseNetwork", interrupt)
        with pytest.raises(KeyboardInterrupt):
            worker.sample()
        counts = [worker.sample()["obs"][:8, 0] for _ in range(3)]
    assert_array_equal(np.concatenate(counts), np.arange(24))


class Rare(Drift):
    """It goes wrong only long after it was recorded."""

    max_episode_steps = None

    def __init__(self, fault):
        self.fault, self.table = fault, torch.zeros(70)

    def reset(self, rows):
        return torch.zeros(rows, 2)

    def observe(self, state):
        return (68 - state).log() if self.fault == "observe" else state

    def step(self, state, actions):
        rewards = self.table[state[:, 0].long() * (self.fault == "index")]
        rewards = rewards / (70 - state[:, 0]) if self.fault == "reward" else rewards
        return state + 1, rewards, state[:, 0] < 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observe", r"Rare.observe\(\) gave an observation with NaN"),
        ("reward", r"Rare.step\(\) gave a reward that is NaN"),
        ("index", "index 70 is out of bounds"),
    ],
)
def test_a_fault_in_the_middle_of_a_recorded_fragment_is_named(fault, message):
    with build(fl.PPO, lambda: Rare(fault)) as ppo:
        worker = ppo.workers.local_worker()
        assert_array_equal(worker.sample()["t"], np.tile(np.arange(25), 4))
        worker.sample()
        assert type(worker.sampler._reel._stepper).__name__ == "TensorStepper"
        with pytest.raises(fl.FlowError, match=message):
            worker.sample()
        assert worker.sample()["t"][0] == 0


def test_episodes_that_ended_before_an_env_raised_are_counted():
    class Brittle(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            assert self.steps < 20, "worn out"
            return self.env.step(action)

    def episodes(on_reel):
        with build(fl.PPO, lambda: Brittle(wander()())) as ppo:
            with pytest.raises(fl.WorkerError, match="worn out"):
                played(ppo.workers, on_reel)
            return list(ppo.workers.sampling.episodes)

    assert episodes(True) == episodes(False) != []
