"""The names of the counters that every plan keeps."""

from flowrl.data.batch import MultiAgentBatch, SampleBatch
from flowrl.flow.metrics import Metrics

STEPS_SAMPLED_COUNTER = "num_steps_sampled"
"""The name of the counter of env steps that a plan has sampled."""
STEPS_TRAINED_COUNTER = "num_steps_trained"
"""The name of the counter of steps that a plan has trained on."""
AGENT_STEPS_SAMPLED_COUNTER = "num_agent_steps_sampled"
AGENT_STEPS_TRAINED_COUNTER = "num_agent_steps_trained"


def count_sampled(metrics: Metrics, env_steps: int, agent_steps: int) -> None:
    metrics.counters[STEPS_SAMPLED_COUNTER] += env_steps
    metrics.counters[AGENT_STEPS_SAMPLED_COUNTER] += agent_steps


def count_delivered(metrics: Metrics, item: object) -> None:
    """A batch counts as sampled when a gather delivers it, alone or in a list."""
    if isinstance(item, (SampleBatch, MultiAgentBatch)):
        count_sampled(metrics, item.count, item.agent_steps())
    elif isinstance(item, list):
        for member in item:
            count_delivered(metrics, member)
