import itertools
import json
import math

import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import FakeWorkers, ManualClock, ScriptedEnv, make_batch, run_operator

KEYS = (
    "training_iteration timesteps_total episodes_total episode_reward_mean episode_reward_min "
    "episode_reward_max episode_len_mean time_total_s counters timers custom_metrics learner"
)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("flowrl.ops.results.perf_counter", manual := ManualClock())
    return manual


def reporting(workers, config=None):
    train = fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers))
    return fl.StandardMetricsReporting(train, workers, config)


@pytest.mark.parametrize("key", ["timesteps_per_iteration", "min_sample_timesteps_per_reporting"])
def test_batches_of_200_and_a_report_every_1000(key):
    results = reporting(FakeWorkers([make_batch(200)]), {key: 1000}).take(3)
    assert [result["timesteps_total"] for result in results] == [1000, 2000, 3000]
    assert [result["training_iteration"] for result in results] == [1, 2, 3]
    assert [r["counters"][fl.STEPS_TRAINED_COUNTER] for r in results] == [1000, 2000, 3000]


def test_rllibs_name_for_the_time_between_results(clock):
    ticks = fl.LocalIterator(itertools.count()).for_each(lambda _: clock.advance(1))
    plan = fl.StandardMetricsReporting(ticks, FakeWorkers(), {"min_iter_time_s": 5})
    assert [result["time_total_s"] for result in plan.take(2)] == [5, 10]


def test_episode_figures_are_nan_at_first_and_then_over_the_last_few():
    episodes = [make_batch(rewards=[n] * n, ending="terminated") for n in (1, 2, 3)]
    workers = FakeWorkers([make_batch(rewards=[10]), *episodes])
    first, *_, last = reporting(workers, {"metrics_num_episodes_for_smoothing": 2}).take(4)
    assert first["episodes_total"] == 0 and math.isnan(first["episode_reward_mean"])
    figures = [last[f"episode_reward_{name}"] for name in ("min", "mean", "max")]
    assert (figures, last["episode_len_mean"]) == ([4, 6.5, 9], 2.5)
    assert (last["episodes_total"], last["episodes_this_iter"]) == (3, 1)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_any_items_do_and_direct_samples_are_reported(real_workers, num_workers):
    workers = real_workers(env=lambda: ScriptedEnv([1, 2, 3, 4]), num_workers=num_workers)
    workers.foreach_worker(lambda worker: worker.sample())
    results = list(fl.StandardMetricsReporting(fl.LocalIterator(range(2)), workers))
    assert [result["episodes_total"] for result in results] == [5 * (1 + num_workers)] * 2
    assert (results[0]["episode_reward_mean"], results[0]["learner"]) == (10, {})


def test_a_plan_that_samples_by_direct_calls_still_reports():
    workers = FakeWorkers()
    loop = fl.LocalIterator(itertools.count()).for_each(lambda _: workers.local_worker().sample())
    plan = fl.StandardMetricsReporting(loop, workers, {"timesteps_per_iteration": 30})
    assert [result["episodes_total"] for result in plan.take(2)] == [3, 6]


def test_the_clock_runs_only_while_the_plan_is_pulled(clock):
    def work(item):
        clock.advance(1)
        if item == 4:
            raise KeyboardInterrupt
        return item

    items = fl.LocalIterator(itertools.count()).for_each(work)
    plan = fl.StandardMetricsReporting(items, FakeWorkers(), {"min_time_s_per_reporting": 2.5})
    assert next(plan)["time_total_s"] == 3
    clock.advance(100)
    with pytest.raises(KeyboardInterrupt):
        next(plan)
    clock.advance(100)
    result = next(plan)
    assert (result["time_this_iter_s"], result["time_total_s"]) == (3, 6)


def test_results_are_plain_data_that_never_change(real_workers):
    class Note(fl.Operator):
        def __call__(self, item):
            self.metrics.counters["noted"] += np.int64(2)
            self.metrics.info["custom_metrics"] = {"bonus": np.float32(0.5)}
            return item

    workers = real_workers(fl.DQNPolicy, rollout_fragment_length=50)
    store = fl.ParallelRollouts(workers).for_each(
        fl.StoreToReplay(local_buffer=fl.ReplayBuffer(80))
    )
    plan = fl.StandardMetricsReporting(
        store.for_each(Note()).for_each(fl.TrainOneStep(workers)), workers
    )
    text = json.dumps(result := next(plan))
    next(plan)
    assert json.loads(text) == result and set(KEYS.split()) <= result.keys()
    assert (result["counters"]["noted"], result["custom_metrics"]) == (2, {"bonus": 0.5})
    assert result["buffers"]["ReplayBuffer"]["size"] == 50 and result["timers"]["learn"] > 0


