import os
import signal

import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import FakeWorkers, check_restores, make_batch, run_operator

SAMPLED, TRAINED = fl.STEPS_SAMPLED_COUNTER, fl.STEPS_TRAINED_COUNTER


def store_and_replay(workers, after_replay=lambda stream: stream, **where):
    store = fl.ParallelRollouts(workers).for_each(fl.StoreToReplay(**where))
    return fl.Concurrently([store, after_replay(fl.Replay(**where))], output_indexes=[1])


def inline_actors(count, **settings):
    return [fl.ReplayActor(100, backend="inline", **settings) for _ in range(count)]


def test_storing_passes_batches_on():
    buffer, batches = fl.ReplayBuffer(100), [make_batch(3), make_batch(4)]
    assert run_operator(fl.StoreToReplayBuffer(local_buffer=buffer), batches)[0] == batches
    assert len(buffer) == 7


def test_actors_are_written_in_turn_and_all_are_read():
    actors = inline_actors(2, replay_batch_size=1)
    batches = [make_batch(rewards=[n % 2]) for n in range(5)]
    run_operator(fl.StoreToReplay(actors=actors), batches)
    assert [len(actor) for actor in actors] == [3, 2]
    assert [batch["rewards"][0] for batch in fl.Replay(actors=actors).take(4)] == [0, 1, 0, 1]
    check_restores(lambda: fl.StoreToReplay(actors=inline_actors(2)), batches[:3])


def test_replay_gives_up_its_turn_until_the_buffer_is_warm():
    plan = store_and_replay(FakeWorkers(), local_buffer=fl.ReplayBuffer(100, 35, 8))
    assert next(plan).count == 8 and plan.metrics.counters[SAMPLED] == 40


def test_a_warm_up_filter_on_the_replay_branch_lets_sampling_go_on():
    def wait(stream):
        return stream.filter(fl.WaitUntilTimestepsElapsed(95))

    plan = store_and_replay(FakeWorkers(), wait, local_buffer=fl.SimpleReplayBuffer(4))
    assert next(plan).count == 10 and plan.metrics.counters[SAMPLED] == 100


def test_a_buffer_that_nothing_writes_is_named():
    workers, buffer = FakeWorkers(), fl.ReplayBuffer(100, prioritized_replay_alpha=1)
    train = fl.Replay(local_buffer=buffer).for_each(fl.TrainOneStep(workers))
    with pytest.raises(fl.PlanError, match=r"Replay, built at .*test_replay.*StoreToReplay"):
        next(train.for_each(fl.UpdatePriorities(buffer)))


def test_a_buffer_that_can_never_warm_up_is_a_stall():
    buffer = fl.ReplayBuffer(100, learning_starts=50)
    store = fl.LocalIterator([make_batch(20)]).for_each(fl.StoreToReplay(local_buffer=buffer))
    with pytest.raises(fl.PlanError, match="20 of 50 steps"):
        next(fl.Concurrently([store, fl.Replay(local_buffer=buffer)], output_indexes=[1]))


def test_actors_are_not_polled_while_they_warm_up(monkeypatch):
    (actor,), asked_at = inline_actors(1, learning_starts=50), []
    request = actor.request
    monkeypatch.setattr(actor, "request", lambda: asked_at.append(actor.num_added) or request())
    assert next(store_and_replay(FakeWorkers(), actors=[actor])).count == 32
    assert asked_at == [50] * 4


def test_a_killed_actor_is_replaced_and_the_plan_goes_on():
    workers = FakeWorkers(lambda worker: make_batch(rewards=[worker.num_fragments] * 10))
    with fl.ReplayActor(1000, learning_starts=30) as actor:
        plan = store_and_replay(workers, actors=[actor])
        plan.take(3)
        killed_at = workers.local_worker().num_fragments
        os.kill(actor.pid, signal.SIGKILL)
        with pytest.warns(fl.FlowWarning, match="replaced"):
            last = plan.take(20)[-1]
        assert actor.num_restarts == 1 and last["rewards"].min() >= killed_at


@pytest.mark.parametrize("policy_id", [fl.DEFAULT_POLICY_ID, "a"])
@pytest.mark.parametrize("on_actor", [False, True])
def test_td_errors_become_priorities(policy_id, on_actor):
    settings = {"replay_batch_size": 64, "prioritized_replay_alpha": 1.0, "seed": 0}
    buffer = inline_actors(1, **settings)[0] if on_actor else fl.ReplayBuffer(100, **settings)
    buffer.add(make_batch(rewards=[0, 0, 5, 0]))
    train = fl.Replay(local_buffer=buffer).for_each(
        fl.TrainOneStep(FakeWorkers(policies=[policy_id]))
    )
    (first, _), (second, _) = train.for_each(fl.UpdatePriorities()).take(2)
    assert set(first["rewards"]) == {0, 5} and set(second["rewards"]) == {5}


