"""Batches of experience: what flows through a training plan."""

from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from flowrl.checkpoint.storable import storable
from flowrl.errors import ConfigError, DataError, did_you_mean

DEFAULT_POLICY_ID = "default_policy"
"""The id of the policy, where only one is given and it has no name."""


@storable("SampleBatch")
class SampleBatch(MutableMapping[str, np.ndarray]):
    """A batch of transitions: a mapping of equal-length numpy arrays, with a row for each step.

    `batch["rewards"]` is a column, and `batch[10:20]` or `batch.rows(indexes)` a batch. As for any
    mapping, `len` counts the columns; `count` is the number of rows. The constants name the
    standard columns.

    Args:
        columns: The columns by name, as arrays or lists. Arrays are not copied.
        **more: Further columns, which replace any of the same name.
    """

    OBS = "obs"
    """The observation, before any filter. A Dict or Tuple is stored as one flat row."""
    ACTIONS = "actions"
    """The action taken."""
    REWARDS = "rewards"
    """The reward that followed the action."""
    NEW_OBS = NEXT_OBS = "new_obs"
    """The next observation. At an episode's end, it is the true last one."""
    TERMINATEDS = "terminateds"
    """Whether the episode reached a terminal state, so that no value follows."""
    TRUNCATEDS = "truncateds"
    """Whether the episode was cut off, as by a time limit, so that its value is bootstrapped."""
    EPS_ID = "eps_id"
    """An id that no other episode of the run has."""
    T = "t"
    """The step's number within its episode."""
    CUTS = "cuts"
    """True on the last row that an env, or an agent, has in a fragment."""
    AGENT_INDEX = "agent_index"
    """In a multi-agent env, the number of the agent that acted."""
    ENV_STATE = "env_state"  # The env's `state()` when `obs` was observed.
    NEW_ENV_STATE = "new_env_state"
    # With those two, a parallel PettingZoo env gives these four, by which `JoinAgents` goes.
    ENV_T = "env_t"  # The episode's step; `t` counts only the agent's own.
    TEAM_SIZE = "team_size"  # How many agents acted in it.
    NEW_TEAM_SIZE = "new_team_size"  # How many act in the next.
    TEAM_ADJUSTMENT = "team_adjustment"  # Moves pay for absent agents to the step that paid it.
    ACTION_LOGP = "action_logp"
    """The action's log-probability under the policy that chose it."""
    ACTION_DIST_INPUTS = "action_dist_inputs"
    """The parameters of the distribution that the action was drawn from, such as its logits."""
    WEIGHTS_VERSION = "weights_version"
    """How many times the policy had trained when it chose the action."""
    STATE_IN = "state_in"
    """The recurrent state before the step."""
    STATE_OUT = "state_out"
    """The recurrent state after the step."""
    RESETS = "resets"
    """True where a recurrent network starts again from the stored state."""
    VF_PREDS = "vf_preds"
    """The critic's value of `obs`."""
    ADVANTAGES = "advantages"
    """The action's estimated advantage."""
    VALUE_TARGETS = "value_targets"
    """The critic's regression target."""
    DISCOUNTS = "discounts"
    """In an n-step transition, the factor of the value of `new_obs`: γ to the steps spanned."""
    PRIORITIES = "priorities"
    """The absolute TD error that a prioritized buffer takes the row's first priority from."""
    WEIGHTS = "weights"
    """A replayed row's importance weight in the loss."""
    BATCH_INDEXES = "batch_indexes"
    """A replayed row's index in its buffer, for `update_priorities`."""

    __slots__ = ("columns", "count", "source")

    def __init__(self, columns: Mapping[str, Any] | None = None, **more: Any) -> None:
        self.columns: dict[str, np.ndarray] = {}
        """The arrays by name."""
        self.count = 0
        """The number of rows."""
        self.source: Any = None
        """The buffer that it was replayed from, while it stays in this process, or `None`."""
        for name, values in {**(columns or {}), **more}.items():
            self[name] = values

    @classmethod
    def unchecked(cls, columns: dict[str, np.ndarray], count: int) -> Self:
        """Wrap arrays that are known to have `count` rows each, without checking them."""
        batch = cls.__new__(cls)
        batch.columns, batch.count, batch.source = columns, count, None
        return batch

    @classmethod
    def concat_samples(cls, batches: Sequence["SampleBatch"]) -> "SampleBatch":
        """Join batches into one, in new arrays.

        Args:
            batches: The batches, in order. They must have the same columns.
        """
        batches = [batch for batch in batches if batch.count] or batches[:1]
        if not batches:
            return cls()
        names = batches[0].columns.keys()
        for batch in batches[1:]:
            if odd := names ^ batch.columns.keys():
                raise DataError(
                    f"Cannot join batches with different columns: only some have {sorted(odd)}."
                )
        columns = {name: _join_column(name, batches) for name in names}
        joined = cls.unchecked(columns, sum(batch.count for batch in batches))
        if all(batch.source is batches[0].source for batch in batches):
            joined.source = batches[0].source
        return joined

    def env_steps(self) -> int:
        """The number of env steps, which is the number of rows."""
        return self.count

    def agent_steps(self) -> int:
        """The number of agent steps, which is the number of rows."""
        return self.count

    def rows(self, index: slice | np.ndarray | Sequence[int]) -> "SampleBatch":
        """A batch of some of the rows.

        Args:
            index: A slice, an array of indexes or a mask.
        """
        return SampleBatch({name: column[index] for name, column in self.columns.items()})

    def copy(self, shallow: bool = False) -> "SampleBatch":
        """A copy of the batch.

        Args:
            shallow: Whether to share the arrays, and copy only the set of columns.
        """
        columns = self.columns
        twin = self.unchecked(
            dict(columns) if shallow else {name: columns[name].copy() for name in columns},
            self.count,
        )
        twin.source = self.source
        return twin

    def trajectory_ends(self) -> np.ndarray:
        """True for each row whose successor in time is not the next row."""
        columns = self.columns
        ends = np.zeros(self.count, bool)
        for name in (self.TERMINATEDS, self.TRUNCATEDS, self.CUTS):
            if name in columns:
                np.logical_or(ends, columns[name], out=ends)
        for name in (self.EPS_ID, self.AGENT_INDEX):
            if name in columns:
                ends[:-1] |= columns[name][1:] != columns[name][:-1]
        if self.T in columns:
            ends[:-1] |= columns[self.T][1:] != columns[self.T][:-1] + 1
        ends[-1:] = True
        return ends

    def in_trajectory_order(self) -> bool:
        """False if the rows were shuffled, interleaved, or drawn one by one from a replay buffer.

        Fragments are in order, also when joined or sliced. So are rows that have no `t` to tell by.
        """
        columns = self.columns
        is_drawn = self.BATCH_INDEXES in columns
        if self.T not in columns:
            return not is_drawn
        breaks = self.trajectory_ends()[:-1]
        for name in (self.TERMINATEDS, self.TRUNCATEDS, self.CUTS):
            if name in columns:
                breaks &= np.logical_not(columns[name][:-1])
        rows = np.flatnonzero(breaks)  # Those whose successor is elsewhere, for no stated reason.
        if not len(rows):
            return True
        if is_drawn or 2 * len(rows) > self.count:
            return False
        # A slice ends anywhere, so what counts is whether a successor is here, but out of place.
        ids = [
            columns[name].tolist() for name in (self.EPS_ID, self.AGENT_INDEX) if name in columns
        ]
        places = list(zip(*ids, columns[self.T].tolist(), strict=True))
        firsts = {places[row] for row in (0, *(rows + 1).tolist())}
        return not ids or firsts.isdisjoint(
            (*places[row][:-1], places[row][-1] + 1) for row in rows
        )

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.rows(key)
        try:
            return self.columns[key]
        except KeyError:
            raise KeyError(
                f"The batch has no column {key!r}, only {list(self.columns)}."
                + did_you_mean(key, self.columns)
            ) from None

    def __setitem__(self, name: str, values: Any) -> None:
        column = np.asarray(values)
        if column.ndim == 0:
            raise DataError(f"Column {name!r} must have a row for each step, not be one value.")
        if len(column) != self.count and self.columns.keys() - {name}:
            raise DataError(
                f"Column {name!r} has {len(column)} rows, but the batch has {self.count}."
            )
        self.columns[name] = column
        self.count = len(column)

    def __delitem__(self, name: str) -> None:
        del self.columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mapping)
            and self.keys() == other.keys()
            and all(np.array_equal(self[name], other[name]) for name in self)
        )

    def __repr__(self) -> str:
        return f"SampleBatch({self.count} rows: {', '.join(self.columns)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "SampleBatch":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleBatch.unchecked, (self.columns, self.count)

    def to_state(self) -> dict[str, np.ndarray]:
        return self.columns

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Self:
        return cls(state)


