"""Test operators and plans in milliseconds: no process is started, and torch is not imported."""

from flowrl.testing.batches import make_batch
from flowrl.testing.clock import ManualClock
from flowrl.testing.envs import ScriptedEnv, ScriptedMultiAgentEnv
from flowrl.testing.operators import check_restores, run_operator
from flowrl.testing.policy import FakePolicy
from flowrl.testing.workers import FakeWorkers

__all__ = [
    "FakePolicy",
    "FakeWorkers",
    "ManualClock",
    "ScriptedEnv",
    "ScriptedMultiAgentEnv",
    "check_restores",
    "make_batch",
    "run_operator",
]
