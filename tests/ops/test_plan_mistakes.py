"""Plans that go wrong say so, and plans that are only slow are left alone."""

import time

import pytest

import flowrl as fl
from flowrl.testing import FakeWorkers, ScriptedEnv


@pytest.mark.parametrize(
    ("build", "fix"),
    [
        (lambda s, w: s.for_each(fl.ConcatBatches(10)), "Write combine(ConcatBatches(...))"),
        (lambda s, w: s.combine(fl.TrainOneStep(w)), "Write for_each(TrainOneStep(...))"),
        (lambda s, w: s.for_each(fl.OncePerTimeInterval(1)), "Write filter("),
        (lambda s, w: fl.Concurrently([s, s], output_indexes=1), "output_indexes=[1]"),
        (lambda s, w: fl.Concurrently([s, s], output_indexes=[]), "output_indexes=[1]"),
    ],
)
def test_a_slip_is_refused_as_the_plan_is_built(build, fix):
    workers = FakeWorkers()
    with pytest.raises(fl.PlanError) as raised:
        build(fl.ParallelRollouts(workers), workers)
    assert fix in str(raised.value)


def test_rollouts_stop_when_one_copy_of_them_is_never_read():
    workers = FakeWorkers()
    read, _unread = fl.ParallelRollouts(workers).duplicate(2, max_lag=5)
    with pytest.raises(fl.PlanError, match="duplicate"):
        read.take(100)
    assert workers.local_worker().num_fragments == 5


def test_a_report_that_waits_for_steps_that_nothing_takes():
    items, config = fl.LocalIterator([1], repeat=True), {"timesteps_per_iteration": 10}
    with pytest.raises(fl.PlanError, match="neither samples nor trains"):
        next(fl.StandardMetricsReporting(items, FakeWorkers(), config))


def test_train_raises_what_the_learner_thread_did():
    def broken(policy, batch):
        raise ZeroDivisionError("bad loss")

    settings = {"num_workers": 0, "train_batch_size": 50, "model": {"fcnet_hiddens": [8]}}
    with fl.IMPALA(ScriptedEnv, policy=fl.IMPALAPolicy.with_loss(broken), **settings) as impala:
        for _ in range(2):
            with pytest.raises(ZeroDivisionError, match="bad loss"):
                impala.train()


def test_a_simulator_slower_than_the_wait_for_its_episodes_loses_nothing(real_workers):
    class SlowEnv(ScriptedEnv):
        def step(self, action):
            time.sleep(0.05)
            return super().step(action)

    sizes = {"num_workers": 1, "rollout_fragment_length": 3, "backend": "multiprocess"}
    workers = real_workers(env=SlowEnv, **sizes)
    rollouts = fl.ParallelRollouts(workers, mode="async", num_async=2)
    config = {"metrics_episode_collection_timeout_s": 0.001}
    with fl.StandardMetricsReporting(rollouts, workers, config) as plan:
        result = plan.take(3)[-1]
    assert workers.config.sample_timeout_s is None
    assert result["timesteps_total"] == 9 and result["episodes_total"] >= 3
    assert result["counters"]["num_worker_restarts"] == 0