@storable("MultiAgentBatch")
class MultiAgentBatch:
    """A batch of several policies: a `SampleBatch` for each, indexed by policy id.

    Args:
        policy_batches: Each policy's batch, or its dict of columns, by policy id.
        env_steps: The number of env steps that they came from; by default, the most rows that any
            policy has.
    """

    __slots__ = ("count", "policy_batches", "source")

    def __init__(
        self, policy_batches: Mapping[str, Mapping[str, Any]], env_steps: int | None = None
    ) -> None:
        self.policy_batches = {
            policy_id: rows if isinstance(rows, SampleBatch) else SampleBatch(rows)
            for policy_id, rows in policy_batches.items()
        }
        """Each policy's `SampleBatch`, by policy id."""
        if env_steps is None:
            env_steps = max((rows.count for rows in self.policy_batches.values()), default=0)
        self.count = env_steps
        """The number of env steps."""
        self.source: Any = None
        """The buffer that it was replayed from, while it stays in this process, or `None`."""

    def env_steps(self) -> int:
        """The number of env steps."""
        return self.count

    def agent_steps(self) -> int:
        """The number of rows, over all policies."""
        return sum(batch.count for batch in self.policy_batches.values())

    def copy(self, shallow: bool = False) -> "MultiAgentBatch":
        """A copy of the batch.

        Args:
            shallow: Whether to share the arrays, and copy only each policy's set of columns.
        """
        return map_policies(self, lambda _, batch: batch.copy(shallow))

    def __getitem__(self, policy_id: str) -> SampleBatch:
        try:
            return self.policy_batches[policy_id]
        except KeyError:
            raise KeyError(
                f"A multi-agent batch is indexed by policy id: {list(self.policy_batches)}, "
                f"not {policy_id!r}."
            ) from None

    def __contains__(self, policy_id: object) -> bool:
        return policy_id in self.policy_batches

    def __repr__(self) -> str:
        rows = {policy_id: batch.count for policy_id, batch in self.policy_batches.items()}
        return f"MultiAgentBatch({self.count} env steps, rows: {rows})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "MultiAgentBatch":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return MultiAgentBatch, (self.policy_batches, self.count)

    def to_state(self) -> dict[str, Any]:
        return {"policy_batches": self.policy_batches, "env_steps": self.count}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


