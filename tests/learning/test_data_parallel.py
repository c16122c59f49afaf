import os
import signal

import numpy as np
import psutil
import pytest
import torch
from torch import nn

from flowrl.errors import ConfigError, DataError, WorkerError
from flowrl.learning.data_parallel import LearnerGroup
from flowrl.learning.update import Update
from flowrl.learning.weights import FlatWeights


def replica_maker(width=8, dropout=0.0, compile=None, sequence=1):
    """A closure, so that it travels by value."""

    def make(device="cpu"):
        torch.default_generator.manual_seed(0)
        layers = nn.Linear(3, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1)
        weights = FlatWeights(nn.Sequential(*layers), device)
        scale = torch.ones((), device=device)

        def loss(batch):
            if "fault" in batch and batch["fault"].any():
                if batch["fault"].max() == 2:
                    os.kill(os.getpid(), signal.SIGKILL)
                raise ZeroDivisionError("a faulty row")
            values = weights.module(batch["x"]).view(-1, sequence).cumsum(1).flatten()
            error = scale * values - batch["y"]
            return error.square().mean(), {"error": error, "bias": error.mean()}

        update = Update(weights, loss, lr=0.01, grad_clip=0.5, compile=compile, seed=0)
        return [update], [weights.data, scale]

    return make


def attached(group, key="policy", device="cpu", **options):
    make = replica_maker(**options)
    updates, shared = make(device)
    group.attach(key, make, updates, shared, row_multiple=options.get("sequence", 1))
    return updates[0], shared[1]


def fault_in_row(row, kind):
    return {"fault": np.eye(16, dtype=np.int64)[row] * kind}


@pytest.fixture(scope="module")
def group():
    with LearnerGroup(2) as group:
        yield group


@pytest.mark.parametrize("options", [{}, {"compile": True}, {"sequence": 4}])
def test_two_learners_give_the_update_of_one(group, rows, options):
    update, scale = attached(group, **options)
    (alone,), (_, its_scale) = replica_maker(**options)()
    order = np.random.default_rng(0).permutation(28)
    uneven = np.split(order, [12, 16] if "sequence" in options else [13, 14])
    for index, cuts in enumerate([None, uneven, [order[:4]], uneven]):
        scale.fill_(1 + index)
        its_scale.fill_(1 + index)
        batch = rows(28, index) | {"names": np.array([object()] * 28)}
        result, expected = update.step(batch, cuts), alone.step(batch, cuts)
        assert result.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(result[name], expected[name], atol=1e-5)
    np.testing.assert_allclose(update.weights.numpy(), alone.weights.numpy(), atol=1e-5)
    np.testing.assert_allclose(update.gradients(batch)[0], alone.gradients(batch)[0], atol=1e-5)


def test_resuming_continues_bit_for_bit(group, rows):
    whole, _ = attached(group, dropout=0.2)
    cuts = np.array_split(np.arange(15), 3)
    for _ in range(2):
        whole.step(rows(15), cuts)
    make = replica_maker(dropout=0.2)
    (resumed,), shared = make()
    resumed.weights.load(whole.weights.numpy())
    resumed.load_state_dict(whole.state_dict())
    group.attach("resumed", make, [resumed], shared)
    for update in (whole, resumed) * 3:
        update.step(rows(15), cuts)
    assert np.array_equal(whole.weights.numpy(), resumed.weights.numpy())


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
    assert update.num_updates == 5
    group.detach("policy")
    update.step(rows())
    assert update.num_updates == 6


def test_a_replica_that_differs_is_refused(group):
    with pytest.raises(ConfigError, match="other weights"):
        group.attach("other", replica_maker(width=4), *replica_maker()())


def test_sockets_are_on_loopback_only(group, rows):
    attached(group)[0].step(rows())
    sockets = psutil.Process(group.helpers[0].pid).net_connections()
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("learners", "kind", "message"), [(2, 1, "a faulty row"), (3, 2, "Learner 2 .*SIGKILL")]
)
def test_a_failed_learner_raises_and_hangs_nobody(rows, learners, kind, message):
    with LearnerGroup(learners) as group:
        update, _ = attached(group, compile=False)
        before = update.weights.numpy()
        for batch in (rows() | fault_in_row(15, kind), rows()):
            with pytest.raises(WorkerError, match=message):
                update.step(batch, [np.arange(16)] * 2)
        assert np.array_equal(update.weights.numpy(), before)
        assert update.state_dict()["adam"]["count"] == 0
    assert not any(psutil.pid_exists(helper.pid) for helper in group.helpers)


def test_one_learner_needs_no_process(rows):
    with LearnerGroup(1) as group:
        attached(group)[0].step(rows())
        assert not group.helpers


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_give_the_update_of_one(rows):
    (alone,), _ = replica_maker()()
    with LearnerGroup(2, "cuda") as group:
        update, _ = attached(group, device="cuda")
        for each in (update, alone):
            each.step(rows(), np.split(np.arange(16), 2))
    np.testing.assert_allclose(update.weights.numpy(), alone.weights.numpy(), atol=1e-5)
