import pytest

import flowrl as fl


@pytest.fixture
def real_workers(cleanup):
    """Makes small, seeded, inline `WorkerSet`s, and stops them afterwards."""

    def make(policy=None, env="CartPole-v1", config=None, **settings):
        config = {"model": {"fcnet_hiddens": [8]}, "compile": False, **(config or {})}
        settings = {"seed": 0, "backend": "inline", "rollout_fragment_length": 20, **settings}
        workers = fl.WorkerSet(env, policy or fl.PPOPolicy, policy_config=config, **settings)
        return cleanup.enter_context(workers)

    return make