def test_priorities_go_to_each_policys_own_rows():
    buffer = fl.MultiAgentReplayBuffer(10, 0, 64, prioritized_replay_alpha=1.0, seed=0)
    buffer.add(
        fl.MultiAgentBatch({"a": make_batch(rewards=[0, 5]), "b": make_batch(rewards=[0, 5])}, 2)
    )
    selected = fl.Replay(local_buffer=buffer).for_each(fl.SelectExperiences(["a"]))
    next(
        selected.for_each(fl.TrainOneStep(FakeWorkers(policies=["a", "b"]))).for_each(
            fl.UpdatePriorities()
        )
    )
    batch = buffer.replay()
    assert (set(batch["a"]["rewards"]), set(batch["b"]["rewards"])) == ({5}, {0, 5})


def test_a_named_buffer_gets_the_errors_of_a_rebuilt_batch_but_not_of_a_live_one():
    buffer = fl.ReplayBuffer(10, 0, 64, prioritized_replay_alpha=1.0, seed=0)
    buffer.add(make_batch(rewards=[0, 5]))
    train, update = fl.TrainOneStep(FakeWorkers()), fl.UpdatePriorities(buffer)
    update(train(make_batch(rewards=[9, 0])))
    update(train(rebuilt := fl.SampleBatch(buffer.replay())))
    assert set(rebuilt["rewards"]) == {0, 5} and set(buffer.replay()["rewards"]) == {5}
    with pytest.raises(fl.DataError, match="td_error"):
        update((rebuilt, {fl.DEFAULT_POLICY_ID: {"learner_stats": {}}}))


@pytest.mark.parametrize(("proportion", "replayed"), [(0, 0), (0.1, 2), (1, 20), (2.5, 50)])
def test_mixing_in_replay_holds_its_proportion_exactly(proportion, replayed):
    batches = [make_batch(rewards=[n]) for n in range(20)]
    outputs, _ = run_operator(fl.MixInReplay(3, proportion), batches)
    assert len(outputs) == 20 + replayed
    numbers = np.array([batch["rewards"][0] for batch in outputs])
    assert set(numbers) == set(range(20)) and (np.maximum.accumulate(numbers) - numbers).max() < 3


def test_mixing_in_replay_by_for_each_and_after_a_restore():
    batches = [make_batch(rewards=[n]) for n in range(6)]
    assert len(list(fl.LocalIterator(batches).for_each(fl.MixInReplay(2, 1)).flatten())) == 12
    check_restores(lambda: fl.MixInReplay(4, 1.5), batches)


@pytest.mark.parametrize(
    ("intensity", "num_workers", "num_envs"), [(0.5, 2, 3), (8, 0, 8), (12.5, 3, 1)]
)
def test_training_intensity_holds_from_the_warm_up_on_and_after_a_resume(
    tmp_path, intensity, num_workers, num_envs
):
    def build():
        return fl.DQN(
            "CartPole-v1",
            training_intensity=intensity,
            num_workers=num_workers,
            num_envs_per_worker=num_envs,
            backend="inline",
            train_batch_size=64,
            replay_buffer_config={"learning_starts": 200},
            min_sample_timesteps_per_reporting=0,
            min_time_s_per_reporting=0,
            model={"fcnet_hiddens": [4]},
            compile=False,
            seed=0,
        )

    def check_ratio(algorithm):
        counts = [result["counters"] for result in algorithm.plan.take(int(40 + 8 * intensity))]
        sampled, trained = (np.array([c[name] for c in counts]) for name in (SAMPLED, TRAINED))
        first, last = 0, np.flatnonzero(np.diff(sampled))[-1] + 1  # Both begin a round.
        ratio = (trained[last] - trained[first]) / (sampled[last] - sampled[first])
        assert ratio == pytest.approx(intensity, rel=0.05)
        per_round = intensity * algorithm.workers.steps_per_round / 64
        assert (sampled == sampled[0]).sum() <= np.ceil(per_round)

    with build() as algorithm, build() as resumed:
        check_ratio(algorithm)
        algorithm.plan.save(tmp_path)
        resumed.plan.restore(tmp_path)
        check_ratio(resumed)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (fl.Replay, "either local_buffer= or actors="),
        (lambda: fl.StoreToReplay(local_buffer=[]), "must be a replay buffer"),
        (lambda: fl.Replay(actors=[fl.ReplayBuffer(5)]), "list of ReplayActor"),
        (lambda: fl.MixInReplay(0, 1), "num_slots"),
        (lambda: fl.MixInReplay(5, float("inf")), "replay_proportion"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(fl.ConfigError, match=message):
        build()
