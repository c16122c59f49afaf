"""Test operators, plans, policies and envs. Only the checks of the last two import torch."""

from flowrl.testing.batches import make_batch
from flowrl.testing.clock import ManualClock
from flowrl.testing.envs import ScriptedEnv, ScriptedMultiAgentEnv
from flowrl.testing.operators import check_restores, run_operator
from flowrl.testing.policy import FakePolicy
from flowrl.testing.policy_check import check_policy
from flowrl.testing.tensor_check import check_tensor_env
from flowrl.testing.workers import FakeWorkers

__all__ = [
    "FakePolicy",
    "FakeWorkers",
    "ManualClock",
    "ScriptedEnv",
    "ScriptedMultiAgentEnv",
    "check_policy",
    "check_restores",
    "check_tensor_env",
    "make_batch",
    "run_operator",
]
