"""What flowrl does when CUDA's graphs or NCCL fail, with mocks in their place."""

import contextlib
from datetime import timedelta
from unittest import mock

import pytest
import torch

import flowrl as fl
from flowrl.fast.recording import graphs
from flowrl.learning import collective


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failed_capture_is_ended(monkeypatch, failure):
    events, steps, device = [], [mock.Mock(side_effect=failure)], torch.device("cpu", 0)

    @contextlib.contextmanager
    def graph(*args):
        events.append("capture")
        yield  # After a failure it stays on that stream, as torch's does.
        events.append("ended")

    cuda = mock.MagicMock(graph=graph, set_stream=events.append)
    cuda.current_stream.return_value = "own stream"
    cuda.device.return_value = contextlib.nullcontext()
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(graphs, "_C", allocator := mock.Mock())
    if failure is RuntimeError:
        with pytest.warns(fl.FlowWarning, match="could not capture"):
            assert graphs.captured(steps, device) is steps
    else:
        with pytest.raises(failure):
            graphs.captured(steps, device)
    assert events == ["capture", "own stream", "capture", "ended"]
    allocator._cuda_endAllocateToPool.assert_called_once_with(0, cuda.graph_pool_handle())


@pytest.fixture
def nccl(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(collective, "_CONNECTING", timedelta(seconds=0.05))
    monkeypatch.setattr(torch.distributed, "ProcessGroupNCCL", nccl := mock.Mock(), raising=False)
    return nccl


def test_nccl_is_not_started_without_every_learner(stand_in, nccl, tmp_path):
    with pytest.raises(RuntimeError, match="imeout"):
        collective.Collective(str(tmp_path / "store"), 0, 2, stand_in.device)
    nccl.assert_not_called()


def test_nccl_is_ended_if_it_does_not_connect(stand_in, nccl, tmp_path):
    nccl.return_value.allreduce.return_value.is_completed.return_value = False
    with pytest.raises(fl.WorkerError, match="did not connect"):
        collective.Collective(str(tmp_path / "store"), 0, 1, stand_in.device)
    nccl.return_value.abort.assert_called_once()


def test_nccl_waits_for_a_slow_learner_but_not_for_a_dead_one(stand_in, nccl, tmp_path):
    group = collective.Collective(str(tmp_path / "store"), 0, 1, stand_in.device)
    assert nccl.Options.return_value._timeout.days >= 365
    work = nccl.return_value.broadcast.return_value
    work.is_completed.return_value = False
    group.check = mock.Mock(side_effect=[None, None, fl.WorkerError("It died.")])
    with pytest.raises(fl.WorkerError, match="It died"):
        group.broadcast(torch.zeros(1))
    work.wait.assert_not_called()
    group.close(), group.close()
    nccl.return_value.abort.assert_called_once()