def test_each_branchs_statistics_are_under_its_name():
    parts = {"a": make_batch(rewards=[1, 1]), "b": make_batch(rewards=[2, 2])}
    workers = FakeWorkers([fl.MultiAgentBatch(parts, 2)], policies=["a", "b"])
    for_a, for_b = fl.ParallelRollouts(workers).duplicate(2)
    branches = [
        for_a.for_each(fl.TrainOneStep(workers, ["a"])).named("first"),
        for_b.combine(fl.PaceBySteps(4)).for_each(fl.TrainOneStep(workers, ["b"])).named("second"),
    ]
    both = fl.Concurrently(branches, output_indexes=[1], round_robin_weights=[2, 1])
    result = next(fl.StandardMetricsReporting(both, workers))
    assert result["timesteps_total"] == 4
    assert {name: stats["loss"] for name, stats in result["learner"].items()} == {"a": 1, "b": 2}
    assert result["branches"] == {
        "first": {fl.STEPS_TRAINED_COUNTER: 4, "learner": {"a": result["learner"]["a"]}},
        "second": {fl.STEPS_TRAINED_COUNTER: 2, "learner": {"b": result["learner"]["b"]}},
    }


def test_reporting_goes_on_from_a_checkpoint(tmp_path, clock):
    running, restored = (reporting(FakeWorkers(), {"timesteps_per_iteration": 25}) for _ in "ab")
    next(running)
    running.save(tmp_path)
    restored.restore(tmp_path)
    for ours, theirs in zip(running.take(2), restored.take(2), strict=True):
        assert ours | {"timers": None} == theirs | {"timers": None}


def test_collect_metrics_gives_a_result_for_each_item():
    workers = FakeWorkers()
    workers.local_worker().sample()
    results, _ = run_operator(fl.CollectMetrics(workers), "ab", {fl.STEPS_SAMPLED_COUNTER: 7})
    assert [(r["timesteps_total"], r["episodes_this_iter"]) for r in results] == [(7, 1), (7, 0)]


def test_config_may_hold_other_settings_but_no_near_miss():
    others = {"keep_per_episode_custom_metrics": False, "min_time_s_per_reporting": None}
    for algorithm in (fl.PPO, fl.APPO, fl.ApexDQN, fl.SAC):
        reporting(FakeWorkers(), algorithm.config_class().to_dict() | others)
    with pytest.raises(fl.ConfigError, match="Did you mean 'timesteps_per_iteration'"):
        reporting(FakeWorkers(), {"timestep_per_iteration": 5})
    with pytest.raises(fl.ConfigError, match="min_time_s_per_reporting"):
        reporting(FakeWorkers(), {"min_time_s_per_reporting": -1})


def test_nested_branches_and_learner_threads_report_under_their_branchs_name():
    workers = FakeWorkers(policies=["a", "b"])
    learner = fl.LearnerThread(workers, policies=["b"])
    feed = fl.ParallelRollouts(workers).for_each(fl.Enqueue(learner.inqueue))
    threaded = fl.Concurrently([feed, fl.Dequeue(learner.outqueue)], output_indexes=[1])
    direct = fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers, ["a"]))
    both = fl.Concurrently([direct.named("direct"), threaded.named("threaded")], output_indexes=[1])
    with fl.StandardMetricsReporting(both, workers) as plan:
        branches = next(plan)["branches"]
    assert {name: list(branch["learner"]) for name, branch in branches.items()} == {
        "direct": ["a"],
        "threaded": ["b"],
    }


def test_steps_that_no_source_counts_are_in_the_total():
    workers = FakeWorkers([make_batch(10)], num_workers=2)
    fl.synchronous_parallel_sample(workers)  # Before the plans, so none of theirs.
    loop = fl.LocalIterator(range(2)).for_each(lambda _: fl.synchronous_parallel_sample(workers))
    reduced = fl.ParallelRollouts(workers, mode="raw").for_each(len).batch_across_shards()
    for stream in (loop, reduced):
        results = fl.StandardMetricsReporting(stream, workers).take(2)
        assert [result["timesteps_total"] for result in results] == [20, 40]


def test_a_whole_config_may_hold_names_that_only_resemble_ours():
    config = {"timesteps_total": 5, "min_train_timesteps_per_reporting": None}
    plan = fl.StandardMetricsReporting(fl.LocalIterator([1]), FakeWorkers(), config)
    assert next(plan)["training_iteration"] == 1
