"""flowrl: reinforcement learning as lazy iterator plans.

Each name is imported when it is first used, so a program that needs no torch never loads it.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "errors": "CheckpointError ConfigError DataError FlowError FlowWarning PlanError WorkerError",
    "flow.iterator": "Concurrently Dequeue LocalIterator",
    "flow.operator": "Operator",
    "flow.parallel": "ParallelIterator from_items from_range",
    "flow.queues": "Enqueue",
    "data.batch": "DEFAULT_POLICY_ID MultiAgentBatch SampleBatch concat_batches",
    "data.recordings": "read_batch write_batch",
    "replay.actor": "ReplayActor",
    "replay.buffer": "ReplayBuffer",
    "replay.circular": "CircularBuffer",
    "replay.multi_agent": "MultiAgentReplayBuffer",
    "replay.simple": "SimpleReplayBuffer",
    "policies.actor_critic": "ActorCriticPolicy",
    "policies.policy": "Policy",
    "workers.counters": "STEPS_SAMPLED_COUNTER STEPS_TRAINED_COUNTER",
    "workers.episodes": "Callbacks",
    "workers.policy_specs": "PolicySpec",
    "workers.worker_set": "WorkerSet",
    "ops.batches": "ConcatBatches PaceBySteps SelectColumns SelectExperiences StandardizeFields",
    "ops.gradients": "ApplyGradients AsyncGradients AverageGradients ComputeGradients",
    "ops.learner": "LearnerThread",
    "ops.mix": "Mix",
    "ops.recordings": "ReadBatches WriteBatches",
    "ops.replay": "MixInReplay Replay StoreToReplay StoreToReplayBuffer UpdatePriorities",
    "ops.results": "CollectMetrics StandardMetricsReporting",
    "ops.returns": "ComputeAdvantages ComputeNStepReturns ComputePriorities ScaleRewards",
    "ops.rollouts": "ParallelRollouts synchronous_parallel_sample",
    "ops.several_learners": "MultiGPUTrainOneStep multi_gpu_train_one_step",
    "ops.timing": "OncePerTimeInterval OncePerTimestepsElapsed WaitUntilTimestepsElapsed",
    "ops.train": "BroadcastWeights RefreshWorkerWeights TrainOneStep UpdateTargetNetwork train_one_step",
    "algorithms.algorithm": "Algorithm",
    "algorithms.a2c": "A2C A2CPolicy A3C A3CPolicy",
    "algorithms.alphazero.algorithm": "AlphaZero",
    "algorithms.alphazero.policy": "AlphaZeroPolicy",
    "algorithms.apex": "ApexDQN ApexDQNPolicy",
    "algorithms.appo": "APPO APPOPolicy",
    "algorithms.checkpoints": "load load_policy",
    "algorithms.dqn": "DQN DQNPolicy",
    "algorithms.impala": "IMPALA IMPALAPolicy",
    "algorithms.ppo": "PPO PPOPolicy",
    "algorithms.presets": "preset",
    "algorithms.sac": "SAC SACPolicy",
    "algorithms.simple_q": "SimpleQ SimpleQPolicy",
    "algorithms.td3": "TD3 TD3Policy",
    "reporting.loggers": "CSVLogger JSONLogger TensorBoardLogger",
    "reporting.plots": "plot",
    "reporting.prometheus": "PrometheusLogger",
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("flowrl.testing")
    if name not in _HOME:
        from flowrl.errors import did_you_mean

        raise AttributeError(f"flowrl has no {name!r}.{did_you_mean(name, _HOME)}")
    value = globals()[name] = getattr(importlib.import_module(f"flowrl.{_HOME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
