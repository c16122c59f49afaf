"""The limit on torch's threads holds in the learner's thread too."""

import pytest
from threadpoolctl import ThreadpoolController

import flowrl as fl


def test_a_learner_of_small_batches_keeps_to_one_thread():
    class Watched(fl.IMPALAPolicy):
        def prepare(self, batch):
            seen.update(library.num_threads for library in openmp)  # OpenMP keeps one per thread.
            return super().prepare(batch)

    seen, openmp = set(), ThreadpoolController().select(user_api="openmp").lib_controllers
    if not openmp:
        pytest.skip("This build of torch has no OpenMP.")
    small = {"model": {"fcnet_hiddens": [8]}, "train_batch_size": 50, "min_time_s_per_reporting": 0}
    with fl.IMPALA("CartPole-v1", policy=Watched, num_workers=0, seed=0, **small) as impala:
        impala.train()
    assert seen == {1}
