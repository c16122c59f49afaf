import numpy as np
import pytest

import flowrl as fl
from flowrl.workers.evaluation import play_episodes


def test_several_envs_do_not_favour_short_episodes(make_workers):
    workers = make_workers(num_envs_per_worker=2, env_config={"lengths": [1, 40]})
    assert sorted(episode.length for episode in play_episodes(workers, 7, {})) == [1] * 4 + [40] * 3


def test_it_plays_by_the_filter_and_leaves_it_and_the_counts_alone(make_workers):
    normalizers = []

    def note_filter(worker):
        normalizers.append(worker.behaviors[fl.DEFAULT_POLICY_ID].normalizer)

    workers, untouched = (
        make_workers(
            "CartPole-v1",
            policy_config={"observation_filter": "MeanStdFilter"},
            callbacks={"on_episode_end": note_filter},
        )
        for _ in range(2)
    )
    for each in (workers, untouched):
        fl.train_one_step(each, each.local_worker().sample())
    normalizers.clear()
    play_episodes(workers, 5, {})
    assert len(normalizers) >= 5 and normalizers[0] is not None
    np.testing.assert_equal(
        normalizers, [workers.get_policy().filter.normalizer] * len(normalizers)
    )
    np.testing.assert_equal(workers.state_dict(), untouched.state_dict())


def test_it_repeats_and_explores_only_when_asked(make_workers):
    workers = make_workers(env_config={"lengths": [1]})

    def rewards(**overrides):
        return [episode.reward for episode in play_episodes(workers, 12, overrides)]

    assert rewards(seed=1) == rewards(seed=2)  # The env has no randomness of its own.
    assert rewards(explore=True) == rewards(explore=True) != rewards(explore=True, seed=1)


def test_its_envs_are_its_own_with_other_seeds_and_are_closed(make_workers, counter):
    made = []
    workers = make_workers(lambda config: made.append(counter(config)) or made[-1])
    workers.local_worker().sample()
    play_episodes(workers, 1, {})
    training, evaluating = made
    assert training.seeds[0] != evaluating.seeds[0] is not None
    assert evaluating.is_closed and not training.is_closed


def test_a_curriculum_holds_unless_the_overrides_fix_its_parameter(make_workers):
    workers = make_workers(fl.testing.ScriptedEnv)
    workers.set_env_parameter("rewards", [5, 5])
    assert play_episodes(workers, 1, {})[0].reward == 10
    assert play_episodes(workers, 1, {"env_config": {"rewards": [7]}})[0].reward == 7


@pytest.mark.parametrize(
    ("count", "overrides", "message"),
    [(0, {}, "num_episodes"), (1, {"lr": 0.1}, "cannot override 'lr'"), (1, {"seed": -1}, "seed")],
)
def test_what_could_have_no_effect_is_refused(make_workers, count, overrides, message):
    with pytest.raises(fl.ConfigError, match=message):
        play_episodes(make_workers(), count, overrides)
