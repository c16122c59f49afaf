"""Operators that reshape batches."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from flowrl.data.batch import (
    Batch,
    MultiAgentBatch,
    SampleBatch,
    by_policy,
    concat_batches,
    map_policies,
)
from flowrl.errors import DataError, PlanArgumentError, PlanError, did_you_mean, require_count
from flowrl.flow.node import resources_of
from flowrl.flow.operator import Operator
from flowrl.ops.base import require_batch


class ConcatBatches(Operator):
    """Joins batches until they hold `min_batch_size` env steps, or agent steps.

    The `"sample"` timer gets the time between two full batches that did not go into learning.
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
        self._mark: tuple[float, float] | None = None

    def __call__(self, batch: Batch) -> list[Batch]:
        self._mark = self._mark or self._now()
        self._steps += getattr(require_batch(batch), self.count_steps_by)()
        self._held.append(batch)
        if self._steps < self.min_batch_size:
            return []
        held, self._held, self._steps = self._held, [], 0
        joined = concat_batches(held)
        (began, learned_before), self._mark = self._mark, self._now()
        elapsed, learning = self._mark[0] - began, self._mark[1] - learned_before
        self.metrics.timers["sample"].push(elapsed - learning if learning < elapsed else elapsed)
        return [joined]

    def _now(self) -> tuple[float, float]:
        learn = self.metrics.timers.get("learn")
        return time.perf_counter(), learn.total if learn else 0.0

    def state_dict(self) -> dict[str, Any]:
        return {"held": self._held, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._held, self._steps = list(state["held"]), state["steps"]
        self._mark = None


class PaceBySteps(Operator):
    """Gives the latest batch once for every `num_steps` env steps that have passed.

    Round-robin weights count items. After this, they count steps, however batch sizes vary.
    """

    applied_with = "combine"

    def __init__(self, num_steps: int) -> None:
        self.num_steps = require_count("num_steps", num_steps)
        self._steps = 0

    def __call__(self, batch: Batch) -> list[Batch]:
        times, self._steps = divmod(self._steps + batch.count, self.num_steps)
        return [batch] * times

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]


class StandardizeFields(Operator):
    """Scales columns to mean 0 and deviation 1, for each policy apart."""

    applied_with = "for_each"

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = _names(fields, "StandardizeFields")

    def __call__(self, batch: Batch) -> Batch:
        parts = by_policy(require_batch(batch)).values()
        for field in self.fields:  # Policies that are not being trained may go without.
            if parts and not any(field in rows for rows in parts):
                known = [name for rows in parts for name in rows]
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
    """Keeps the part of a batch that belongs to `policy_ids`."""

    applied_with = "for_each"

    def __init__(self, policy_ids: Sequence[str]) -> None:
        self.policy_ids = _names(policy_ids, "SelectExperiences")

    def __call__(self, batch: Batch) -> Batch:
        parts = by_policy(require_batch(batch))
        kept = {name: rows for name, rows in parts.items() if name in self.policy_ids}
        if isinstance(batch, SampleBatch) and kept:
            return batch
        return MultiAgentBatch(kept, batch.count)

    def check(self, node: Any, plan: Sequence[Any]) -> None:
        teams = [found.team for found in resources_of(plan) if hasattr(found, "team")]
        known = [name for team in teams for name in team.policies]
        if teams and not set(known) & set(self.policy_ids):
            raise PlanError(f"{node}, selects {self.policy_ids}, but the policies are {known}.")


class SelectColumns(Operator):
    """Keeps only `columns`, so that batches from different sources can be joined."""

    applied_with = "for_each"

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = _names(columns, "SelectColumns")

    def __call__(self, batch: Batch) -> Batch:
        return map_policies(
            require_batch(batch), lambda _, rows: SampleBatch({c: rows[c] for c in self.columns})
        )


def _names(names: Iterable[str], taker: str) -> list[str]:
    if isinstance(names, str):
        raise PlanArgumentError(f"{taker} takes a list: write {taker}([{names!r}]).")
    return list(names)


def _standardized(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "iu":  # As floats, large integers would lose their differences.
        column = (column - column.min()).astype(f"u{column.itemsize}")
    centered = column.astype(np.float64)
    centered -= centered.mean()
    return (centered / max(centered.std(), 1e-8)).astype(np.float32)
