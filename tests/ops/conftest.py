import numpy as np
import pytest

import flowrl as fl


@pytest.fixture
def real_workers():
    """Makes small, seeded, inline `WorkerSet`s, and stops them afterwards."""
    made = []

    def make(policy=None, env="CartPole-v1", config=None, **settings):
        config = {"model": {"fcnet_hiddens": [8]}, "compile": False, **(config or {})}
        settings = {"seed": 0, "backend": "inline", "rollout_fragment_length": 20, **settings}
        made.append(fl.WorkerSet(env, policy or fl.PPOPolicy, policy_config=config, **settings))
        return made[-1]

    yield make
    for workers in made:
        workers.stop()


@pytest.fixture
def flat():
    """A policy's weights as one array."""

    def weights(workers, policy_id=fl.DEFAULT_POLICY_ID):
        return np.concatenate([part.ravel() for part in workers.get_weights()[policy_id].values()])

    return weights
