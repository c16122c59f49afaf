"""What flowrl makes of a `TensorEnv`'s three methods, compiled or not."""

import math
import random
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal

import flowrl as fl

pytestmark = pytest.mark.filterwarnings("error")
WAYS = {
    "compiled": {},
    "plain": {"compile": False},
    "wrapped": {"env_wrappers": [gymnasium.Wrapper]},
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


class Count(fl.TensorEnv):
    """The state: the steps so far, and the number of them after which it terminates."""

    observation_space, action_space = Box(-99, 99, (2,)), Discrete(2)
    max_episode_steps = 4

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, rows):
        return torch.stack([torch.zeros(rows), 1 + 5 * torch.rand(rows)], 1)

    def observe(self, state):
        return state

    def step(self, state, actions):
        state = torch.stack([state[:, 0] + 1, state[:, 1]], 1)
        return state, self.pay * state[:, 0], state[:, 0] >= state[:, 1]


def variant(**members):
    return type("Variant", (Count,), members)


def paying(reward):
    def step(self, state, actions):
        state, _, terminated = Count.step(self, state, actions)
        return state, reward(self, state, actions), terminated

    return variant(step=step)


def build(env, rows=3, seed=0, **settings):
    sizes = {"rollout_fragment_length": 10, "train_batch_size": 10 * rows, "sgd_minibatch_size": 10}
    model = {"fcnet_hiddens": [8]}
    return fl.PPO(env, num_envs_per_worker=rows, model=model, seed=seed, **sizes, **settings)


def fragments(algorithm, count=3):
    rollouts = fl.ParallelRollouts(algorithm.workers)
    return fl.SampleBatch.concat_samples(rollouts.take(count))


def sampled(env, count=3, **settings):
    with build(env, **settings) as ppo:
        return fragments(ppo, count)


def assert_recorded(algorithm):
    group = algorithm.workers.local_worker().env_group
    assert (group.begin.obstacle(), group.advance.obstacle()) == (None, None)


def assert_counts(batch):
    """Each row follows the rules of `Count`, and each episode begins anew."""
    obs, new_obs, t = batch["obs"], batch["new_obs"], batch["t"]
    assert_array_equal(obs[:, 0], t)
    assert_array_equal(new_obs, obs + np.array([1, 0]))
    assert_array_equal(batch["rewards"], t + 1)
    assert_array_equal(batch["terminateds"], t + 1 >= obs[:, 1])
    assert_array_equal(batch["truncateds"], t == 3)
    assert t.max() == 3 and (batch["truncateds"] & ~batch["terminateds"]).any()
    assert len(set(obs[:, 1])) == len(set(batch["eps_id"]))


@each_way
@pytest.mark.parametrize("rows", [1, 5])
def test_rows_end_and_begin_apart_and_keep_their_last_observation(way, rows):
    assert_counts(sampled(Count, rows=rows, **way))


@each_way
def test_a_step_may_edit_its_state_in_place(way):
    def step(self, state, actions):
        state[:, 0] += 1
        return state, state[:, 0], state[:, 0] >= state[:, 1]

    assert_counts(sampled(variant(step=step), **way))


@each_way
def test_observe_cannot_change_the_state(way):
    def observe(self, state):
        state[:, 0] *= 2
        return state

    batch = sampled(variant(observe=observe), **way)
    assert_array_equal(batch["obs"][:, 0], 2 * batch["t"])
    assert_array_equal(batch["rewards"], batch["t"] + 1)


def test_reset_may_give_a_view_of_an_attribute():
    start = torch.tensor([0.0, 2.0])
    batch = sampled(variant(start=start, reset=lambda self, rows: self.start.expand(rows, 2)))
    assert_array_equal(batch["obs"][:, 0], np.arange(90) % 2)
    assert start.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("env", "config"),
    [
        (Count, {"pay": 2.0}),
        (Count(2.0), {}),
        (lambda: Count(2.0), {}),
        (lambda config: Count(config["wage"]), {"wage": 2.0}),
    ],
    ids=["class", "instance", "function", "function of the config"],
)
def test_the_ways_to_name_one(env, config):
    with build(env, env_config=config) as ppo:
        batch = fragments(ppo)
        assert_recorded(ppo)
    assert_array_equal(batch["rewards"], 2 * (batch["t"] + 1))


