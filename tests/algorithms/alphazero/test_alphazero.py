"""AlphaZero as a user meets it."""

import json
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import flowrl as fl
from flowrl import fast
from flowrl.envs.games.boards import TicTacToe
from flowrl.training.presets import default_stop

END = 9
GAME, PUZZLE = "flowrl/TicTacToe-v0", "flowrl/Knapsack-v0"
# The first player wins with 2 and then, moving again, 1. All else loses.
TRAP = {
    0: {0: (1, 0), 1: (1, 0), 2: (2, 0)},
    1: {0: (END, 1), 1: (END, 1)},
    2: {0: (1, 0), 1: (END, 1), 2: (1, 0)},
}
TRAP_PLAYERS = {1: 1}

pytestmark = pytest.mark.filterwarnings("ignore:Checkpoints leave out the replay buffer")


def test_the_defaults():
    config = fl.AlphaZero.config_class()
    assert list(config.mcts_config.to_dict().values()) == [1, 30, 2 / 3, 0.25, 0.03, False, True]
    assert list(config.ranked_rewards.to_dict().values()) == [True, 75, 1000, True, 100]
    sizes = ["rollout_fragment_length", "train_batch_size", "sgd_minibatch_size", "num_sgd_iter"]
    assert [config[name] for name in sizes] == [200, 4000, 128, 30] and config.lr == 5e-5
    assert (config.learning_starts, config.replay_buffer_config.capacity) == (1000, 1000)


def test_replay_waits_for_its_warm_up_though_rollouts_are_shorter(small, graph, tmp_path):
    algo = small(lambda: graph({0: {0: (END, 1)}}), learning_starts=95)
    results = [algo.train(), algo.train()]
    assert [result["timesteps_total"] for result in results] == [100, 110]
    assert [result["counters"]["num_steps_trained"] for result in results] == [20, 40]
    algo.save(tmp_path)
    algo.restore(tmp_path)  # The buffer was left out, so it warms up again.
    assert algo.train()["timesteps_total"] == 210


def test_the_policy_trains_in_a_plan_of_ones_own():
    config = {"mcts_config": {"num_simulations": 1}, "model": {"fcnet_hiddens": [8]}}
    options = {"batch_mode": "complete_episodes", "rollout_fragment_length": 10}
    with fl.WorkerSet(PUZZLE, fl.AlphaZeroPolicy, policy_config=config, **options) as workers:
        batch, info = next(fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers)))
    assert batch["terminateds"][-1] and info["default_policy"]["learner_stats"]["vf_loss"] > 0


def test_the_network_learns_a_game_with_a_double_move(small, graph):
    algo = small(lambda: graph(TRAP, TRAP_PLAYERS), lr=0.03, num_sgd_iter=4)
    algo.run({"training_iteration": 12}, progress=False)
    env = graph(TRAP, TRAP_PLAYERS)
    assert [algo.compute_action(env.set_state(node)) for node in (0, 2)] == [2, 1]
    result = algo.evaluate(6, opponent="random", search=False)
    assert result["by_seat"][0] == {"wins": 3, "draws": 0, "losses": 0}


@pytest.mark.parametrize("ranked", [True, False])
def test_the_network_learns_to_pass_up_a_quick_reward(small, graph, ranked):
    edges = {0: {0: (END, 3), 1: (1, -1)}, 1: {0: (END, 0), 2: (END, 9)}}
    mcts = {"num_simulations": 16, "puct_coefficient": 3}
    algo = small(lambda: graph(edges), lr=0.03, ranked_rewards={"enable": ranked}, mcts_config=mcts)
    algo.run({"training_iteration": 25}, progress=False)
    assert algo.evaluate(2, search=False)["episode_rewards"] == [8, 8]


def test_cartpole_is_searched_in_envs_made_one_by_one_that_keep_their_parameters(small):
    algo = small("CartPole-v1", num_envs_per_worker=8, env_config={"max_episode_steps": 5})
    algo.workers.set_env_parameter("gravity", 3.0)
    assert algo.train()["episode_len_mean"] == 5
    envs = algo.workers.foreach_env(lambda env: env.unwrapped)
    assert len(set(envs)) == 8 and {env.gravity for env in envs} == {3}


def test_evaluating_and_acting_leave_training_as_it_was(small):
    quiet, busy, env = small(GAME), small(GAME), gymnasium.make(GAME)
    for _ in range(2):
        quiet.train()
        busy.train()
        busy.evaluate(2, opponent="random")
        busy.compute_action(env.reset()[0], explore=True, env=env)
    np.testing.assert_equal(quiet.get_weights(), busy.get_weights())


