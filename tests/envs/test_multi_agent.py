import numpy as np
import pytest
from gymnasium import spaces

from flowrl.envs.maker import EnvMaker
from flowrl.envs.restarts import MAX_FAILURES_IN_A_ROW
from flowrl.errors import DataError, FlowWarning


class Relay:
    """A parallel env that observes the time. `early` plays the first two steps, and `late` the
    second and third, at which time is up."""

    possible_agents = ("early", "late")

    def __init__(self, info=None):
        self.info = info or {}

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.set_state(0)
        return {"early": 0}, {"early": self.info}

    def step(self, actions):
        assert list(actions) == self.agents
        self.set_state(self.time + 1)
        observations = dict.fromkeys([*actions, *self.agents], self.time)
        return observations, actions, {"early": self.time >= 2}, {"late": self.time == 3}, {}

    def get_state(self):
        return self.time

    def set_state(self, time):
        self.time = time
        self.agents = [["early"], ["early", "late"], ["late"], []][time]


def play_out(game, turn):
    turns = [turn]
    while not turns[-1].over:
        turns.append(game.step(dict.fromkeys(turns[-1].to_act, 1)))
    return turns


def test_agents_may_join_late_and_leave_early():
    (game,) = EnvMaker(Relay).make_group(1).games
    assert [turn[:4] for turn in play_out(game, game.reset(0))] == [
        ({"early": 0}, {}, {}, False),
        ({"early": 1, "late": 1}, {"early": 1}, {}, False),
        ({"late": 2}, {"early": 1, "late": 1}, {"early": (2, True, False)}, False),
        ({}, {"late": 1}, {"late": (3, False, True)}, True),
    ]


def test_an_agent_that_vanishes_without_a_flag_is_terminated():
    class Silent(Relay):
        def step(self, actions):
            observations, rewards, *_ = super().step(actions)
            return {agent: observations[agent] for agent in self.agents}, rewards, {}, {}, {}

    (game,) = EnvMaker(Silent).make_group(1).games
    assert play_out(game, game.reset())[2].finished == {"early": (1, True, False)}


def test_a_mask_in_the_info_becomes_part_of_the_observation():
    (game,) = EnvMaker(Relay, {"info": {"action_mask": np.int8([0, 1])}}).make_group(1).games
    first, second, *_ = (turn.to_act for turn in play_out(game, game.reset()))
    np.testing.assert_equal(first["early"], {"observation": 0, "action_mask": [0, 1]})
    np.testing.assert_equal(second["late"], {"observation": 1, "action_mask": [1, 1]})
    assert first["early"] in game.observation_space("early")


def test_old_gyms_step_is_explained():
    class OldGym(Relay):
        def step(self, actions):
            return super().step(actions)[:4]

    (game,) = EnvMaker(OldGym).make_group(1).games
    with pytest.raises(DataError, match="old Gym"):
        play_out(game, game.reset())


def test_a_game_with_snapshots_continues():
    original, restored = EnvMaker(Relay).make_group(1), EnvMaker(Relay).make_group(1)
    original.games[0].reset()
    turn = original.games[0].step({"early": 0})
    restored.load_state_dict(original.state_dict())
    assert play_out(restored.games[0], turn) == play_out(original.games[0], turn)


def test_a_failed_game_is_rebuilt_until_it_fails_too_often_in_a_row():
    group, error = EnvMaker(Relay).make_group(2, restart_failed_envs=True), OSError("crashed")
    before = group.envs
    for _ in range(2):
        group.games[1].reset()
        group.games[1].step({"early": 0})
        for _ in range(MAX_FAILURES_IN_A_ROW - 1):
            with pytest.warns(FlowWarning, match="crashed"):
                assert group.recover(1, error).to_act == {"early": 0}
    assert [env in before for env in group.envs] == [True, False]
    with pytest.raises(OSError, match="times in a row"):
        group.recover(1, error)


def test_in_tic_tac_toe_the_winning_move_ends_the_game_for_both():
    group = EnvMaker(pytest.importorskip("pettingzoo.classic.tictactoe_v3").env).make_group(1)
    (game,) = group.games
    turn, movers = game.reset(0), []
    for square in (0, 3, 1, 4, 2):
        assert not (turn.over or turn.finished or any(turn.rewards.values()))
        ((mover, obs),) = turn.to_act.items()
        assert obs["action_mask"].sum() == 9 - len(movers)
        movers.append(mover)
        turn = game.step({mover: square})

    assert movers == ["player_1", "player_2"] * 2 + ["player_1"]
    assert (turn.rewards, turn.to_act, turn.over) == ({"player_1": 1, "player_2": -1}, {}, True)
    assert [ending[1:] for ending in turn.finished.values()] == [(True, False)] * 2
    assert turn.finished["player_2"][0]["observation"].sum() == 5
    assert group.state_dict() is None


def test_both_apis_of_one_game_give_the_same_returns_and_endings():
    spread = pytest.importorskip("mpe2.simple_spread_v4")
    outcomes = []
    for make, steps in ((spread.parallel_env, 4), (spread.env, 12)):
        (game,) = EnvMaker(make, {"max_cycles": 4}).make_group(1).games
        turns = play_out(game, game.reset(0))
        assert len(turns) == 1 + steps
        returns = [sum(turn.rewards.get(a, 0) for turn in turns) for a in game.possible_agents]
        outcomes.append((returns, turns[-1].finished))
    np.testing.assert_equal(*outcomes)
    assert [ending[1:] for ending in turns[-1].finished.values()] == [(False, True)] * 3