def test_an_instance_is_copied_and_takes_no_config():
    env = Count()
    with build(env) as ppo:
        ppo.workers.set_env_parameter("pay", 3.0)
    assert env.pay == 1
    with pytest.raises(fl.ConfigError, match="instance of Count, so env_config cannot"):
        build(env, env_config={"pay": 2.0})


def test_one_that_holds_another_is_recorded():
    def __init__(self):
        self.env = Count()

    with build(variant(__init__=__init__, step=lambda self, *given: self.env.step(*given))) as ppo:
        assert_counts(fragments(ppo))
        assert_recorded(ppo)


@each_way
def test_a_parameter_counts_from_the_next_fragment_on(way):
    with build(Count, **way) as ppo:
        fragments(ppo)
        ppo.workers.set_env_parameter("pay", -2.0)
        ppo.workers.set_env_parameter("max_episode_steps", 2)
        batch = fragments(ppo)
    assert_array_equal(batch["rewards"], -2 * (batch["t"] + 1))
    assert_array_equal(batch["truncateds"], batch["t"] >= 1)


@each_way
def test_the_seed_alone_decides_and_torchs_generator_is_left_alone(way):
    env, runs = paying(lambda self, state, actions: torch.randn(len(state))), []
    for users_seed, seed in enumerate([0, 0, 1]):
        before = torch.manual_seed(users_seed).get_state()
        runs.append(sampled(env, seed=seed, **way))
        assert torch.get_rng_state().equal(before)
    assert_array_equal(runs[0]["rewards"], runs[1]["rewards"])
    assert len({*runs[0]["rewards"], *runs[2]["rewards"]}) == 180


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int64, torch.uint8], ids=str)
def test_a_state_keeps_its_dtype(dtype):
    def step(self, state, actions):
        assert state.dtype == dtype
        return state + 1, state[:, 0], state[:, 0] == 2

    env = variant(reset=lambda self, rows: torch.zeros(rows, 2, dtype=dtype), step=step)
    with build(env) as ppo:
        batch = fragments(ppo)
        assert_recorded(ppo)
    assert batch["obs"].dtype == np.float32
    assert_array_equal(batch["new_obs"][:, 1], batch["t"] + 1)
    assert_array_equal(batch["rewards"], batch["t"])


def test_a_state_may_be_one_bool():
    env = variant(
        observation_space=Discrete(2),
        reset=lambda self, rows: torch.rand(rows) < 0.5,
        step=lambda self, state, actions: (~state, state, state & ~state),
    )
    batch = sampled(env)
    assert_array_equal(batch["new_obs"], 1 - batch["obs"])
    assert_array_equal(batch["rewards"], batch["obs"])


def _box(*shape):
    return Box(-1, 1, shape)


# A space, and an observation in it for a count of steps, which is at most 4.
OBSERVATIONS = {
    "discrete": (Discrete(5, start=2), lambda n: n.long() + 2),
    "choices": (MultiDiscrete([5, 2]), lambda n: torch.stack([n, n % 2], 1).long()),
    "bits": (MultiBinary(5), lambda n: n[:, None] > torch.arange(5)),
    "scalar": (Box(0, 4, ()), lambda n: n),
    "float64": (Box(0, 4, (1,), np.float64), lambda n: n[:, None]),
    "image": (
        Box(0, 255, (10, 10, 3), np.uint8),
        lambda n: (50 * n).byte()[:, None, None, None].expand(-1, 10, 10, 3),
    ),
    "nested": (
        Dict(b=Tuple([Discrete(5), _box(1)]), a=_box()),
        lambda n: {"b": (n.long(), n[:, None] / 4), "a": -n / 4},
    ),
}


@pytest.mark.parametrize(("space", "observe"), OBSERVATIONS.values(), ids=OBSERVATIONS)
def test_each_kind_of_observation(space, observe):
    env = variant(observation_space=space, observe=lambda self, state: observe(state[:, 0]))
    with build(env) as ppo:
        batch, codec = fragments(ppo), ppo.get_policy().observations
        assert_recorded(ppo)
    for name, counts in ("obs", batch["t"]), ("new_obs", batch["t"] + 1):
        assert_array_equal(batch[name], codec.encode_batch(observe(torch.tensor(counts).float())))


