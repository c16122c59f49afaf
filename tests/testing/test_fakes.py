import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import flowrl as fl
from flowrl.testing import FakeWorkers, ManualClock, ScriptedEnv, ScriptedMultiAgentEnv, make_batch


def test_a_whole_plan_runs_without_torch_or_a_process(run_script):
    run_script("""
        import sys
        import psutil
        import flowrl as fl

        workers = fl.testing.FakeWorkers(num_workers=2)
        learner = fl.LearnerThread(workers)
        feed = fl.ParallelRollouts(workers).for_each(fl.ComputeAdvantages(workers))
        branches = [feed.for_each(fl.Enqueue(learner.inqueue)), fl.Dequeue(learner.outqueue)]
        both = fl.Concurrently(branches, output_indexes=[1])
        with fl.StandardMetricsReporting(both, workers) as plan:
            assert next(plan)["episode_reward_mean"] == 10
            assert "FakeWorkers" in plan.draw()
            assert not psutil.Process().children()
        assert not {"torch", "pettingzoo"} & set(sys.modules)
    """)


def test_a_built_batch_is_what_the_scripted_env_gives():
    config = {"env_config": {"rewards": [1, 2, 4], "ending": "truncated"}}
    with fl.WorkerSet(ScriptedEnv, fl.PPOPolicy, rollout_fragment_length=3, **config) as workers:
        sampled = workers.local_worker().sample()
        assert workers.foreach_env(lambda env: env.actions) == [sampled["actions"].tolist()]
    built = make_batch(rewards=[1, 2, 4], ending="truncated")
    for name in built.keys() - {"actions", "eps_id"}:
        np.testing.assert_array_equal(built[name], sampled[name], strict=True)


def test_missing_columns_follow_from_the_given_ones():
    batch = make_batch(obs=[[5], [6], [7]], terminateds=[0, 1, 0], extra=[1, 2, 3])
    assert batch["new_obs"].tolist() == [[6], [7], [7]]
    assert (batch["eps_id"].tolist(), batch["extra"].tolist()) == ([0, 0, 1], [1, 2, 3])
    assert make_batch(0).count == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (make_batch, "needs a count"),
        (lambda: make_batch(3, rewards=[1]), "'rewards' has 1 rows"),
        (lambda: make_batch(3, ending="done"), "'terminated' or 'truncated'"),
        (lambda: ScriptedEnv([]), "at least one reward"),
        (lambda: FakeWorkers(make_batch(2)), "list of batches"),
        (lambda: ManualClock().advance(-1), "at least 0"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(fl.FlowError, match=message):
        build()


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_the_scripted_env_is_a_proper_gymnasium_env():
    check_env(ScriptedEnv(), skip_render_check=True)


def test_scripted_agents_leave_when_their_rewards_run_out():
    policies = {"a": fl.PPOPolicy, "b": fl.PPOPolicy}
    config = {"env_config": {"rewards": {"a": [1, 2, 3], "b": [5]}}, "rollout_fragment_length": 6}
    with fl.WorkerSet(ScriptedMultiAgentEnv, policies, **config) as workers:
        batch = workers.local_worker().sample()
    assert (batch.env_steps(), batch.agent_steps()) == (6, 8)
    assert batch["a"]["rewards"].tolist() == [1, 2, 3] * 2
    assert batch["b"]["terminateds"].tolist() == [True, True]


def test_scripted_agents_go_back_to_a_snapshot():
    env = ScriptedMultiAgentEnv({"a": [1, 2], "b": [5]}, "truncated")
    env.reset()
    snapshot, first = env.get_state(), env.step({"a": 0, "b": 1})
    assert (env.agents, first[3]) == (["a"], {"a": False, "b": True})
    env.set_state(snapshot)
    assert env.step({"a": 0, "b": 1}) == first


def test_each_worker_goes_round_copies_of_the_script():
    workers = FakeWorkers([make_batch(rewards=[1]), make_batch(rewards=[2])], num_workers=2)
    first, second = workers.remote_workers()
    first.sample()["rewards"][:] = 9
    rewards = [worker.sample()["rewards"][0] for worker in (first, first, second)]
    assert rewards == [2, 1, 1]
    assert workers.foreach_worker(lambda worker: worker.num_fragments) == [0, 3, 1]
