"""2n iterations equal n, a save, a load in a new process, and n more."""

import json
import runpy
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import flowrl as fl
from flowrl import fast
from flowrl.checkpoint.store import read_checkpoint

SCRIPT = Path(__file__).parent / "fixtures" / "resume_cases.py"
cases = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each case's outcome if it goes on after its save, and its folder, once that was resumed."""
    folder, outcomes = tmp_path_factory.mktemp("resume"), {}
    for name, case in cases.CASES.items():
        algo = cases.begin(case)
        algo.save(folder / name)
        outcomes[name] = cases.finish(algo), folder / name
    subprocess.run([sys.executable, SCRIPT, folder], check=True, timeout=240)
    return outcomes


@pytest.mark.parametrize("name", cases.CASES)
def test_a_new_process_continues_to_the_bit(runs, name):
    expected, folder = runs[name]
    assert json.loads((folder / "outcome.json").read_text()) == expected


@pytest.mark.parametrize("name", cases.CASES)
def test_saving_changes_no_run(runs, name):
    expected, folder = runs[name]
    seed = read_checkpoint(folder)["algorithm"]["arguments"]["seed"]
    assert cases.finish(cases.begin(cases.CASES[name], seed=seed, backend="inline")) == expected


def test_the_custom_plan_is_saved_with_a_half_gathered_batch(runs):
    nodes = read_checkpoint(runs["custom-plan"][1])["plan"]["nodes"]
    (gathering,) = [state for name, state in nodes.items() if "ConcatBatches" in name]
    assert "SampleBatch" in repr(gathering)


def policy_in(checkpoint):
    state = read_checkpoint(checkpoint)
    workers = state["plan"]["resources"][state["algorithm"]["workers"]]["state"]
    return workers["team"]["policies"][fl.DEFAULT_POLICY_ID]


def replays(policy):
    """How often each of a policy's losses has run compiled."""
    return [update["source"]["tracer"]["replays"] for update in policy["updates"].values()]


@pytest.mark.parametrize("name", ["ppo", "sac"])
@pytest.mark.skipif(not fast.is_on(), reason="It is a test of the fast path.")
def test_saves_fall_on_both_sides_of_the_switch_to_the_compiled_update(runs, name):
    assert all(replays(policy_in(runs[name][1])))
    outcome, folder = runs[f"{name}-compiles-later"]
    assert not any(replays(policy_in(folder)))
    assert all(replays(outcome["policies"][fl.DEFAULT_POLICY_ID]))


def test_what_is_easily_lost_has_left_its_first_value_by_the_save(runs):
    ppo, sac, q = (policy_in(runs[name][1]) for name in ("ppo", "sac", "simple-q"))
    with fl.load(runs["ppo"][1]) as loaded, fl.load(runs["simple-q"][1]) as other:
        assert loaded.get_policy().kl_coeff != pytest.approx(0.2)
        assert other.get_policy().updates["loss"].optimizer.param_groups[0]["lr"] < 0.01
    assert ppo["updates"]["loss"]["optimizer"]["state"]["state"][0]["step"]["tensor"] == 12
    assert [value != 0 for name, value in sac["weights"].items() if "alpha" in name] == [True]
    assert 0 < q["counts"]["updates_at_target_update"] < q["counts"]["num_updates"]
    assert policy_in(runs["a2c"][1])["filter"]["moments"]["count"] >= 192
    dqn = read_checkpoint(runs["dqn-processes"][1])["plan"]["resources"][1]["state"]
    table = dqn["contents"]["tables"][fl.DEFAULT_POLICY_ID]
    assert dqn["num_added"] > 100 and len(set(table["priorities"]["masses"])) > 10


@pytest.mark.parametrize("name", ["ppo", "dqn-noisy", "sac-workers", "custom-plan"])
def test_restore_takes_a_run_with_another_seed_to_the_checkpoint(runs, name):
    expected, folder = runs[name]
    algo = cases.begin(cases.CASES[name], seed=5)
    algo.restore(folder)
    assert cases.finish(algo) == expected


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("a2c", cases.INLINE),
        ("simple-q", cases.INLINE),
        ("simple-q-workers-parameter-noise", {"num_workers": 3}),
        ("dqn-processes", {"num_workers": 0}),
        ("sac-workers", {"num_workers": 1, "num_envs_per_worker": 4}),
        ("td3", {"replay_buffer_config": {"capacity": 1000}, "train_batch_size": 4}),
    ],
)
def test_other_workers_or_sizes_go_on_from_all_that_was_learned(runs, name, changes):
    with fl.load(runs[name][1], **changes) as algo:
        state, saved = algo.get_policy().state_dict(), policy_in(runs[name][1])
        for part in ("weights", "target", "counts", "filter"):
            np.testing.assert_equal(state[part], saved[part])
        before, after = algo.last_result, algo.train()
    assert after["training_iteration"] == cases.ITERATIONS + 1
    assert after["timesteps_total"] > before["timesteps_total"]
    for buffer, earlier in before["buffers"].items():
        assert after["buffers"][buffer]["size"] >= earlier["size"]


def test_an_env_parameter_reaches_workers_that_were_not_there(runs):
    with fl.load(runs["ppo-env-parameter"][1], num_workers=3) as algo:
        algo.train()
        assert algo.workers.foreach_env(lambda env: env.unwrapped.gravity) == [30.0] * 6


def test_a_mapping_function_set_while_training_must_be_passed_again(runs):
    with pytest.raises(fl.CheckpointError, match="policy_mapping_fn=league"):
        fl.load(runs["ppo-added-policy"][1], env=cases.Guessing)


def test_each_of_several_policies_loads_alone(runs):
    folder = runs["ppo-added-policy"][1]
    assert fl.load_policy(folder, "rival").policy.config.lr == 0.01
    assert fl.load_policy(folder, "main").compute_action([0.5]) in (0, 1)
    with pytest.raises(fl.ConfigError, match="Did you mean 'rival'"):
        fl.load_policy(folder, "rivals")


@pytest.mark.parametrize("name", ["A3C", "IMPALA", "APPO", "ApexDQN"])
def test_asynchronous_algorithms_keep_counters_weights_and_adam(name, tmp_path):
    batches = cases.Q if name == "ApexDQN" else {"train_batch_size": 20}
    settings = cases.settings(cases.POLE, batches | cases.INLINE, rollout_fragment_length=10)
    if name == "A3C":
        del settings["train_batch_size"]
    settings["min_sample_timesteps_per_reporting"] = 40
    with getattr(fl, name)(**settings) as algo:
        algo.run({"counters/num_steps_trained": 40}, progress=False)
        with pytest.warns(fl.FlowWarning, match="the batches in flight"):
            algo.save(tmp_path)
        before = algo.train()
        with warnings.catch_warnings(action="error"):
            algo.save(tmp_path)
    saved = policy_in(tmp_path)
    assert saved["counts"]["num_updates"] > 0
    with fl.load(tmp_path, num_workers=1) as algo:
        np.testing.assert_equal(algo.get_policy().state_dict(), saved)
        for counter in (fl.STEPS_SAMPLED_COUNTER, fl.STEPS_TRAINED_COUNTER):
            assert algo.plan.metrics.counters[counter] >= before["counters"][counter]
        after = algo.train()
    assert after["training_iteration"] == before["training_iteration"] + 1
    assert after["timesteps_total"] > before["timesteps_total"]
    assert after["time_total_s"] > before["time_total_s"]
    for buffer, earlier in before["buffers"].items():
        assert after["buffers"][buffer].get("num_added", 0) >= earlier.get("num_added", 0)
