"""`ParallelIterator`: a stream that runs on several actors at once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from flowrl.errors import PlanArgumentError, PlanError, require_count
from flowrl.flow.gather import GatherAsync, GatherRounds, GatherSync, step_texts
from flowrl.flow.item_shards import ItemShards
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.node import calling_line
from flowrl.flow.operator import Operator, require_operator, title_of
from flowrl.flow.shards import RemoteStep, ShardGroup

T = TypeVar("T")
U = TypeVar("U")


class ParallelIterator(Generic[T]):
    """A stream in shards, whose steps run on the workers.

    `from_items`, `from_range` and `ParallelRollouts(mode="raw")` make one, and a gather turns it
    into a `LocalIterator`. Each gather reads a stream of its own, so several can share the workers.
    Each shard has its own copy of an operator. Operators that are `driver_only` are refused.

    Args:
        group: The workers that hold the shards, such as a `WorkerSet`.
        steps: The steps so far. Leave it out, and add steps with the methods.
    """

    saved_by_owner = True

    def __init__(self, group: ShardGroup, steps: Sequence[RemoteStep] = ()) -> None:
        self._group = group
        self._steps = tuple(steps)

    def for_each(self, fn: Callable[[T], U]) -> "ParallelIterator[U]":
        """`LocalIterator.for_each`, on each shard.

        Args:
            fn: A function or operator of one item.
        """
        require_operator(fn, "for_each")
        return self._then("for_each", fn)

    def filter(self, fn: Callable[[T], Any]) -> "ParallelIterator[T]":
        """`LocalIterator.filter`, on each shard.

        Args:
            fn: A function or operator that returns true for an item to keep.
        """
        require_operator(fn, "filter")
        return self._then("filter", fn)

    def combine(self, fn: Callable[[T], Iterable[U]]) -> "ParallelIterator[U]":
        """`LocalIterator.combine`, on each shard.

        Args:
            fn: A function or operator from one item to a list of any length.
        """
        require_operator(fn, "combine")
        return self._then("combine", fn)

    def batch(self, n: int) -> "ParallelIterator[list[T]]":
        """`LocalIterator.batch`, on each shard.

        Args:
            n: The length of each list. A shard's last may be shorter.
        """
        return self._then("batch", require_count("The size given to batch", n))

    def flatten(self) -> "ParallelIterator[Any]":
        """`LocalIterator.flatten`, on each shard."""
        return self._then("flatten")

    def gather_sync(self) -> LocalIterator[T]:
        """A stream of one item from each shard in turn. A round starts only when it is pulled."""
        return LocalIterator(GatherSync(self._group, self._steps))

    def gather_async(self, num_async: int = 1) -> LocalIterator[T]:
        """A stream of the shards' items, in the order that they arrive.

        Args:
            num_async: The most requests in flight to each shard.
        """
        return LocalIterator(GatherAsync(self._group, self._steps, num_async))

    def batch_across_shards(self) -> LocalIterator[list[T]]:
        """A stream of the rounds of `gather_sync`, as lists of one item from each shard."""
        return LocalIterator(GatherRounds(self._group, self._steps))

    def _then(self, verb: str, *args: Any) -> "ParallelIterator[Any]":
        for operator in args:
            if isinstance(operator, Operator) and operator.driver_only:
                raise PlanArgumentError(
                    f"{title_of(operator)} cannot run on the workers. Put gather_sync() or "
                    "gather_async() before it."
                )
        return ParallelIterator(self._group, (*self._steps, (verb, args, calling_line())))

    def __iter__(self) -> None:
        raise PlanError("Gather a ParallelIterator first, with gather_sync() or gather_async().")

    def __repr__(self) -> str:
        steps = " -> ".join([self._group.source_name, *step_texts(self._steps)])
        return f"ParallelIterator({self._group.describe()}: {steps})"


def from_items(
    items: Iterable[T], num_shards: int = 2, repeat: bool = False, *, backend: str = "multiprocess"
) -> ParallelIterator[T]:
    """A `ParallelIterator` of items, which are dealt out to the shards in turn.

    Args:
        items: A finite iterable.
        num_shards: The number of workers. They start on the first pull.
        repeat: Whether each shard goes through its items for ever.
        backend: Where the workers run: `"multiprocess"`, `"ray"`, or `"inline"` for this process.
    """
    num_shards = require_count("num_shards", num_shards)
    listed = list(items)
    shares = [listed[index::num_shards] for index in range(num_shards)]
    return ParallelIterator(ItemShards(shares, repeat, backend))


def from_range(
    n: int, num_shards: int = 2, repeat: bool = False, *, backend: str = "multiprocess"
) -> ParallelIterator[int]:
    """A `ParallelIterator` of `range(n)`, in consecutive pieces. The last takes the remainder.

    Args:
        n: The number of items.
        num_shards: The number of workers. They start on the first pull.
        repeat: Whether each shard goes through its numbers for ever.
        backend: Where the workers run: `"multiprocess"`, `"ray"`, or `"inline"` for this process.
    """
    num_shards = require_count("num_shards", num_shards)
    n = require_count("from_range's n", n, minimum=0)
    bounds = [*(index * (n // num_shards) for index in range(num_shards)), n]
    shares = [range(bounds[index], bounds[index + 1]) for index in range(num_shards)]
    return ParallelIterator(ItemShards(shares, repeat, backend))
