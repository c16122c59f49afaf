import os
import signal

import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn

import flowrl as fl
from flowrl.errors import ConfigError, DataError, WorkerError
from flowrl.learning.data_parallel import LearnerGroup


def replica_maker(width=8, dropout=0.0, compile=None, sequence=1):
    """A closure, so that it travels by value."""

    class Net(nn.Sequential):
        def act(self, obs, state, explore):
            return self(obs), {}, state

    class Regression(fl.Policy):
        scale = 1.0

        def make_model(self):
            return Net(nn.Linear(3, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1))

        def loss(self, batch):
            if "fault" in batch and batch["fault"].any():
                if batch["fault"].max() == 2:
                    os.kill(os.getpid(), signal.SIGKILL)
                raise ZeroDivisionError("a faulty row")
            values = self.model(batch["x"]).view(-1, sequence).cumsum(1).flatten()
            error = self.scale * values - batch["y"]
            return error.square().mean(), {"error": error, "bias": error.mean()}

    def make(device="cpu"):
        config = {"lr": 0.01, "grad_clip": 0.5, "compile": compile, "device": device}
        return Regression(Box(-9, 9, (3,)), Box(-9, 9, (1,)), config, seed=0)

    return make


def attached(group, key="policy", device="cpu", **options):
    make = replica_maker(**options)
    group.attach(key, make, policy := make(device), row_multiple=options.get("sequence", 1))
    return policy.updates["loss"], policy


def steps_of(update):
    return max((state["step"].item() for state in update.optimizer.state.values()), default=0)


def weights_of(update):
    return torch.cat([p.detach().ravel() for p in update.objective.parameters]).cpu().numpy()


@pytest.fixture
def rows():
    def make(count=16, seed=0):
        rng = np.random.default_rng(seed)
        return {"x": rng.normal(size=(count, 3)), "y": rng.normal(size=count).astype(np.float32)}

    return make


def fault_in_row(row, kind):
    return {"fault": np.eye(16, dtype=np.int64)[row] * kind}


@pytest.fixture(scope="module")
def group():
    with LearnerGroup(2) as group:
        yield group


@pytest.mark.parametrize("options", [{}, {"compile": True}, {"sequence": 4}])
def test_two_learners_give_the_update_of_one(group, rows, options):
    update, policy = attached(group, **options)
    alone = (other := replica_maker(**options)()).updates["loss"]
    order = np.random.default_rng(0).permutation(28)
    uneven = np.split(order, [12, 16] if "sequence" in options else [13, 14])
    for index, cuts in enumerate([None, uneven, [order[:4]], uneven]):
        policy.scale = other.scale = 1.0 + index
        batch = rows(28, index) | {"names": np.array([object()] * 28)}
        result, expected = update.step(batch, cuts), alone.step(batch, cuts)
        assert result.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(result[name], expected[name], atol=1e-5)
    np.testing.assert_allclose(weights_of(update), weights_of(alone), atol=1e-5)
    np.testing.assert_allclose(update.gradients(batch)[0], alone.gradients(batch)[0], atol=1e-5)


def test_resuming_continues_bit_for_bit(group, rows):
    whole, policy = attached(group, dropout=0.2)
    cuts = np.array_split(np.arange(15), 3)
    for _ in range(2):
        whole.step(rows(15), cuts)
    make = replica_maker(dropout=0.2)
    (other := make()).load_state_dict(policy.state_dict())
    group.attach("resumed", make, other)
    resumed = other.updates["loss"]
    for update in (whole, resumed) * 3:
        update.step(rows(15), cuts)
    assert np.array_equal(weights_of(whole), weights_of(resumed))


def test_learners_draw_different_noise(group):
    update, _ = attached(group, dropout=0.5)
    errors = update.step({"x": np.ones((8, 3)), "y": np.zeros(8)})["error"]
    assert not np.array_equal(errors[:4], errors[4:])


def test_a_bad_batch_leaves_the_group_usable(group, rows):
    update, _ = attached(group, compile=False)
    batch, cuts = rows(), np.split(np.arange(16), 4)
    batch["y"][7] = np.inf
    with pytest.raises(DataError, match="columns: y"):
        update.step(batch, cuts)
    with pytest.raises(ZeroDivisionError):
        update.step(rows() | fault_in_row(0, 1), cuts)
    update.step(rows(), cuts)
    assert steps_of(update) == 5
    group.detach("policy")
    update.step(rows())
    assert steps_of(update) == 6


def test_a_replica_that_differs_is_refused(group):
    with pytest.raises(ConfigError, match="other weights"):
        group.attach("other", replica_maker(width=4), replica_maker()())


def test_sockets_are_on_loopback_only(group, rows):
    attached(group)[0].step(rows())
    sockets = psutil.Process(group.helpers[0].pid).net_connections()
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("learners", "kind", "message"), [(2, 1, "a faulty row"), (3, 2, "Learner 2 .*SIGKILL")]
)
@pytest.mark.slow
def test_a_failed_learner_raises_and_hangs_nobody(rows, learners, kind, message):
    with LearnerGroup(learners) as group:
        update, _ = attached(group, compile=False)
        before = weights_of(update)
        for batch in (rows() | fault_in_row(15, kind), rows()):
            with pytest.raises(WorkerError, match=message):
                update.step(batch, [np.arange(16)] * 2)
        assert np.array_equal(weights_of(update), before)
        assert steps_of(update) == 0
    assert not any(psutil.pid_exists(helper.pid) for helper in group.helpers)


def test_one_learner_needs_no_process(rows):
    with LearnerGroup(1) as group:
        attached(group)[0].step(rows())
        assert not group.helpers


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_give_the_update_of_one(rows):
    alone = replica_maker()().updates["loss"]
    with LearnerGroup(2, "cuda") as group:
        update, _ = attached(group, device="cuda")
        for each in (update, alone):
            each.step(rows(), np.split(np.arange(16), 2))
    np.testing.assert_allclose(weights_of(update), weights_of(alone), atol=1e-5)
