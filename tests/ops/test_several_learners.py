import numpy as np
import psutil
import pytest

import flowrl as fl
from flowrl.testing import FakeWorkers, make_batch


def test_two_learners_make_the_update_of_one_and_count_it_as_one(real_workers, flat):
    config = {"lr_schedule": [[0, 0.01], [200, 0.0]]}
    alone, shared = (real_workers(config=config, rollout_fragment_length=25) for _ in range(2))
    children = set(psutil.Process().children())
    one = fl.ParallelRollouts(alone).for_each(fl.TrainOneStep(alone, None, 2, 10))
    train = fl.MultiGPUTrainOneStep(shared, None, 2, 10, num_learners=2)
    two = fl.ParallelRollouts(shared).for_each(train)
    infos = [[info for _, info in plan.take(3)] for plan in (one, two)]
    batch = fl.synchronous_parallel_sample(alone)
    fl.synchronous_parallel_sample(shared)
    infos[0].append(fl.train_one_step(alone, batch, 2, 10))
    infos[1].append(fl.multi_gpu_train_one_step(shared, batch, 2, 10, num_learners=2))

    np.testing.assert_allclose(flat(shared), flat(alone), atol=1e-5)
    assert two.metrics.counters == one.metrics.counters
    stats = [[info[fl.DEFAULT_POLICY_ID]["learner_stats"] for info in run] for run in infos]
    assert [step["lr"] for step in stats[1]] == pytest.approx([0.00875, 0.0075, 0.00625, 0.005])
    assert stats[1][-1] == pytest.approx(stats[0][-1], rel=1e-3, abs=1e-5)
    with pytest.raises(fl.ConfigError, match="already train with 2 learners"):
        fl.MultiGPUTrainOneStep(shared, num_learners=3)
    assert set(psutil.Process().children()) - children
    shared.stop()
    assert not set(psutil.Process().children()) - children


def test_one_learner_is_plain_training():
    fl.multi_gpu_train_one_step(workers := FakeWorkers(), batch := make_batch(4))
    assert workers.get_policy().trained_on == [batch]