# A space, and a number made of an action in it, which may be a batch of tensors or one array.
ACTIONS = {
    "discrete": (Discrete(3, start=-1), lambda a: a),
    "box": (Box(-0.5, 0.25, (2,)), lambda a: a[..., 0] + 2 * a[..., 1]),
    "choices": (MultiDiscrete([2, 3]), lambda a: a[..., 0] + 2 * a[..., 1]),
    "nested": (
        Dict(b=Tuple([Discrete(3), _box(1)]), a=MultiBinary(2)),
        lambda a: a["b"][0] + a["b"][1][..., 0] + 8 * a["a"][..., 1],
    ),
}


@pytest.mark.parametrize("way", ["compiled", pytest.param("wrapped", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("space", "number"), ACTIONS.values(), ids=ACTIONS)
def test_each_kind_of_action_arrives_within_its_space(space, number, way):
    env = paying(lambda self, state, actions: number(actions))
    env.action_space = space
    with build(env, **WAYS[way]) as ppo:
        batch, codec = fragments(ppo), ppo.get_policy().actions
    expected = [number(action) for action in codec.decode_rows(batch["actions"])]
    assert_allclose(batch["rewards"], expected, atol=1e-6)


@each_way
def test_a_mask_in_the_observation_is_obeyed(way):
    def observe(self, state):
        return {"obs": state, "action_mask": state[:, :1] % 2 == torch.arange(2)}

    space = Dict(obs=Count.observation_space, action_mask=MultiBinary(2))
    batch = sampled(variant(observation_space=space, observe=observe), **way)
    assert_array_equal(batch["actions"], batch["t"] % 2)


TABLE = torch.tensor([[1.0, 2.0], [3.0, 5.0]])


def _assigned(state, actions):
    result = state.clone()
    result[:, 1] = actions
    result[actions == 1] = 7.0
    return result.sum(1)


IDIOMS = {
    "where": lambda s, a: torch.where(a == 1, 2.0, -1.0) * torch.where(s[:, 0] > 2, s[:, 1], 0),
    "clamp": lambda s, a: torch.clip(s, 2, 3).sum(-1) + s[:, 0].clamp(min=2) + s.amax(1),
    "remainder": lambda s, a: torch.remainder(-s[:, 1], 2) + s[:, 1] % 1.5 + a // 2 + a % 2,
    "joining": lambda s, a: torch.cat([s, torch.stack(s.unbind(1), -1), a[:, None]], 1).mean(1),
    "unpacking": lambda s, a: sum(x * y for x, y in [s.T, s.split(1, 1)[0].T.expand(2, -1)]),
    "indexing": lambda s, a: TABLE[a, 1 - a] + s[torch.arange(len(s)), a] + s[..., -1],
    "gather": lambda s, a: s.gather(1, a.unsqueeze(1)).squeeze(1) + TABLE[a][:, 0],
    "one hot": lambda s, a: (torch.nn.functional.one_hot(a, 2) * s).sum(1),
    "assigning": _assigned,
    "integers": lambda s, a: torch.randint(0, 9, (len(s),)) + torch.randint_like(a, 3),
    "draws": lambda s, a: torch.empty(s.shape[0]).uniform_(-1, 1) + torch.randn_like(s)[:, 0],
    "choices": lambda s, a: torch.multinomial(s, 1)[:, 0] + torch.bernoulli(s[:, 1] / 6),
    "distributions": lambda s, a: torch.distributions.Normal(s[:, 0], 1.0).sample(),
    "constants": lambda s, a: s @ torch.tensor([1.0, 0.5]) + s.new_ones(s.size(0)),
    "math": lambda s, a: math.cos(math.pi / 3) * math.sqrt(2) * s[:, 0] ** 2 + np.pi,
    "numpy's numbers": lambda s, a: s[:, 0] * np.sqrt(2) + np.cos(0.5),
    "geometry": lambda s, a: (
        torch.atan2(*s.unbind(1)) + s.norm(dim=1) + torch.linalg.norm(s, dim=1)
    ),
    "logic": lambda s, a: torch.logical_or((s > 3).any(1), ~a.bool()),
    "float64": lambda s, a: s.double().exp().log1p()[:, 1],
}


@pytest.mark.slow
@pytest.mark.parametrize("idiom", IDIOMS.values(), ids=IDIOMS)
def test_common_torch_is_recorded_and_gives_torchs_results(idiom):
    env = paying(lambda self, state, actions: idiom(state, actions))
    with build(env) as ppo:
        rewards = fragments(ppo)["rewards"]
        assert_recorded(ppo)
    assert_allclose(rewards, sampled(env, compile=False)["rewards"], rtol=1e-5, atol=1e-6)


def _counted(env, state, actions):
    env.pay += 1
    return env.pay + state[:, 0]


def _masked(env, state, actions):
    rewards = torch.zeros(len(state))
    rewards[actions == 1] = state[actions == 1, 1]
    return rewards


IMPURE = {
    "counter": _counted,
    "numpy": lambda env, s, a: torch.from_numpy(np.random.rand(len(s))),
    "random": lambda env, s, a: s[:, 0] + random.random(),
    "item": lambda env, s, a: s[:, 0] + s[0, 1].item(),
    "mask": _masked,
    "array": lambda env, s, a: s[:, 0] / float(env.observation_space.high[0]),
}


@pytest.mark.slow
@pytest.mark.parametrize("reward", IMPURE.values(), ids=IMPURE)
def test_an_impure_step_runs_uncompiled_and_says_so_once(reward):
    with pytest.warns(fl.FlowWarning, match=r"Variant's step\(\) .* runs uncompiled") as caught:
        batch = sampled(paying(reward), count=30)
    assert len(caught) == 1
    assert_array_equal(batch["rewards"], sampled(paying(reward), 30, compile=False)["rewards"])


def test_an_impure_reset_is_named():
    env = variant(reset=lambda self, rows: torch.tensor(np.random.rand(rows, 2) * [0, 6]).float())
    with pytest.warns(fl.FlowWarning, match=r"Variant's reset\(\) .* runs uncompiled"):
        assert_counts(sampled(env))


def test_a_tensor_that_is_changed_in_place_moves_once_a_step():
    env = paying(_counted)
    with pytest.warns(fl.FlowWarning, match="changes a tensor of its own in place"):
        batch = sampled(lambda: env(torch.zeros(())), rows=1)
    assert_array_equal(batch["rewards"], np.arange(30) + 2 + batch["t"])


def test_a_branch_on_a_value_goes_the_right_way():
    env = paying(lambda self, state, actions: state[:, 0] if actions.all() else -state[:, 0])
    with warnings.catch_warnings(action="ignore"):
        batch = sampled(env, rows=1)
    assert_array_equal(batch["rewards"], (2 * batch["actions"] - 1) * (batch["t"] + 1))


def _stepping(change):
    return {"step": lambda self, state, actions: change(*Count.step(self, state, actions))}


FAULTS = {
    r"reset\(\d\) must give a state tensor": {"reset": lambda self, rows: torch.zeros(2)},
    r"reset\(\d\) must .* ndarray": {"reset": lambda self, rows: np.zeros((rows, 2))},
    r"reset\(\) gave a state with NaN": {"reset": lambda self, rows: torch.zeros(rows, 2) / 0},
    r"observe\(\) must give an observation of shape": {"observe": lambda self, s: s[:, 0]},
    r"observe\(\) gave an observation with NaN": {
        "observe": lambda self, s: (2 - s[:, [0, 0]]).log()
    },
    r"observe\(\) must give an observation\['n'\]": {"observation_space": Dict(n=Discrete(3))},
    r"step\(\) must give \(state, rewards, terminated\)": _stepping(lambda s, r, t: (s, r, t, t)),
    r"step\(\) must give a state like": _stepping(lambda s, r, t: (s.double(), r, t)),
    r"step\(\) must give rewards of shape": _stepping(lambda s, r, t: (s, r[:, None], t)),
    r"step\(\) must give rewards .* a float": _stepping(lambda s, r, t: (s, 1.0, t)),
    r"step\(\) must give terminated as bool": _stepping(lambda s, r, t: (s, r, t.float())),
    r"step\(\) gave a reward that is NaN": _stepping(lambda s, r, t: (s, r / (r - 3), t)),
    r"step\(\) gave a state with NaN": _stepping(lambda s, r, t: (s * (s - 3) / (s - 3), r, t)),
}


@each_way
@pytest.mark.parametrize("message", FAULTS)
def test_a_wrong_result_names_the_method(message, way):
    with pytest.raises(fl.DataError, match=rf"Variant\.{message}"):
        sampled(variant(**FAULTS[message]), **way)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"action_space": 2}, "Variant.action_space must be a Gymnasium space"),
        ({"max_episode_steps": 0}, "Variant.max_episode_steps"),
        ({"observe": fl.TensorEnv.observe}, r"Variant must define observe\(state\)"),
    ],
)
def test_an_unfinished_class_is_refused(members, message):
    with pytest.raises(fl.ConfigError, match=message):
        sampled(variant(**members))
