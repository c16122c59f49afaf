"""Each recipe learns, as it is written. On Pendulum, random torques score about −1,200."""

import pytest

SEED = 100


def test_random_search_solves_cartpole_within_50k_steps(recipe):
    figures = recipe("ars").main(SEED)
    assert figures["steps"] <= 50_000
    assert figures["return"] >= 475


def test_dagger_solves_cartpole(recipe):
    assert recipe("dagger").main(SEED)["return"] >= 475


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crossq", "gail", "mbpo"])
def test_it_swings_the_pendulum_up(recipe, name):
    assert recipe(name).main(SEED)["return"] > -350


@pytest.mark.slow
def test_the_gru_swings_the_pendulum_up_and_knows_its_speed(recipe):
    figures = recipe("recurrent_beta_ppo").main(SEED)
    assert figures["return"] > -450
    assert figures["speed_error"] < 0.2  # It begins above 10.


@pytest.mark.slow
def test_the_lagrangian_keeps_near_a_limit_that_plain_ppo_breaks(recipe):
    figures = recipe("ppo_lagrangian").main(SEED)
    assert figures["lagrangian_cost"] < 7 < 20 < figures["plain_cost"]
    assert figures["lagrangian_return"] > 21  # It begins below 10.


@pytest.mark.slow
def test_maml_beats_a_policy_that_was_trained_on_all_tasks_and_fine_tuned(recipe):
    figures = recipe("maml").main(SEED)
    assert figures["maml"] > figures["fine_tuned"] + 0.3
    assert figures["fine_tuned"] > -5  # So the control adapts too: to stand still scores −10.


@pytest.mark.slow
def test_a_population_beats_its_members_left_apart(recipe):
    figures = recipe("pbt").main(SEED)
    assert figures["pbt"] > 1.3 * figures["apart"]
