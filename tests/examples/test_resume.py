"""Each recipe resumes to the bit, with nothing left out, and its policy keeps the contract."""

import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import check_policy

pytestmark = pytest.mark.filterwarnings("error::flowrl.FlowWarning")

FROM_REPLAY = {
    "replay_buffer_config": {"learning_starts": 10},
    "random_timesteps": 10,
    "min_sample_timesteps_per_reporting": 14,
    "train_batch_size": 16,
}
QUICK = {
    "crossq": FROM_REPLAY,
    "dagger": {},
    "gail": {"train_batch_size": 256, "num_sgd_iter": 2},
    "maml": {"train_batch_size": 400, "backend": "inline"},
    "mbpo": FROM_REPLAY,
    "ppo_lagrangian": {"cost_limit": 0},
    "recurrent_beta_ppo": {"train_batch_size": 256, "num_sgd_iter": 2},
}


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.slow
def test_an_algorithm_resumes_to_the_bit(recipe, name, flat, tmp_path):
    build = recipe(name).build
    with build(0, **QUICK[name]) as whole, build(1, **QUICK[name]) as resumed:
        whole.train()
        resumed.restore(whole.save(tmp_path))
        saved = flat(whole)
        for key in ("learner", "custom_metrics"):
            np.testing.assert_equal(resumed.train()[key], whole.train()[key])
        np.testing.assert_array_equal(flat(resumed), flat(whole))
        assert not np.array_equal(flat(whole), saved)


def test_random_search_resumes_to_the_bit_on_another_backend(recipe, tmp_path):
    build = recipe("ars").build
    (whole, policy), (resumed, same) = build(0, "inline"), build(1, "multiprocess")
    with whole, resumed:
        whole.take(2)
        resumed.restore(whole.save(tmp_path))
        assert resumed.take(2) == whole.take(2)
    np.testing.assert_equal(same.value, policy.value)


def test_a_population_resumes_to_the_bit(recipe, tmp_path):
    with recipe("pbt").build(0) as whole, recipe("pbt").build(1) as resumed:
        first = next(whole)
        resumed.restore(whole.save(tmp_path))
        second = next(whole)
        assert next(resumed) == second
        assert second["lrs"] != first["lrs"]
        assert resumed.metrics.counters == {"num_replaced": 2}


def with_targets(heads):
    def add(batch):
        targets = np.ones((batch.count, heads), np.float32).squeeze()
        return fl.SampleBatch(batch, advantages=batch["rewards"], value_targets=targets)

    return add


@pytest.mark.parametrize(
    ("name", "policy", "for_each"),
    [
        ("crossq", "CrossQPolicy", None),
        ("dagger", "PupilPolicy", None),
        ("ppo_lagrangian", "LagrangianPolicy", with_targets(heads=2)),
        ("recurrent_beta_ppo", "RecurrentBetaPolicy", with_targets(heads=1)),
    ],
)
def test_its_policy_keeps_the_contract(recipe, name, policy, for_each):
    policy, settings = getattr(recipe(name), policy), recipe(name).SETTINGS
    sampling = {key: settings[key] for key in ("env_wrappers", "info_columns") if key in settings}
    config = {"model": settings["model"]}
    check_policy(
        policy,
        settings["env"],
        policy_config=config,
        for_each=for_each,
        backend="inline",
        **sampling,
    )


def test_mamls_policy_keeps_the_contract(recipe):
    maml = recipe("maml")
    one_task = {"num_envs_per_worker": 2 * maml.EPISODES, "rollout_fragment_length": maml.STEPS}
    with pytest.warns(fl.FlowWarning, match="cannot be compiled"):
        check_policy(
            maml.MAMLPolicy, maml.Seek, for_each=maml.with_advantages, backend="inline", **one_task
        )
