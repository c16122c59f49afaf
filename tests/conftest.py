"""Fixtures for every layer: the three backends, a Ray cluster, and scripts run from scratch."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

RAY_NODE = {"num_cpus": 8, "object_store_memory": 200 * 1024 * 1024}

# A shell starts a background job with Ctrl-C ignored, and the tests that press it would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Before either tracker is imported: they report nothing, and look at nothing but their own files.
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_X_DISABLE_STATS="true",
    WANDB_X_DISABLE_META="true",
    WANDB_X_DISABLE_MACHINE_INFO="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="true",
)
for name in [name for name in os.environ if name.startswith(("MLFLOW_TRACKING", "MLFLOW_EXPER"))]:
    del os.environ[name]  # A developer's own server must not get the tests' runs.


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory):
    """A real cluster of two nodes on loopback, which this process is connected to.

    A test that removes a node puts one back: `ray_cluster.add_node(**ray_cluster.node_args)`.
    """
    # Even with statistics off, a head node asks cloud metadata addresses where it runs, and posts a
    # notice to Ray's server. These settings stop both, and bind every service to 127.0.0.1.
    home = tmp_path_factory.mktemp("ray-home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9/")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Ray would start an idle worker for each CPU, and take long to notice a lost node.
        patch.setenv("RAY_enable_worker_prestart", "0")
        patch.setenv("RAY_prestart_worker_first_driver", "0")
        patch.setenv("RAY_health_check_period_ms", "500")
        patch.delenv("RAY_ADDRESS", raising=False)
        ray = pytest.importorskip("ray")
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER
        from ray.cluster_utils import Cluster

        assert not ENABLE_RAY_CLUSTER, "Ray was imported too early to be kept on loopback."
        cluster = Cluster()
        try:
            cluster.node_args = RAY_NODE
            cluster.add_node(include_dashboard=False, **RAY_NODE)
            cluster.add_node(**RAY_NODE)
            ray.init(address=cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(params=["inline", "multiprocess", pytest.param("ray", marks=pytest.mark.ray)])
def backend(request):
    """The name of each backend in turn."""
    if request.param == "ray":
        request.getfixturevalue("ray_cluster")
    return request.param


@pytest.fixture(scope="module", autouse=True)
def stop_forgotten_workers():
    """They would hold their limit on threads, and make each later start collect garbage."""
    yield
    for workers in list(getattr(sys.modules.get("flowrl.workers.worker_set"), "_RUNNING", ())):
        workers.stop()


@pytest.fixture
def cleanup():
    """An `ExitStack` that is closed after the test."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def flat():
    """The weights of workers or an algorithm as one array: one policy's, or all."""

    def flat(owner, policy_id=None):
        weights = owner.get_weights()
        chosen = weights.values() if policy_id is None else [weights[policy_id]]
        return np.concatenate([array.ravel() for named in chosen for array in named.values()])

    return flat


@pytest.fixture(scope="session")
def vector():
    """A module's parameters as one array. Given `values`, it sets them first."""

    def vector(module, values=None):
        import torch

        if values is not None:
            torch.nn.utils.vector_to_parameters(torch.tensor(values).float(), module.parameters())
        return torch.nn.utils.parameters_to_vector(module.parameters()).numpy(force=True).copy()

    return vector


@pytest.fixture
def run_script(tmp_path):
    """Run source in a fresh interpreter in `tmp_path`, from a file or piped to its stdin.

    Gives the `CompletedProcess`, with text output. A script that fails fails the test, unless
    `check=False`. `env` adds to its environment.
    """

    def run(source, stdin=False, timeout=120, check=True, env=None):
        source = textwrap.dedent(source)
        script = tmp_path / "script.py"
        if not stdin:
            script.write_text(source)
        finished = subprocess.run(
            [sys.executable, "-" if stdin else str(script)],
            input=source if stdin else "",
            capture_output=True,
            text=True,
            timeout=timeout,
            cwd=tmp_path,
            env=os.environ | (env or {}),
        )
        assert not (check and finished.returncode), finished.stdout + finished.stderr
        return finished

    return run