def test_a_loaded_checkpoint_acts_with_and_without_search(small, tmp_path):
    algo, env = small(GAME, mcts_config={"num_simulations": 40}), gymnasium.make(GAME)
    algo.train()
    algo.save(tmp_path)
    obs = [env.reset(), *map(env.step, (0, 3, 1, 4))][-1][0]
    state = env.get_state()
    with fl.load(tmp_path) as loaded:
        for agent in (algo, loaded, fl.load_policy(tmp_path)):
            assert agent.compute_action(obs, env=env) == 2 and env.get_state() == state
            assert agent.compute_action(obs) == algo.search(obs, env).priors.argmax()


def test_a_player_follows_the_return_that_ranking_needs(small, graph):
    edges = {0: {0: (1, 5)}, 1: {0: (END, 1)}}
    algo, env = small(lambda: graph(edges)), graph(edges)
    algo.train()  # Every return is 6, which is a draw.
    obs = env.step(algo.compute_action(env.reset()[0], env=env))[0]
    assert [algo.search(obs, env).values[0] for _ in range(2)] == [0, 0]
    assert algo.search(obs, env, return_so_far=6).values[0] == 1.5


def test_opponents_are_met_from_both_seats(small, graph, tmp_path):
    algo = small(lambda: graph(TRAP, TRAP_PLAYERS), mcts_config={"num_simulations": 40})
    algo.save(tmp_path)

    def perfect(obs, env):
        move = [2, 0, 1][env.node]
        env.step(move)  # It may try moves out.
        return move

    for opponent in (perfect, tmp_path, str(tmp_path), fl.load_policy(tmp_path), algo):
        result = algo.evaluate(5, opponent=opponent)
        assert result["episode_rewards"] == [1, -1, 1, -1, 1]
        assert (result["wins"], result["draws"], result["losses"]) == (3, 0, 2)
    assert algo.evaluate(70, opponent=lambda obs: 0)["wins"] == 70
    assert 0 < algo.evaluate(40, opponent=perfect, opening_moves=1)["by_seat"][0]["losses"] < 20


def test_results_can_hold_matches(small, graph):
    settings = {"evaluation_interval": 1, "evaluation_config": {"opponent": "random"}}
    algo = small(lambda: graph({0: {0: (1, 1)}, 1: {0: (END, 1)}}, {1: 1}), **settings)
    assert algo.train()["evaluation"]["draws"] == 10


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (GAME, {"opponent": "perfect"}, "must be 'random', a function"),
        (GAME, {"opponent": lambda obs: 9}, "The opponent chose 9"),
        (GAME, {"opponent": "random", "lr": 1}, "cannot override 'lr'"),
        (GAME, {"opening_moves": 2}, "needs an opponent"),
        (PUZZLE, {"opponent": "random"}, "no current_player"),
    ],
)
def test_bad_matches_are_refused(small, env, options, message):
    with pytest.raises(fl.FlowError, match=message):
        small(env).evaluate(2, **options)


