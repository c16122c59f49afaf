"""Hindsight replay: worked values, slow code for each copy, and every way that rows arrive."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl
from flowrl.testing import check_restores, run_operator

pytestmark = pytest.mark.filterwarnings("error::flowrl.FlowWarning")

GAMMA = 0.5
ACHIEVED, DESIRED, NAME = 0, 1, 2  # In a stored observation.


class Walk(gym.Env):
    """Walks up from a start that no other episode is near, and never reaches its goal of −1."""

    observation_space = spaces.Dict(
        dict.fromkeys(["achieved_goal", "desired_goal", "observation"], spaces.Box(-1, 1e7, (1,)))
    )
    action_space = spaces.Discrete(2)
    falls, price = False, 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.steps = 10 * int(self.np_random.integers(10**6)), 0
        return self.observe(), {}

    def observe(self):
        values = self.start + self.steps, -1, self.start
        return dict(zip(self.observation_space, np.float32(values)[:, None], strict=True))

    def step(self, action):
        self.steps += 1
        obs, info, is_over = self.observe(), {"effort": self.steps}, self.steps == 5
        reward = self.compute_reward(obs["achieved_goal"][None], obs["desired_goal"][None], [info])
        return obs, float(np.sum(reward)), is_over and self.falls, is_over and not self.falls, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -self.price * np.any(achieved_goal != desired_goal, axis=-1)


class Ending(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool((achieved_goal == desired_goal).all())  # For one row only.


class Falling(Ending):
    falls = True


class Kept(list):
    """A buffer that keeps what it is given."""

    add, replay = list.append, None


@pytest.fixture
def stored(real_workers):
    """Samples through `StoreWithHindsight`, and gives the real rows and the copies."""

    def stored(env, strategy="future", goals=4, n_step=1, fragments=1, edit=None, **settings):
        config = {"gamma": GAMMA, "n_step": n_step}
        workers, kept = real_workers(fl.DQNPolicy, env, config, **settings), Kept()
        workers.start()
        rows = fl.ParallelRollouts(workers).for_each(fl.ComputeNStepReturns(workers))
        rows = edit(rows, workers) if edit else rows
        plan = rows.for_each(fl.StoreWithHindsight(workers, strategy, goals, local_buffer=kept))
        real = plan.take(fragments)
        copies = [batch for batch in kept if not any(batch is other for other in real)]
        assert len(kept) == len(real) + len(copies)
        real, copies = map(fl.SampleBatch.concat_samples, (real, copies))
        assert plan.metrics.counters["num_steps_relabelled"] == copies.count
        return real, copies

    return stored


def local(rows, name, part):
    return (rows[name][:, part] - rows[name][:, NAME]).astype(int).tolist()


@pytest.mark.parametrize(("env", "ends"), [(Walk, False), (Ending, True)])
def test_worked_copies_for_the_final_goal(stored, env, ends):
    real, copies = stored(env, "final", 1, rollout_fragment_length=7)
    assert real["rewards"].tolist() == [-1] * 7
    assert real["obs"][:, DESIRED].tolist() == real["new_obs"][:, DESIRED].tolist() == [-1] * 7
    assert local(copies, "obs", ACHIEVED) == [0, 1, 2, 3, 4]
    assert local(copies, "new_obs", ACHIEVED) == [1, 2, 3, 4, 5]
    assert local(copies, "obs", DESIRED) == local(copies, "new_obs", DESIRED) == [5] * 5
    assert copies["rewards"].tolist() == [-1, -1, -1, -1, 0]
    assert copies["terminateds"].tolist() == [False] * 4 + [ends]
    assert copies["actions"].tolist() == real["actions"][:5].tolist()


def test_worked_three_step_copies_span_the_ends_of_fragments(stored):
    _, copies = stored(Ending, "final", 1, n_step=3, fragments=2, rollout_fragment_length=3)
    assert local(copies, "new_obs", ACHIEVED) == [3, 4, 5, 5, 5]
    assert copies["rewards"].tolist() == [-1.75, -1.75, -1.5, -1, 0]
    assert copies["discounts"].tolist() == [0.125, 0.125, 0.125, 0.25, 0.5]
    assert copies["terminateds"].tolist() == [False, False, True, True, True]


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("env", [Walk, Ending, Falling])
def test_each_copy_is_what_the_env_would_have_done_with_that_goal(stored, env, n_step):
    sizes = {"num_workers": 2, "num_envs_per_worker": 2, "rollout_fragment_length": 3}
    real, copies = stored(env, "episode", 4, n_step, fragments=7, **sizes)
    assert (real.count, copies.count) == (4 * 21, 4 * 20 * 4)  # Open episodes have none yet.
    assert set(copies["obs"][:, NAME]) < set(real["obs"][:, NAME])
    starts, goals = local(copies, "obs", ACHIEVED), local(copies, "obs", DESIRED)
    assert set(goals) == {1, 2, 3, 4, 5}  # One from another episode would be far away.
    assert goals == local(copies, "new_obs", DESIRED)
    for row, (place, goal) in enumerate(zip(starts, goals, strict=True)):
        reward, discount, ended = 0, 1, False
        while discount > GAMMA**n_step and place < 5 and not ended:
            place += 1
            reward, discount = reward - discount * (place != goal), discount * GAMMA
            ended = (env is not Walk and place == goal) or (env is Falling and place == 5)
        assert local(copies, "new_obs", ACHIEVED)[row] == place
        assert (copies["rewards"][row], copies["terminateds"][row]) == (reward, ended)
        assert n_step == 1 or copies["discounts"][row] == discount


def test_future_goals_are_uniform_from_the_rows_own_outcome_on(stored):
    _, copies = stored(Walk, "future", 2000, rollout_fragment_length=5)
    starts, goals = (np.array(local(copies, "obs", part)) for part in (ACHIEVED, DESIRED))
    for start in range(5):
        reached, counts = np.unique(goals[starts == start], return_counts=True)
        assert reached.tolist() == list(range(start + 1, 6))
        assert counts == pytest.approx(2000 / (5 - start), rel=0.15)


def test_no_goal_is_drawn_across_rows_that_were_lost(stored):
    def without_the_second(rows, workers):
        turns = itertools.count()
        return rows.filter(lambda batch: next(turns) != 1)

    settings = {"edit": without_the_second, "rollout_fragment_length": 2}
    _, copies = stored(Walk, "final", 1, fragments=2, **settings)
    assert local(copies, "obs", ACHIEVED) == [0, 1, 4]
    assert local(copies, "obs", DESIRED) == [2, 2, 5]


def test_an_endless_episode_is_taken_in_parts(stored):
    class Endless(Walk):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    _, copies = stored(Endless, "final", 1, fragments=3, rollout_fragment_length=500)
    assert local(copies, "obs", DESIRED) == [1000] * 1000


def one_row(self, achieved_goal, desired_goal, info):
    return -float(np.linalg.norm(achieved_goal - desired_goal) > 0)


def many_rows(self, achieved_goal, desired_goal, info):
    return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=1) > 0)


def wrong_for_many_rows(self, achieved_goal, desired_goal, info):
    return np.full(len(achieved_goal), one_row(self, achieved_goal, desired_goal, info))


@pytest.mark.parametrize("function", [one_row, many_rows, wrong_for_many_rows])
def test_compute_reward_may_take_one_row_or_many(stored, function):
    class Own(Walk):
        compute_reward = function

        def compute_terminated(self, achieved_goal, desired_goal, info):
            raise NotImplementedError

    _, copies = stored(Own, "final", 20, fragments=2)
    assert copies["rewards"].tolist() == [-1, -1, -1, -1, 0] * 20 * 8


def test_compute_reward_gets_the_info_columns_and_names_one_that_it_lacks(stored):
    class Tiring(Walk):
        def compute_reward(self, achieved_goal, desired_goal, info):
            effort = info["effort"] if isinstance(info, dict) else [one["effort"] for one in info]
            return super().compute_reward(achieved_goal, desired_goal, info) * np.array(effort)

    _, copies = stored(Tiring, "final", 1, info_columns=["effort"], rollout_fragment_length=5)
    assert copies["rewards"].tolist() == [-1, -2, -3, -4, 0]
    with pytest.raises(fl.DataError, match=r"info_columns=\['effort'\]"):
        stored(Tiring)


def test_goals_may_be_nested_and_discrete(stored):
    class Nested(Walk):
        goal = spaces.Dict(at=spaces.Discrete(7), pose=spaces.Box(-9, 9, (2, 2)))
        observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal)

        def step(self, action):
            self.steps += 1
            return self.observe(), -1, False, self.steps == 5, {}

        def observe(self):
            goals = ({"at": n, "pose": np.full((2, 2), n, np.float32)} for n in (self.steps, 6))
            return dict(zip(self.observation_space, goals, strict=True))

        def compute_reward(self, achieved_goal, desired_goal, info):
            assert desired_goal["pose"][1, 1] == desired_goal["at"]
            return -float(achieved_goal["at"] != desired_goal["at"])

    _, copies = stored(Nested, "final", 1, rollout_fragment_length=5)
    assert copies["rewards"].tolist() == [-1, -1, -1, -1, 0]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_copies_follow_a_curriculum(stored, num_workers):
    def dearer(rows, workers):
        workers.set_env_parameter("price", 2)
        return rows.for_each(lambda batch: workers.set_env_parameter("price", 3) or batch)

    with pytest.warns(fl.FlowWarning, match="paid -2 where its compute_reward gives -3"):
        _, copies = stored(Walk, "final", 1, edit=dearer, num_workers=num_workers)
    assert set(copies["rewards"]) == {-3, 0}


def test_a_vector_env_of_goal_envs_works(stored):
    _, copies = stored(lambda: gym.vector.SyncVectorEnv([Ending] * 2), "final", 1)
    assert copies["rewards"].tolist() == [-1, -1, -1, -1, 0] * (copies.count // 5) != []


def test_open_episodes_are_saved(real_workers):
    def workers():
        sizes = {"num_envs_per_worker": 2, "rollout_fragment_length": 10}
        return real_workers(fl.DQNPolicy, "flowrl/BitFlip-v0", **sizes)

    class Showing(fl.StoreWithHindsight):
        def __call__(self, batch):
            super().__call__(batch)
            return [self.buffers[0].pop() for _ in list(self.buffers[0])]

    fragments = fl.ParallelRollouts(workers()).take(3)
    outputs, _ = run_operator(Showing(workers(), local_buffer=Kept()), fragments)
    assert list(map(len, outputs)) == [1, 3, 3]
    check_restores(lambda: Showing(workers(), local_buffer=Kept()), fragments)


class NoMethod(Walk):
    compute_reward = None


class Unlike(Walk):
    observation_space = spaces.Dict({**Walk.observation_space, "desired_goal": spaces.Discrete(4)})


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, "needs a goal env: a Dict .* 'achieved_goal' .* has no such keys"),
        (NoMethod, {}, "has no compute_reward"),
        (Unlike, {}, "must be alike"),
        (Walk, {"model": {"use_lstm": True}}, "cannot be recurrent"),
        (lambda: fl.testing.ScriptedMultiAgentEnv({"a": [1], "b": [1]}), {}, "one agent"),
        (Walk, {"hindsight": {"strategy": "futur"}}, "future"),
        (Walk, {"hindsight": {"num_goals": 0}}, "num_goals"),
    ],
)
def test_it_says_what_it_needs(env, settings, message):
    with pytest.raises(fl.ConfigError, match=message):
        fl.DQN(env, **{"hindsight": {}, **settings})


def test_a_reward_that_is_not_finite_is_an_error(stored):
    class Singular(Walk):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return np.where((achieved_goal == desired_goal).all(-1), np.inf, -1)

    with pytest.raises(fl.DataError, match="NaN or inf"):
        stored(Singular)


def test_a_plan_that_leaves_it_out_is_warned_of():
    with pytest.warns(fl.FlowWarning, match="hindsight has no effect"):
        fl.DQN(Walk, hindsight={}, execution_plan=lambda w, config: fl.ParallelRollouts(w)).stop()


class Restless(Walk):
    """As some mazes do, it draws a new goal in `compute_terminated` when one is reached."""

    goal = -1

    def reset(self, **options):
        self.goal = -1
        return super().reset(**options)

    def observe(self):
        return super().observe() | {"desired_goal": np.float32([self.goal])}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        if (achieved_goal == desired_goal).all():
            self.goal = self.np_random.uniform()
        return False


def test_relabelling_leaves_the_env_that_is_being_played_alone(stored):
    found, usual = (stored(e, fragments=3, rollout_fragment_length=7)[0] for e in (Restless, Walk))
    np.testing.assert_array_equal(found["new_obs"], usual["new_obs"])


class Masked(Walk):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.int8([0, 1])}


def test_a_goal_env_may_have_a_mask_in_its_info(stored):
    _, copies = stored(Masked, "final", 1, rollout_fragment_length=5)
    assert copies["obs"][:, :2].tolist() == [[0, 1]] + [[1, 1]] * 4
    assert (copies["obs"][:, 2 + DESIRED] - copies["obs"][:, 2 + NAME]).tolist() == [5] * 5
    assert copies["rewards"].tolist() == [-1, -1, -1, -1, 0]
