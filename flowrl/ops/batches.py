"""Operators that reshape batches."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from flowrl.data.batch import (
    Batch,
    MultiAgentBatch,
    SampleBatch,
    by_policy,
    concat_batches,
    map_policies,
    require_batch,
)
from flowrl.errors import DataError, PlanArgumentError, PlanError, did_you_mean, require_count
from flowrl.flow.node import Node, resources_of, walk
from flowrl.flow.operator import Operator
from flowrl.ops.base import require_names
from flowrl.ops.returns import ComputeAdvantages


class _Mark(NamedTuple):
    clock: float
    learning: float


class ConcatBatches(Operator):
    """An operator that joins small batches into one large batch. Apply it with `combine`.

    The timer `sample` gets the time between two full batches that did not go into learning.

    Args:
        min_batch_size: The fewest steps in a batch that it gives. No batch is split.
        count_steps_by: Whether that counts `"env_steps"` or `"agent_steps"`.
    """

    applied_with = "combine"

    def __init__(self, min_batch_size: int, count_steps_by: str = "env_steps") -> None:
        if count_steps_by not in ("env_steps", "agent_steps"):
            raise PlanArgumentError(
                f"count_steps_by must be 'env_steps' or 'agent_steps', not {count_steps_by!r}."
            )
        self.min_batch_size = require_count("min_batch_size", min_batch_size)
        self.count_steps_by = count_steps_by
        self._held: list[Batch] = []
        self._steps = 0
        self._mark: _Mark | None = None

    def __call__(self, batch: Batch) -> list[Batch]:
        self._mark = self._mark or self._now()
        batch = require_batch(batch)
        self._steps += getattr(batch, self.count_steps_by)()
        self._held.append(batch)
        if self._steps < self.min_batch_size:
            return []
        self._time_sampling(since=self._mark)
        held, self._held, self._steps = self._held, [], 0
        return [concat_batches(held)]

    def _time_sampling(self, since: _Mark) -> None:
        self._mark = now = self._now()
        elapsed, learning = now.clock - since.clock, now.learning - since.learning
        # A learner thread reports late, and so can seem to have taken longer than there was.
        self.metrics.timers["sample"].push(elapsed - learning if learning < elapsed else elapsed)

    def _now(self) -> _Mark:
        learn = self.metrics.timers.get("learn")
        return _Mark(perf_counter(), learn.total if learn else 0.0)

    def state_dict(self) -> dict[str, Any]:
        return {"held": self._held, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._held, self._steps = list(state["held"]), state["steps"]
        self._mark = None


class PaceBySteps(Operator):
    """An operator that gives one item for every so many env steps. Apply it with `combine`.

    It takes batches, and gives the latest as often as is due. Round-robin weights count items, so
    after this they count steps, however batch sizes vary.

    Args:
        num_steps: The env steps that one item stands for.
    """

    applied_with = "combine"

    def __init__(self, num_steps: int) -> None:
        self.num_steps = require_count("num_steps", num_steps)
        self._steps = 0

    def __call__(self, batch: Batch) -> list[Batch]:
        times, self._steps = divmod(self._steps + require_batch(batch).count, self.num_steps)
        return [batch] * times

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]


class StandardizeFields(Operator):
    """An operator that standardizes columns, for each policy apart. Apply it with `for_each`.

    It takes a batch, and gives one in which those columns have mean 0 and standard deviation 1.

    Args:
        fields: The names of the columns, such as `["advantages"]`.
    """

    applied_with = "for_each"

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = require_names(fields, "StandardizeFields' fields")
        self._optional: tuple[str, ...] = ()

    def check(self, node: Node, plan: Sequence[Node]) -> None:
        """`ComputeAdvantages` passes frozen policies by, and a batch may hold only their rows."""
        if any(
            isinstance(getattr(step, "operator", None), ComputeAdvantages) for step in walk(node)
        ):
            self._optional = (
                SampleBatch.ADVANTAGES,
                SampleBatch.VALUE_TARGETS,
                SampleBatch.VF_PREDS,
            )

    def __call__(self, batch: Batch) -> Batch:
        batch = require_batch(batch)
        parts = by_policy(batch).values()
        known = list(dict.fromkeys(name for rows in parts for name in rows))
        for field in self.fields:
            if parts and field not in known and field not in self._optional:
                fix = " Put ComputeAdvantages first." if field == SampleBatch.ADVANTAGES else ""
                raise DataError(
                    f"Cannot standardize {field!r}: the batch has only {known}."
                    + (fix or did_you_mean(field, known))
                )
        return map_policies(batch, self._standardize)

    def _standardize(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        rows = rows.copy(shallow=True)
        for field in self.fields:
            if field in rows and rows.count:
                rows[field] = _standardized(rows[field])
        return rows


class SelectExperiences(Operator):
    """An operator that keeps some policies' rows. Apply it with `for_each`.

    It takes a `MultiAgentBatch`, and gives one with only those policies. A `SampleBatch` passes
    unchanged.

    Args:
        policy_ids: The policies to keep.
    """

    applied_with = "for_each"

    def __init__(self, policy_ids: Sequence[str]) -> None:
        self.policy_ids = require_names(policy_ids, "SelectExperiences' policy_ids")

    def __call__(self, batch: Batch) -> Batch:
        batch = require_batch(batch)
        if isinstance(batch, SampleBatch):
            return batch
        parts = batch.policy_batches
        kept = {name: rows for name, rows in parts.items() if name in self.policy_ids}
        selected = MultiAgentBatch(kept, batch.count)
        selected.source = batch.source
        return selected

    def check(self, node: Node, plan: Sequence[Node]) -> None:
        known = [name for found in resources_of(plan) for name in getattr(found, "policies", ())]
        if known and not set(known) & set(self.policy_ids):
            raise PlanError(f"{node}, selects {self.policy_ids}, but the policies are {known}.")


class SelectColumns(Operator):
    """An operator that keeps some columns. Apply it with `for_each`.

    It takes a batch, and gives one with only those columns, so that batches from different sources
    can be joined.

    Args:
        columns: The names of the columns to keep.
    """

    applied_with = "for_each"

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = require_names(columns, "SelectColumns' columns")

    def __call__(self, batch: Batch) -> Batch:
        return map_policies(require_batch(batch), self._select)

    def _select(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        return SampleBatch({name: rows[name] for name in self.columns})


def _standardized(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "iu":  # As floats, large integers would lose their differences.
        column = (column - column.min()).astype(f"u{column.itemsize}")
    centered = column.astype(np.float64)
    centered -= centered.mean()
    return (centered / max(centered.std(), 1e-8)).astype(np.float32)