class Counter(gymnasium.Env):
    """Ends after three steps, which it counts in a list. Its snapshots are right."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = []
        return np.float32([0]), {}

    def step(self, action):
        self.steps.append(action)
        return np.float32([0]), 0.0, len(self.steps) >= 3, False, {}

    def get_state(self):
        return list(self.steps)

    def set_state(self, snapshot):
        self.steps = list(snapshot)
        return np.float32([0])


@pytest.mark.parametrize(
    "flaw",
    [
        {"get_state": lambda self: self.steps},
        {"set_state": lambda self, snapshot: np.float32([0])},
        {"set_state": lambda self, snapshot: self.reset()[0]},
        {"set_state": lambda self, snapshot: setattr(self, "steps", list(snapshot))},
    ],
    ids=["no copy out", "does nothing", "only resets", "no observation"],
)
def test_snapshots_that_do_not_restore_are_found_at_the_start(small, flaw):
    small(Counter)
    with pytest.raises(fl.ConfigError, match="A snapshot does not restore Flawed"):
        small(type("Flawed", (Counter,), flaw))


@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: gymnasium.wrappers.TimeLimit(env, 9)]
)
def test_set_state_may_adopt_the_snapshot(small, wrap):
    class Adopting(Counter):
        def set_state(self, snapshot):
            self.steps = snapshot
            return np.float32([0])

    def searched(kind):
        algo, env = small(lambda: wrap(kind())), wrap(kind())
        assert algo.train()["episode_len_mean"] == 3
        visits = algo.search(env.reset()[0], env).visits
        assert env.unwrapped.steps == []
        return visits.tolist(), algo.workers.local_worker().sample()["mcts_policies"].tolist()

    assert searched(Adopting) == searched(Counter)


def test_a_score_that_snapshots_leave_out_is_found_though_few_episodes_change_it(small):
    class Scored(Counter):
        def reset(self, **arguments):
            self.score = 0.0
            return super().reset(**arguments)

        def step(self, action):
            obs, _, *rest = super().step(action)
            self.score += self.steps == [0, 1, 0]
            return obs, self.score, *rest

    with pytest.raises(fl.ConfigError, match="A snapshot does not restore Scored"):
        small(Scored)


def test_a_temperature_of_zero_keeps_only_the_most_visited_moves(small, graph):
    settings = {"temperature": 0, "num_simulations": 9}
    env = graph({0: {0: (1, 0.0), 1: (1, 1.0), 2: (1, 0.0)}}, players={0: 0})
    algo = small(lambda: graph(env.edges, env.players), mcts_config=settings)
    assert algo.search(env.reset()[0], env).policy.tolist() == [0, 1, 0]


def test_a_snapshot_must_hold_the_turn(small):
    class Turns(Counter):
        current_player = 0

        def step(self, action):
            self.current_player ^= 1
            return *super().step(action)[:2], len(self.steps) >= 4, False, {}

    with pytest.raises(fl.ConfigError, match="the current_player at step 1 was another"):
        small(Turns)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (type("Pole", (CartPoleEnv,), {}), {}, r"Pole has no snapshots. Give it get_state\(\)"),
        ("Pendulum-v1", {}, "needs Discrete actions"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "a vector or PettingZoo env"),
        (type("Signs", (Counter,), {"current_player": -1}), {}, "must be 0 or 1, not -1"),
        (TicTacToe, {"model": {"use_lstm": True}}, "use_lstm"),
        (TicTacToe, {"search": False}, "Training needs the search"),
        (TicTacToe, {"restart_failed_envs": True}, "max_worker_restarts"),
        (TicTacToe, {"mcts_config": {"num_simulations": 0}}, "num_simulations"),
    ],
)
def test_what_cannot_be_searched_is_refused(small, env, settings, message):
    with pytest.raises(fl.FlowError, match=message):
        small(env, **settings)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ({0: {0: (1, 0)}, 1: {}}, "no legal move"),
        ({0: {0: (1, 0)}, 1: {0: (END, np.nan)}}, "rewards is nan on worker 0, at step 1"),
    ],
)
def test_bad_states_are_met_before_any_weight_changes(small, graph, edges, message):
    algo = small(lambda: graph(edges))
    with pytest.raises(fl.DataError, match=message):
        algo.train()
    assert algo.get_policy().num_updates == 0


@pytest.mark.skipif(not fast.is_on(), reason="It is a test of the fast path.")
def test_workers_search_without_torch(small):
    algo = small(PUZZLE, num_workers=1)
    algo.train()
    assert not algo.workers.foreach_worker(lambda _: {"torch", "pydantic"} & set(sys.modules))[1]


RESUME = """
    import json, pathlib, flowrl as fl
    for folder in pathlib.Path("saved").iterdir():
        with fl.load(folder) as algo:
            returns = [algo.train()["episode_reward_mean"] for _ in range(3)]
            weights = {k: v.tolist() for k, v in algo.get_weights()["default_policy"].items()}
        (folder / "outcome.json").write_text(json.dumps([returns, weights]))
"""


@pytest.mark.slow
def test_a_new_process_continues_to_the_bit(small, run_script, tmp_path):
    replay = {"learning_starts": 30, "store_buffer_in_checkpoints": True}
    cases = {
        GAME: {"num_envs_per_worker": 3, **replay},
        PUZZLE: {"num_envs_per_worker": 2, "num_workers": 2, **replay},
        "CartPole-v1": {"num_envs_per_worker": 7, "mcts_config": {"num_simulations": 2}},
    }
    for number, (env, settings) in enumerate(cases.items()):
        algo = small(env, **settings)
        algo.run({"training_iteration": 3}, progress=False)
        algo.save(tmp_path / "saved" / str(number))
    run_script(RESUME)
    for number, (env, settings) in enumerate(cases.items()):
        algo = small(env, **settings, backend="inline")  # This one is never saved.
        returns = [algo.train()["episode_reward_mean"] for _ in range(6)][3:]
        weights = {k: v.tolist() for k, v in algo.get_weights()["default_policy"].items()}
        outcome = (tmp_path / "saved" / str(number) / "outcome.json").read_text()
        assert json.loads(outcome) == [returns, weights]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options", "least"),
    [
        (GAME, {"opponent": "random", "search": False}, 0.8),
        (PUZZLE, {}, 0.95),
        ("CartPole-v1", {"search": False}, 450),
    ],
)
def test_the_presets_learn(env, options, least):
    with fl.AlphaZero(env, **fl.preset("alphazero", env), seed=0) as algo:
        algo.run(default_stop("alphazero", env), progress=False)
        assert algo.evaluate(200, **options)["episode_reward_mean"] >= least
