"""`success_rate` and `info_metrics`, from the info of each episode's last step."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

import flowrl as fl
from flowrl.workers.evaluation import summarize_episodes

pytestmark = pytest.mark.filterwarnings("error::flowrl.FlowWarning")
MODEL = {"model": {"fcnet_hiddens": [2]}}
TINY = MODEL | {"train_batch_size": 12, "num_sgd_iter": 1, "seed": 0}


class Reach(gymnasium.Env):
    """Every second episode of three steps succeeds. It writes all its infos into one dict."""

    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, kind=bool, sparse=False, length=3, reward=0.0):
        self.kind, self.sparse, self.length, self.reward = kind, sparse, length, reward
        self.episode, self.info = -1, {}

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        self.info.update(is_success=self.kind(True), distance=99)
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        self.t += 1
        won = self.t >= 3 and self.episode % 2 == 1
        self.info.update(is_success=self.kind(won), distance=self.t + 0.5 if won else 0)
        if self.sparse and not won:
            del self.info["is_success"]
        return np.zeros(1, np.float32), self.reward, self.t == self.length, False, self.info

    def get_state(self):
        return self.episode, self.t

    def set_state(self, state):
        self.episode, self.t = state
        return np.zeros(1, np.float32)


def vector(mode, kind=SyncVectorEnv, wrapper=lambda env: env, **options):
    """Its second env is one episode ahead, so the infos of a step differ."""

    def make(ahead):
        env = Reach(**options)
        env.episode += ahead
        return gymnasium.wrappers.TransformReward(Copying(env), float)

    makers = [functools.partial(make, ahead) for ahead in (0, 1)]
    return lambda: wrapper(kind(makers, autoreset_mode=AutoresetMode(mode)))


class Copying(gymnasium.Wrapper):
    def step(self, action):
        *transition, info = super().step(action)
        return *transition, dict(info)


def played(env, **settings):
    settings = {"num_envs_per_worker": 2, "info_metrics": ["distance"]} | settings
    with fl.WorkerSet(
        env, fl.PPOPolicy, policy_config=MODEL, rollout_fragment_length=8, **settings
    ) as workers:
        for _ in range(2):
            workers.local_worker().sample()
        return workers.recent_episodes()


ENVS = {
    "plain": Reach,
    "numpy bools": lambda: Reach(np.bool_),
    "floats": lambda: Reach(np.float32),
    "arrays": lambda: Reach(np.atleast_1d),
    "odd results": lambda: Reach(reward=1),
    "sparse": lambda: Reach(sparse=True),
    "next step": vector("NextStep", sparse=True),
    "disabled": vector("Disabled", sparse=True),
    "same step": vector("SameStep"),
    "final_info": vector("SameStep", wrapper=VectorWrapper, sparse=True),
    "listed": vector("SameStep", wrapper=DictInfoToList),
    "processes": pytest.param(vector("SameStep", AsyncVectorEnv), marks=pytest.mark.slow),
}


@pytest.mark.parametrize("batch_mode", ["truncate_episodes", "complete_episodes"])
@pytest.mark.parametrize("env", ENVS.values(), ids=ENVS)
def test_the_last_info_counts_in_whole_fragments_and_step_by_step(env, batch_mode):
    episodes = played(env, batch_mode=batch_mode)[:8]
    assert all(e.custom_metrics == {"distance": 3.5 if e.success else 0} for e in episodes)
    result = summarize_episodes(episodes)
    assert result["success_rate"] == 0.5
    assert result["custom_metrics"] == {
        "distance_mean": 1.75,
        "distance_min": 0,
        "distance_max": 3.5,
    }


def test_columns_and_callbacks_work_beside_it():
    def note(episode):
        episode.custom_metrics["own"] = episode.last_info["distance"]

    settings = {"callbacks": {"on_episode_end": note}, "info_columns": ["is_success"]}
    for episode in played(vector("NextStep"), **settings):
        assert episode.custom_metrics == dict.fromkeys(["own", "distance"], 3.5 * episode.success)


def test_an_env_that_never_says_has_no_success_rate():
    with fl.PPO("CartPole-v1", **TINY | {"train_batch_size": 100}) as algo:
        assert "success_rate" not in algo.train() | algo.evaluate(1)
        with pytest.warns(fl.FlowWarning, match="no episode's last info has had is_success"):
            algo.run({"success_rate": 0.9, "training_iteration": 2}, progress=False)


@pytest.mark.parametrize("key", ["success_rate", "evaluation/success_rate"])
def test_a_run_stops_at_a_success_rate(key, capsys):
    settings = TINY | {"train_batch_size": 2, "evaluation_interval": 3, "evaluation_duration": 2}
    with fl.PPO(Reach, **settings) as algo:
        result = algo.run({key: 0.5, "training_iteration": 9})
    assert result["training_iteration"] == 3
    assert result["success_rate"] == result["evaluation"]["success_rate"] == 0.5
    assert "success 50%  evaluation 0  evaluation success 50%" in capsys.readouterr().out


@pytest.mark.parametrize("place", ["inline", pytest.param("multiprocess", marks=pytest.mark.slow)])
def test_remote_workers_report_it_and_checkpoints_keep_it_for_the_same_env(tmp_path, place):
    settings = TINY | {"num_workers": 1, "train_batch_size": 8, "info_metrics": ["distance"]}
    with fl.PPO(Reach, backend=place, **settings) as algo:
        assert algo.train()["success_rate"] == 1 / 2
        algo.save(tmp_path)
        expected = algo.train()
    with fl.load(tmp_path, env=Reach, backend="inline") as algo:
        result = algo.train()
    assert result["success_rate"] == expected["success_rate"] == 2 / 5
    assert result["custom_metrics"] == expected["custom_metrics"]
    with fl.load(tmp_path, env=Reach, backend="inline", env_config={"length": 2}) as algo:
        assert "success_rate" not in algo.last_result
        assert algo.train()["success_rate"] == 0


@pytest.mark.parametrize(
    "env",
    [
        lambda: Reach(length=None),
        vector("NextStep", length=None),
        vector("SameStep", wrapper=VectorWrapper, length=None),
    ],
)
def test_a_cut_episode_counts_by_the_step_at_which_it_was_cut(env):
    algo = fl.PPO(env, info_metrics=["distance"], **TINY)
    with algo, pytest.warns(fl.FlowWarning, match="was cut"):
        result = algo.evaluate(2, max_episode_steps=32)
    assert (result["success_rate"], result["custom_metrics"]["distance_max"]) == (0.5, 32.5)


class Pair:
    """`a` succeeds and leaves at once. `b` fails after `length`, and only it has a distance."""

    possible_agents = ("a", "b")

    def __init__(self, length=3):
        self.length = length

    def observation_space(self, agent):
        return Reach.observation_space

    def action_space(self, agent):
        return Reach.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["a", "b"], 0
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), {}

    def step(self, actions):
        self.t += 1
        ends = {"a": True, "b": self.t == self.length}
        infos = {"a": {"is_success": True}, "b": {"is_success": False, "distance": self.t}}
        self.agents = [agent for agent in actions if not ends[agent]]
        obs = dict.fromkeys(actions, np.zeros(1, np.float32))
        return obs, dict.fromkeys(actions, 0.0), ends, {}, {a: infos[a] for a in actions}

    def close(self):
        pass


def test_several_agents_give_the_mean_of_what_each_had_when_it_left():
    with fl.PPO(Pair, info_metrics=["distance"], **TINY) as algo:
        result = algo.train()
        with pytest.warns(fl.FlowWarning, match="was cut"):
            cut = algo.evaluate(1, max_episode_steps=2)
    assert (result["success_rate"], result["custom_metrics"]["distance_mean"]) == (0.5, 3)
    assert (cut["success_rate"], cut["custom_metrics"]["distance_mean"]) == (0.5, 2)


def test_a_search_reports_the_steps_that_were_played():
    settings = TINY | {"mcts_config": {"num_simulations": 2}, "info_metrics": ["distance"]}
    with fl.AlphaZero(Reach, num_envs_per_worker=1, **settings) as algo:
        algo.workers.local_worker().sample()
        sampled = summarize_episodes(algo.workers.recent_episodes()[:2])
        for result in (sampled, algo.evaluate(2)):
            assert (result["success_rate"], result["custom_metrics"]["distance_max"]) == (0.5, 3.5)


def test_so_do_games_against_an_opponent():
    class Counted(gymnasium.Wrapper):
        def step(self, action):
            obs, *rest, _ = super().step(action)
            self.moves += 1
            return obs, *rest, {"moves": self.moves}

        def reset(self, **arguments):
            self.moves = 0
            return super().reset(**arguments)

    settings = TINY | {"env_wrappers": [Counted], "info_metrics": ["moves"]}
    with fl.AlphaZero("flowrl/TicTacToe-v0", **settings) as algo:
        result = algo.evaluate(2, opponent="random", search=False)
    assert result["custom_metrics"]["moves_mean"] == result["episode_len_mean"]


def test_a_key_that_never_comes_is_a_warning_in_training_and_in_evaluation():
    for play in (fl.PPO.train, fl.PPO.evaluate):
        with fl.PPO(Reach, info_metrics=["distnce"], **TINY) as algo:
            with pytest.warns(fl.FlowWarning, match="'distnce'.*Did you mean 'distance'"):
                assert play(algo)["custom_metrics"] == {}
            play(algo)  # Only once.


@pytest.mark.parametrize("kind", [str, lambda won: np.full(2, won)])
def test_a_value_that_is_no_number_is_an_error_only_if_it_was_asked_for(kind):
    with pytest.raises(fl.DataError, match=r"info\['is_success'\] is .* one number or bool"):
        played(lambda: Reach(kind), info_metrics=["is_success"])
    with pytest.warns(fl.FlowWarning, match="not one bool or number"):
        assert "success_rate" not in summarize_episodes(played(lambda: Reach(kind)))


@pytest.mark.slow
def test_envpool_gives_its_last_info():
    envpool = pytest.importorskip("envpool")
    episodes = played(
        lambda: envpool.make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=5),
        info_metrics=["elapsed_step"],
    )
    assert {episode.custom_metrics["elapsed_step"] for episode in episodes} == {5}


@pytest.mark.slow
def test_an_atari_id_which_loses_its_last_info_is_refused():
    pytest.importorskip("ale_py")
    with pytest.raises(fl.ConfigError, match="env_wrappers"):
        fl.PPO("ALE/Pong-v5", info_metrics=["lives"])
