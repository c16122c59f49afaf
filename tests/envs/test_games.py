"""The built-in games, against slow code that knows only their rules."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import flowrl as fl

IDS = ["flowrl/TicTacToe-v0", "flowrl/ConnectFour-v0", "flowrl/Knapsack-v0", "flowrl/BitFlip-v0"]


@pytest.mark.parametrize("imports", ["flowrl, gymnasium", "gymnasium, flowrl"])
def test_the_ids_are_there_in_either_order_of_imports(run_script, imports):
    run_script(f"import {imports}\nfor name in {IDS}: gymnasium.make(name).reset()")


def test_importing_flowrl_does_not_import_gymnasium(run_script):
    run_script("""
        import importlib.util, sys, flowrl
        assert not {"gymnasium", "numpy"} & sys.modules.keys()
        assert importlib.util.find_spec("gymnasium")  # Looking does not use up the hook.
        import gymnasium
        assert "flowrl/Knapsack-v0" in gymnasium.registry
        assert "RegisterAfterImport" not in repr(sys.meta_path)
    """)


@pytest.mark.parametrize("env_id", IDS)
def test_gymnasium_accepts_it_and_it_refuses_an_unknown_action(env_id):
    check_env(env := gymnasium.make(env_id))
    env.reset()
    for action in (-1, env.action_space.n):
        with pytest.raises(fl.DataError, match="is not in Discrete"):
            env.step(action)


def has_line(stones, length):
    flipped, offsets = np.fliplr(stones), range(-6, 7)
    diagonals = [board.diagonal(k) for board in (stones, flipped) for k in offsets]
    return any("1" * length in "".join(map(str, line)) for line in [*stones, *stones.T, *diagonals])


@pytest.mark.parametrize(("env_id", "length"), [(IDS[0], 3), (IDS[1], 4)])
def test_random_games_follow_the_rules(env_id, length):
    env, rng = gymnasium.make(env_id), np.random.default_rng(0)
    for _ in range(40):
        (obs, _), over = env.reset(), False
        stones = np.zeros_like(obs["obs"])
        for mover in itertools.cycle([0, 1]):
            free = stones.sum(axis=0) == 0
            assert env.current_player == mover
            np.testing.assert_equal(obs["obs"], stones[[mover, 1 - mover]])
            np.testing.assert_equal(obs["action_mask"], free.ravel() if length == 3 else free[0])
            if over:
                break
            move = rng.choice(np.flatnonzero(obs["action_mask"]))
            cell = divmod(move, 3) if length == 3 else (free[:, move].sum() - 1, move)
            stones[mover][cell] = 1
            obs, reward, over, _, _ = env.step(move)
            assert reward == has_line(stones[mover], length)
            assert over == bool(reward or stones.sum() == free.size)


def test_an_illegal_move_loses_and_the_board_is_drawn_by_seat():
    env = gymnasium.make(IDS[0], render_mode="ansi")
    env.reset()
    for move in (4, 0, 8):
        env.step(move)
    assert env.render() == "O . .\n. X .\n. . X"
    assert env.step(4)[1:] == (-1, True, False, {"illegal_move": True})


def test_the_knapsacks_best_return_is_1():
    env = gymnasium.make(IDS[2], num_items=7)
    for seed in range(20):
        env.reset(seed=seed)
        subsets = np.array(list(itertools.product([0, 1], repeat=7)))
        values = np.where(subsets @ env.weights <= env.capacity, subsets @ env.values, 0)
        assert env.optimum == values.max()
        steps = [env.step(item) for item in np.flatnonzero(subsets[values.argmax()])]
        assert sum(step[1] for step in steps) == pytest.approx(1)
        assert [step[2] for step in steps] == [False] * (len(steps) - 1) + [True]
        assert all(step[0] in env.observation_space for step in steps)
