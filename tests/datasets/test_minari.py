"""Minari datasets as a source and as a sink, checked against Minari's own reader and writer."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

import flowrl as fl

minari = pytest.importorskip("minari")

# The keys are out of order on purpose, as Minari sorts them.
OBSERVED = spaces.Dict(
    [
        ("where", spaces.Tuple([spaces.Discrete(4, start=2), spaces.Box(-1, 1, (2,))])),
        ("camera", spaces.Box(0, 255, (32, 32, 3), np.uint8)),
        ("arm", spaces.Dict([("z", spaces.MultiBinary(2)), ("a", spaces.MultiDiscrete([2, 3]))])),
    ]
)
ACTED = spaces.Dict([("push", spaces.Box(-1, 1, (2,))), ("grip", spaces.Discrete(3, start=-1))])


class Robot(gym.Env):
    """Episodes of three steps, which it notes in `log` as (observations, actions, rewards)."""

    observation_space, action_space = OBSERVED, ACTED

    def __init__(self, log):
        self.log = log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        OBSERVED.seed(int(self.np_random.integers(1 << 30)))
        self.seen, self.taken, self.paid = [OBSERVED.sample()], [], []
        return self.seen[0], {}

    def step(self, action):
        self.seen.append(OBSERVED.sample())
        self.taken.append(action)
        self.paid.append(float(self.np_random.integers(100)))
        if ends := len(self.taken) == 3:
            self.log.append((self.seen, self.taken, self.paid))
        return self.seen[-1], self.paid[-1], ends, False, {}


def stacked(space, values):
    array = gym.vector.utils.create_empty_array(space, len(values))
    return gym.vector.utils.concatenate(space, values, array)


def by_minari(dataset_id, episodes, observed, acted):
    """Each episode is (observations, actions, rewards), and terminates."""
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=stacked(observed, seen),
            actions=stacked(acted, taken),
            rewards=paid,
            terminations=np.arange(len(paid)) == len(paid) - 1,
            truncations=np.zeros(len(paid), bool),
        )
        for seen, taken, paid in episodes
    ]
    given = {"observation_space": observed, "action_space": acted, "jpeg_encoding": False}
    with pytest.warns(UserWarning):  # It has no author.
        minari.create_dataset_from_buffers(dataset_id, buffers, **given)


@pytest.fixture
def robots(cleanup):
    """Workers whose fragments cut episodes, and the log of those that have ended."""
    log, config = [], {"model": {"fcnet_hiddens": [4], "conv_filters": [(2, 8, 8)]}}
    sizes = {"num_envs_per_worker": 2, "rollout_fragment_length": 2}
    workers = fl.WorkerSet(lambda: Robot(log), fl.PPOPolicy, policy_config=config, seed=0, **sizes)
    return cleanup.enter_context(workers), log


def test_a_plan_writes_whole_episodes_of_nested_spaces_as_the_env_had_them(robots):
    workers, log = robots
    fl.ParallelRollouts(workers).for_each(fl.WriteMinari(workers, "robot/play-v0")).take(4)
    dataset = minari.load_dataset("robot/play-v0")
    assert len(dataset) == len(log) == 4
    for episode, (seen, taken, paid) in zip(dataset, log, strict=True):
        assert data_equivalence(episode.observations, stacked(OBSERVED, seen), exact=True)
        assert episode.actions["grip"].tolist() == [action["grip"] for action in taken]
        pushes = [action["push"] for action in taken]
        np.testing.assert_array_equal(episode.actions["push"], pushes)
        assert episode.rewards.tolist() == paid
        assert episode.terminations.tolist() == [False, False, True]


def test_what_minari_wrote_is_read_as_the_workers_would_have_sampled_it(robots, build):
    workers, log = robots
    sampled = fl.SampleBatch.concat_samples(fl.ParallelRollouts(workers).take(3))
    by_minari("robot/play-v0", log, OBSERVED, ACTED)
    bc = build("BC", "minari:robot/play-v0", env=None)
    policy = bc.get_policy()
    assert list(policy.observation_space) == ["where", "camera", "arm"]
    columns = ["obs", "new_obs", "actions", "rewards", "terminateds"]
    read = next(fl.ReadDataset(bc.workers, "minari:robot/play-v0", 12, columns=columns))
    sampled["actions"] = sampled["actions"].clip(-1, [2, 1, 1])  # As the env got them.
    here, there = (sorted(range(12), key=lambda i: b["obs"][i].tobytes()) for b in (read, sampled))
    for name in columns:
        np.testing.assert_array_equal(read[name][here], sampled[name][there])
    bc.train()
    assert ACTED.contains(bc.compute_action(OBSERVED.sample()))


def test_a_resumed_plan_finishes_the_episodes_that_were_open():
    def plan_on(workers):
        return fl.ParallelRollouts(workers).for_each(fl.WriteMinari(workers, "pendulum/play-v0"))

    settings = {"seed": 0, "rollout_fragment_length": 120}
    with fl.WorkerSet("Pendulum-v1", fl.PPOPolicy, **settings) as workers:
        (first,) = (plan := plan_on(workers)).take(1)
        plan.save("checkpoint")
    with fl.WorkerSet("Pendulum-v1", fl.PPOPolicy, **settings) as workers:
        (plan := plan_on(workers)).restore("checkpoint")
        (second,) = plan.take(1)
    (episode,) = minari.load_dataset("pendulum/play-v0")
    np.testing.assert_array_equal(episode.rewards, [*first["rewards"], *second["rewards"][:80]])
    assert episode.truncations[-1] and not episode.terminations.any()


def test_record_adds_the_episodes_that_it_scores_and_names_the_env():
    with fl.PPO("CartPole-v1", seed=0) as ppo:
        options = {"explore": True, "num_envs_per_worker": 3}
        scores = [fl.record(ppo, "minari:cart/play-v0", n, seed=n, **options) for n in (4, 2)]
    dataset = minari.load_dataset("cart/play-v0")
    returns = [score for result in scores for score in result["episode_rewards"]]
    assert sorted(episode.rewards.sum() for episode in dataset) == sorted(returns)
    assert dataset.recover_environment().spec.id == "CartPole-v1"


@pytest.mark.filterwarnings("ignore:An evaluation episode")
def test_a_mask_in_the_info_is_kept_there_and_read_back(build):
    (taxi,) = (name for name in gym.registry if name.startswith("Taxi"))
    with fl.PPO(taxi, seed=0, model={"fcnet_hiddens": [4]}) as ppo:
        fl.record(ppo, "minari:taxi/play-v0", 1, explore=True, max_episode_steps=8)
    (episode,) = minari.load_dataset("taxi/play-v0")
    masks = [gym.make(taxi).unwrapped.action_mask(state) for state in episode.observations]
    np.testing.assert_array_equal(episode.infos["action_mask"], masks)
    stats = build("BC", "minari:taxi/play-v0", env=None).train()["learner"]["default_policy"]
    assert stats["entropy"] == pytest.approx(np.log(np.sum(masks[:-1], 1)).mean(), abs=0.01)


LINE, THREE = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)


def walk(start=0.0, actions=(0, 1), rewards=(1, 1)):
    return [np.float32([start + step, 0]) for step in range(3)], actions, list(rewards)


def test_it_is_streamed_an_episode_at_a_time_and_resumes(build, flat):
    by_minari("line/walks-v0", [walk(n / 8) for n in range(6)], LINE, THREE)
    whole = build("MARWIL", "minari:line/walks-v0", input_max_bytes=150, train_batch_size=5)
    whole.train()
    whole.save("checkpoint")
    with fl.load("checkpoint") as resumed:
        for algorithm in (whole, resumed) * 3:
            algorithm.train()
        np.testing.assert_array_equal(flat(resumed), flat(whole))
    epoch = next(fl.ReadDataset(whole.workers, "minari:line/walks-v0", 12, max_bytes=150))
    assert sorted(epoch["obs"][:, 0]) == [n / 8 + step for step in (0, 1) for n in range(6)]


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "minari:line/bad-v0 is empty"),
        ([walk(), walk(np.nan)], r"episode 1 \(in \S*bad-v0\): the column 'obs' holds NaN"),
        ([walk(rewards=[1, np.inf])], r"episode 0 .* the column 'rewards' holds NaN .* in row 1"),
        ([walk(actions=[0, 3])], r"episode 0 .* the column 'actions' holds a value outside"),
    ],
)
def test_a_bad_episode_is_named_with_its_column(build, episodes, message):
    by_minari("line/bad-v0", episodes, LINE, THREE)
    with pytest.raises(fl.DataError, match=message):
        build("CQL", "minari:line/bad-v0")


def test_a_damaged_dataset_is_named(build, folder):
    by_minari("line/bad-v0", [walk()], LINE, THREE)
    (folder / "minari/line/bad-v0/data/main_data.hdf5").write_text("damaged")
    with pytest.raises(fl.DataError, match=r"minari/line/bad-v0"):
        build("BC", "minari:line/bad-v0")


def test_a_dataset_of_other_spaces_is_neither_read_nor_added_to(build):
    by_minari("line/walks-v0", [walk()], LINE, THREE)
    with pytest.raises(fl.DataError, match="line/walks-v0: the column 'actions' was recorded in"):
        build("BC", "minari:line/walks-v0", action_space=spaces.Discrete(4))
    refused = pytest.raises(fl.DataError, match="line/walks-v0: the column 'obs' was recorded in")
    with fl.PPO("CartPole-v1") as ppo, refused:
        fl.record(ppo, "minari:line/walks-v0")
    assert len(minari.load_dataset("line/walks-v0")) == 1


def test_an_id_that_is_not_on_disk_says_how_to_get_it_and_is_not_downloaded(build, monkeypatch):
    by_minari("line/walks-v0", [walk()], LINE, THREE)
    asked = []
    monkeypatch.setattr(minari.storage.hosting, "download_dataset", lambda *a, **k: asked.append(a))
    monkeypatch.setattr(
        minari.storage.hosting, "get_cloud_storage", lambda *a, **k: asked.append(a)
    )
    with pytest.raises(fl.ConfigError, match=r"`minari download line/walks-v1`.*'line/walks-v0'"):
        build("BC", "minari:line/walks-v1")
    with pytest.raises(fl.ConfigError, match="is no Minari id"):
        build("BC", "minari:no id")
    assert not asked and list(minari.list_local_datasets()) == ["line/walks-v0"]


def test_without_the_package_it_says_what_to_install(build, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(fl.ConfigError, match=r"pip install 'minari\[hdf5\]'"):
        build("BC", "minari:line/walks-v0")
