"""What a fragment holds, whatever kind of env it comes from."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import flowrl as fl
from flowrl.envs.maker import EnvContext

LENGTHS = [3, 4, 5]


def true_rows(env, count):
    """The first `(obs, new_obs, terminated, truncated)` of a `Counter`."""
    length = LENGTHS[env % 10]
    rows = []
    for episode, step in map(divmod, range(count), itertools.repeat(length)):
        ending = [step == length - 1 and episode % 2 == odd for odd in (0, 1)]
        rows.append(([env, episode, step], [env, episode, step + 1], *ending))
    return rows


def assert_true_to_the_envs(fragments):
    for fragment in fragments:
        assert (np.diff(fragment["obs"][:, 0]) >= 0).all(), "The rows are not env by env."
    batch = fl.concat_batches(fragments)
    for env in np.unique(batch["obs"][:, 0]).astype(int).tolist():
        own = batch.rows(batch["obs"][:, 0] == env)
        columns = (own[name].tolist() for name in ("obs", "new_obs", "terminateds", "truncateds"))
        assert list(zip(*columns, strict=True)) == true_rows(env, own.count)
    np.testing.assert_array_equal(batch["rewards"], batch["actions"])
    np.testing.assert_array_equal(batch["t"], batch["obs"][:, 2])
    episodes = [tuple(row) for row in batch["obs"][:, :2].tolist()]
    pairs = set(zip(episodes, batch["eps_id"].tolist(), strict=True))
    assert len(pairs) == len(set(episodes)) == len(set(batch["eps_id"].tolist()))


@pytest.fixture(params=["plain", *AutoresetMode, "wrapped"])
def three_envs(request, counter):
    """Settings that give a worker three `Counter`s, in each way that there is."""
    kind = request.param

    def vector_env():
        makers = [lambda slot=slot: counter(EnvContext({}, 0, slot)) for slot in range(3)]
        if kind == "wrapped":
            return gym.wrappers.vector.RecordEpisodeStatistics(SyncVectorEnv(makers))
        return SyncVectorEnv(makers, autoreset_mode=kind)

    spare_rows = 3 if kind in (AutoresetMode.NEXT_STEP, "wrapped") else 0
    settings = {"num_envs_per_worker": 3} if kind == "plain" else {"env": vector_env}
    return settings, spare_rows


@pytest.mark.parametrize("length", [1, 7])
def test_a_fragment_holds_only_real_transitions(make_workers, three_envs, length):
    settings, spare_rows = three_envs
    workers = make_workers(rollout_fragment_length=length, **settings)
    rollouts = fl.ParallelRollouts(workers)
    fragments = rollouts.take(12)
    assert_true_to_the_envs(fragments)
    assert all(3 * length <= fragment.count <= 3 * length + spare_rows for fragment in fragments)

    batch = fl.concat_batches(fragments)
    assert rollouts.metrics.counters[fl.STEPS_SAMPLED_COUNTER] == batch.count
    ends = batch.rows(batch["terminateds"] | batch["truncateds"])
    returns = [batch["rewards"][batch["eps_id"] == episode].sum() for episode in ends["eps_id"]]
    reported = sorted((episode.length, episode.reward) for episode in workers.recent_episodes())
    assert reported == sorted(zip(ends["t"] + 1, returns, strict=True))


def test_complete_episodes_are_whole_and_none_is_lost(make_workers, three_envs):
    settings = three_envs[0] | {"batch_mode": "complete_episodes", "rollout_fragment_length": 4}
    fragments = fl.ParallelRollouts(make_workers(**settings)).take(8)
    assert_true_to_the_envs(fragments)
    for fragment in fragments:
        assert fragment.count >= 12
        ends = fragment["terminateds"] | fragment["truncateds"]
        assert ends[-1]
        np.testing.assert_array_equal(fragment["t"] == 0, np.roll(ends, 1))


@pytest.mark.parametrize("num_envs", [2, 8], ids=["plain", "native"])
def test_cartpole_ends_on_its_true_last_observation(make_workers, num_envs):
    workers = make_workers("CartPole-v1", num_envs_per_worker=num_envs, rollout_fragment_length=80)
    batch = workers.local_worker().sample()
    assert batch.count == batch.env_steps() == batch.agent_steps() == 80 * num_envs
    position, angle = abs(batch["new_obs"][:, [0, 2]].T)
    np.testing.assert_array_equal(batch["terminateds"], (position > 2.4) | (angle > np.pi / 15))
    assert batch["terminateds"].any() and (batch["rewards"] == 1).all()
    goes_on = ~batch.trajectory_ends()[:-1]
    np.testing.assert_array_equal(batch["new_obs"][:-1][goes_on], batch["obs"][1:][goes_on])


def test_workers_give_their_own_envs_in_batches_that_never_change(make_workers, backend):
    # The observations are large enough to cross in shared memory.
    settings = {"num_envs_per_worker": 3, "rollout_fragment_length": 500}
    workers = make_workers(num_workers=2, backend=backend, **settings)
    kept = fl.synchronous_parallel_sample(workers, concat=False)
    copies = copy.deepcopy(kept)
    later = fl.ParallelRollouts(workers).take(3)
    assert [batch.count for batch in kept + later] == [1500] * 2 + [3000] * 3
    assert_true_to_the_envs(kept + later)
    assert set(later[0]["obs"][:, 0]) == {10, 11, 12, 20, 21, 22}
    np.testing.assert_equal([dict(batch) for batch in kept], [dict(batch) for batch in copies])
    assert workers.foreach_worker(lambda worker: worker.worker_index) == [0, 1, 2]
    assert workers.foreach_env(lambda env: env.obs[0]) == [10, 11, 12, 20, 21, 22]


def test_editing_a_batch_does_not_reach_the_next(make_workers):
    worker = make_workers(rollout_fragment_length=1).local_worker()
    fragments = []
    for _ in range(7):
        fragment = worker.sample()
        fragments.append(fragment.copy())
        for column in fragment.values():
            column[:] = 99
    assert_true_to_the_envs(fragments)


class AnySpaces(gym.Env):
    """Refuses an action that is not of its space, and shuffles the keys of its observations."""

    def __init__(self, observation_space, action_space):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space
        self.given = []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.given.append(action)
        return self.observe(), np.int64(1), False, len(self.given) % 5 == 0, {}

    def observe(self):
        obs = self.observation_space.sample()
        return dict(reversed(obs.items())) if type(obs) is dict and len(self.given) % 2 else obs


NESTED = spaces.Dict(
    b=spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiBinary(2)]),
    a=spaces.Dict(grid=spaces.MultiDiscrete([[2, 3], [4, 2]]), x=spaces.Box(-1, 1, (2,))),
)
HALF_OPEN = spaces.Box(np.array([0, -np.inf, -np.inf]), np.array([np.inf, 0, np.inf]), dtype=float)


@pytest.mark.parametrize(
    "space",
    [NESTED, HALF_OPEN, spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3], [4, 2]])],
    ids=["nested", "half-open", "offset", "2-D"],
)
def test_any_space_is_observed_acted_in_and_trained_on(make_workers, flat, space):
    workers = make_workers(lambda: AnySpaces(space, space), num_envs_per_worker=2)
    before = flat(workers)
    batch = workers.local_worker().sample()
    fl.train_one_step(workers, batch)
    assert batch["rewards"].tolist() == [1.0] * 20
    assert np.isfinite(flat(workers)).all() and (flat(workers) != before).any()
    assert len({repr(action) for action in workers.foreach_env(lambda env: env.given)[0]}) > 2


def test_sac_refuses_unbounded_actions_at_construction(make_workers):
    with pytest.raises(fl.ConfigError, match="bounded"):
        make_workers(lambda: AnySpaces(HALF_OPEN, HALF_OPEN), fl.SACPolicy)


class Masked(gym.Env):
    """Allows two of four actions, a different two at each step, and none at its end."""

    observation_space = spaces.Dict(obs=spaces.Box(0, 9, (1,)), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.observe()["action_mask"][action]
        self.steps += 1
        return self.observe(), 1.0, self.steps == 4, False, {}

    def observe(self):
        mask = np.roll(np.int8([1, 1, 0, 0]), self.steps) * np.int8(self.steps < 4)
        return {"obs": np.float32([self.steps]), "action_mask": mask}


@pytest.mark.parametrize("policy", [fl.PPOPolicy, fl.DQNPolicy])
def test_a_masked_action_is_never_explored(make_workers, flat, policy):
    workers = make_workers(Masked, policy, rollout_fragment_length=200)
    batch = workers.local_worker().sample()
    assert set(((batch["actions"] - batch["t"]) % 4).tolist()) == {0, 1}
    fl.train_one_step(workers, batch)
    assert np.isfinite(flat(workers)).all()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((np.zeros(3, np.float32), 0.0, False, {}), "(?i)4 values|four"),
        ((np.zeros(2, np.float32), 0.0, False, False, {}), r"shape \(2,\)"),
    ],
)
def test_a_malformed_step_is_explained(make_workers, counter, result, message):
    malformed = type("Malformed", (counter,), {"step": lambda self, action: result})
    with pytest.raises(fl.DataError, match=message):
        make_workers(malformed).local_worker().sample()
