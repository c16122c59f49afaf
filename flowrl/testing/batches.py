"""Whole batches from the few columns that a test cares about."""

from typing import Any, Literal

import numpy as np

from flowrl.data.batch import SampleBatch
from flowrl.errors import ConfigError, require_count

Ending = Literal["terminated", "truncated"]


def make_batch(
    count: int | None = None, *, ending: Ending | None = None, **columns: Any
) -> SampleBatch:
    """A `SampleBatch` with the columns of a transition, from the few that a test cares about.

    What is left out is as `ScriptedEnv` would give it: row i observes `[i]`, takes action 0 and
    earns 1. `eps_id` goes up after each episode's end.

    Args:
        count: The number of rows; by default, as many as the given columns have.
        ending: `"terminated"` or `"truncated"`, to end the episode on the last row.
        **columns: The columns to set. Given `obs` alone, `new_obs` is each next row's.
    """
    given = SampleBatch(columns)
    if count is None and not columns:
        raise ConfigError("make_batch needs a count, or a column such as rewards=[1, 2].")
    count = given.count if count is None else require_count("count", count, minimum=0)
    steps = np.arange(count, dtype=np.float32)[:, None]
    is_last = np.arange(count) == count - 1
    terminated, truncated = (False, False) if ending is None else ending_flags(ending)
    batch = SampleBatch(
        obs=steps,
        actions=np.zeros(count, np.int64),
        rewards=np.ones(count, np.float32),
        new_obs=steps + 1,
        terminateds=is_last & terminated,
        truncateds=is_last & truncated,
    )
    for name, values in given.items():
        is_standard = name in (SampleBatch.REWARDS, SampleBatch.TERMINATEDS, SampleBatch.TRUNCATEDS)
        batch[name] = values.astype(batch[name].dtype) if is_standard else values
    if SampleBatch.OBS in given and SampleBatch.NEW_OBS not in given:
        obs = given[SampleBatch.OBS]
        batch[SampleBatch.NEW_OBS] = np.concatenate([obs[1:], obs[-1:]])
    ends = batch[SampleBatch.TERMINATEDS] | batch[SampleBatch.TRUNCATEDS]
    batch.setdefault(SampleBatch.EPS_ID, np.cumsum(ends) - ends)
    return batch


def ending_flags(ending: Ending) -> tuple[bool, bool]:
    """`(terminated, truncated)`."""
    if ending not in ("terminated", "truncated"):
        raise ConfigError(f"ending must be 'terminated' or 'truncated', not {ending!r}.")
    return ending == "terminated", ending == "truncated"