Batch: TypeAlias = SampleBatch | MultiAgentBatch

STANDARD_COLUMNS = frozenset(value for name, value in vars(SampleBatch).items() if name.isupper())


def by_policy(batch: Batch) -> dict[str, SampleBatch]:
    """Either kind of batch as `{policy_id: rows}`."""
    if isinstance(batch, MultiAgentBatch):
        return batch.policy_batches
    return {DEFAULT_POLICY_ID: batch}


def map_policies(batch: Batch, function: Callable[[str, SampleBatch], SampleBatch]) -> Any:
    """A batch of the same kind, with `function(policy_id, rows)` in place of each policy's rows."""
    mapped: Batch
    if isinstance(batch, MultiAgentBatch):
        parts = {name: function(name, rows) for name, rows in batch.policy_batches.items()}
        mapped = MultiAgentBatch(parts, batch.count)
    else:
        mapped = function(DEFAULT_POLICY_ID, batch)
    mapped.source = batch.source
    return mapped


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Join batches of either kind into one.

    Args:
        batches: The batches, in order. A single one is returned as it is.

    Returns:
        A `MultiAgentBatch` if any of them is one, and otherwise a `SampleBatch`.
    """
    if len(batches) == 1:
        return batches[0]
    plain = [batch for batch in batches if isinstance(batch, SampleBatch)]
    if len(plain) == len(batches):
        return SampleBatch.concat_samples(plain)
    parts: dict[str, list[SampleBatch]] = {}
    for batch in batches:
        for policy_id, rows in by_policy(batch).items():
            parts.setdefault(policy_id, []).append(rows)
    return MultiAgentBatch(
        {policy_id: SampleBatch.concat_samples(rows) for policy_id, rows in parts.items()},
        sum(batch.count for batch in batches),
    )


def _join_column(name: str, batches: Sequence[SampleBatch]) -> np.ndarray:
    columns = [batch.columns[name] for batch in batches]
    try:
        return np.concatenate(columns)
    except ValueError:
        shapes = sorted({column.shape[1:] for column in columns if not is_blank(name, column)})
    if len(shapes) != 1:
        raise DataError(f"Cannot join column {name!r}: its rows have shapes {shapes}.")
    return np.concatenate([widened(name, column, shapes[0]) for column in columns])


def is_blank(name: str, column: np.ndarray) -> bool:
    """Whether it may be an info column whose key has yet to come, and so has no shape yet."""
    is_zeros = column.ndim == 1 and column.dtype == np.float32 and not column.any()
    return is_zeros and name not in STANDARD_COLUMNS


def widened(name: str, column: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`column`, with rows of this `shape` if it `is_blank`."""
    return np.zeros((len(column), *shape), np.float32) if is_blank(name, column) else column


def known_policy_id(policy_id: str, known: Collection[str], owner_has: str) -> str:
    """`policy_id`, if it is a policy's. The default id also stands for an only policy."""
    if policy_id in known:
        return policy_id
    if policy_id == DEFAULT_POLICY_ID and len(known) == 1:
        return next(iter(known))
    hint = did_you_mean(policy_id, known)
    raise ConfigError(f"{owner_has} no policy {policy_id!r}, only {list(known)}.{hint}")


def require_batch(item: Any) -> Batch:
    """`item`, if it is a batch. A plain dict of columns is made into one."""
    if isinstance(item, (SampleBatch, MultiAgentBatch)):
        return item
    if isinstance(item, Mapping):
        return SampleBatch(item)
    hint = " TrainOneStep gives (batch, info)." if isinstance(item, tuple) else ""
    raise DataError(f"Expected a batch, not a {type(item).__name__}: {item!r:.100}.{hint}")
