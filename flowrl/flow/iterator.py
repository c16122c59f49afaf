"""`LocalIterator`, the stream that every plan is, and the functions that join and start streams."""

import itertools
import os
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from flowrl.errors import CheckpointError, PlanArgumentError, require_count
from flowrl.flow import calls, driver, queues, regroup
from flowrl.flow.duplicate import Copy
from flowrl.flow.items import Items
from flowrl.flow.metrics import Metrics
from flowrl.flow.node import Node
from flowrl.flow.operator import Gate
from flowrl.flow.resource import Channel
from flowrl.flow.scheduling import Weight, schedule
from flowrl.flow.signals import DONE, Signal
from flowrl.flow.transform import Transform

if TYPE_CHECKING:
    from flowrl.flow.inspection.profile_table import Profile

T = TypeVar("T")
U = TypeVar("U")


class LocalIterator(Generic[T]):
    """A lazy stream of items. Every plan is one.

    Building a stream does no work. `next`, `for` and `take` pull items, and each goes on where the
    last stopped, also after an exception or Ctrl-C. A `with` block closes the stream at its end.

    Args:
        items: Any iterable.
        repeat: Whether to go through the items for ever. Each pass gives fresh copies, so an
            operator may edit them in place. An algorithm among them is not copied.
    """

    saved_by_owner = True  # By the plan whose step holds it.

    def __init__(self, items: Iterable[T] | Node, repeat: bool = False) -> None:
        if isinstance(items, LocalIterator) and not repeat:
            items = items.node
        self.node: Node = items if isinstance(items, Node) else Items(items, repeat)
        self._started = False

    @property
    def metrics(self) -> Metrics:
        """The `counters`, `timers` and `info` that all connected streams share.

        A counter or timer is made on first use, and a timer is a context manager. Joining streams
        adds up what each had counted.
        """
        return self.node.metrics

    shared_metrics = metrics
    """RLlib's name for `metrics`. `shared_metrics.get()` gives the same object."""

    # Pulling

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if not self._started:
            self._start()
        item = self.node.pull()
        if type(item) is Signal and (item := driver.settle(self.node, item)) is DONE:
            raise StopIteration
        return item

    def take(self, n: int) -> list[T]:
        """Pull the next items into a list.

        An exception or Ctrl-C that cuts it short has the items so far as its attribute `taken`.

        Args:
            n: How many items to pull. The list is shorter if the stream ends.
        """
        items = itertools.islice(self, require_count("take's n", n, minimum=0))
        taken: list[T] = []
        try:
            taken.extend(items)
        except BaseException as error:
            vars(error)["taken"] = taken
            if taken:
                error.add_note(f"take({n}) had got {len(taken)}: see this exception's `taken`.")
            raise
        return taken

    def _start(self) -> None:
        self.check()
        driver.prepare(self.node)
        self._started = True

    def reseed(self, seed: int) -> None:
        """Start new random streams everywhere. This also seeds a plan that has no workers.

        It reaches the operators, the generators that steps hold, `shuffle`, the buffers, the
        workers and the algorithms inside the plan.

        Args:
            seed: The seed that all those streams are derived from.
        """
        driver.reseed(self.node, seed)

    def close(self) -> None:
        """End the threads and processes that the plan itself started.

        Garbage collection does so too. It also stops the algorithms inside the plan, except those
        that its steps only look at.
        """
        self.node.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Building

    def for_each(self, fn: Callable[[T], U]) -> "LocalIterator[U]":
        """The stream of what a function returns for each item.

        Args:
            fn: A function or operator of one item.
        """
        if isinstance(fn, queues.Enqueue):
            return LocalIterator(queues.Put(self.node, fn.channel))
        return LocalIterator(calls.ForEach(self.node, fn))

    def filter(self, fn: Callable[[T], Any]) -> "LocalIterator[T]":
        """The stream of the items that pass a test.

        After 100 rejections in a row, its branch of a `Concurrently` gives up its turn.

        Args:
            fn: A function or operator that returns true for an item to keep.
        """
        if isinstance(fn, Gate):
            return LocalIterator(calls.GateFilter(self.node, fn))
        return LocalIterator(calls.Filter(self.node, fn))

    def combine(self, fn: Callable[[T], Iterable[U]]) -> "LocalIterator[U]":
        """The stream of the items in each list that a function returns.

        Args:
            fn: A function or operator from one item to a list of any length.
        """
        return LocalIterator(calls.Combine(self.node, fn))

    def batch(self, n: int) -> "LocalIterator[list[T]]":
        """The stream of lists of consecutive items.

        Args:
            n: The length of each list. The last may be shorter.
        """
        return LocalIterator(regroup.Batch(self.node, n))

    def flatten(self) -> "LocalIterator[Any]":
        """The stream of the items in each list."""
        return LocalIterator(calls.Flatten(self.node))

    def shuffle(self, buffer_size: int, seed: int | None = None) -> "LocalIterator[T]":
        """The same items, in random order.

        Args:
            buffer_size: Each item is drawn from the next so many.
            seed: The seed of the order. By default it comes from the plan's.
        """
        return LocalIterator(regroup.Shuffle(self.node, buffer_size, seed))

    def transform(self, fn: Callable[[Iterator[T]], Iterable[U]]) -> "LocalIterator[U]":
        """The stream that a function makes of the whole iterator.

        A generator's state cannot be saved: after a restore it starts afresh, on the input that is
        left.

        Args:
            fn: A function from an iterator to an iterable, such as a generator function.
        """
        return LocalIterator(Transform(self.node, fn))

    def duplicate(self, n: int, max_lag: int = 1024) -> list["LocalIterator[T]"]:
        """Several streams of the same items, which cannot see each other's writes.

        Args:
            n: How many streams to make.
            max_lag: A stream that is this many items ahead of another waits for it.
        """
        readers: list[Copy] = []
        for _ in range(require_count("duplicate's n", n)):
            Copy(self.node, readers, require_count("max_lag", max_lag))
        return [LocalIterator(reader) for reader in readers]

    def union(self, *others: "LocalIterator[Any]", **options: Any) -> "LocalIterator[Any]":
        """`Concurrently([self, *others], **options)`.

        Args:
            *others: The other branches.
            **options: The keywords of `Concurrently`.
        """
        return Concurrently([self, *others], **options)

    def zip_with_source_actor(self) -> "LocalIterator[tuple[Any, T]]":
        """The stream of `(worker, item)`, with the worker that each item came from."""
        return LocalIterator(regroup.ZipWithSourceActor(self.node))

    def named(self, name: str) -> Self:
        """This stream, under a name that diagrams, profiles, errors and checkpoints use.

        Args:
            name: The name of its last step.
        """
        if not isinstance(name, str) or not name:
            raise PlanArgumentError(f"A stream's name must be some text, not {name!r}.")
        self.node.given_name = name
        return self

    # Looking and saving. Imported on use, so that workers start without it.

    def describe(self) -> str:
        """The plan as a text outline, as `print` shows it. It pulls and starts nothing."""
        from flowrl.flow.inspection import drawing

        return drawing.render(self.node, ".txt")

    __repr__ = describe

    def draw(self, path: str | os.PathLike[str] | None = None) -> str:
        """The plan as a diagram. It pulls and starts nothing, and needs no other program.

        Items flow down, and each branch is a column. Workers are blue, buffers amber, queues green,
        threads purple and broadcasts red, as are the arrows that read and write them. A dotted line
        joins a function to a resource that it refers to. An operator is shown with those arguments
        of its constructor that it keeps under the same name, unless they are at their default.

        Args:
            path: A file to write. Its suffix chooses the format: `.svg`, `.mmd` for Mermaid, `.dot`
                or `.gv` for DOT, and `.txt` for the outline.

        Returns:
            The diagram's text, which is SVG if there is no `path`.
        """
        from flowrl.flow.inspection import drawing

        return drawing.draw(self.node, path)

    def _repr_svg_(self) -> str:
        return str(self.draw())

    def to_mermaid(self) -> str:
        """The plan's diagram in the Mermaid language."""
        from flowrl.flow.inspection import drawing

        return drawing.render(self.node, ".mmd")

    def to_dot(self) -> str:
        """The plan's diagram in Graphviz's DOT language."""
        from flowrl.flow.inspection import drawing

        return drawing.render(self.node, ".dot")

    def profile(self, n: int) -> "Profile":
        """Pull items, and measure where the time goes. Profiling costs nothing when off.

        The result prints as a table. Each row has these keys, which are attributes too:

        - `name`, `where`: the operator, and the line that built it or `on the workers`.
        - `calls`: how often its function was called, or with no function how many items it gave.
        - `self_s`: the seconds spent in it but not in its inputs, summed over any workers.
        - `wait_s`: the seconds that the plan slept while it waited. One sleep may count for several
          rows.

        Under the table is the work done outside the plan's steps: the workers' time in the env and
        in the policy, and a learner thread's. The result's `notes` are the lines that the plan's
        parts add. Its `bottleneck` is a sentence that names an operator which takes over half of
        its process's time; failing that, a thread that is busy 80% of the time; failing that,
        whatever the plan spends most on.

        Args:
            n: How many items to pull.

        Returns:
            A list with a row for each operator, largest `self_s` first.
        """
        from flowrl.flow.inspection.profiling import profile

        n = require_count("profile's n", n)
        self._start()
        return profile(self.node, n)

    def check(self) -> None:
        """Raise `PlanError` if the plan is wired wrongly. The first pull does this by itself."""
        driver.check(self.node)

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write a checkpoint of the plan.

        It holds the state of every operator, the scheduler's position, the items on their way, the
        metrics, and the workers, buffers and queues that the plan uses. A `FlowWarning` names,
        once, what it leaves out.

        Args:
            directory: The checkpoint's folder. A checkpoint that is there is replaced atomically.

        Returns:
            That folder.
        """
        from flowrl.checkpoint.store import write_checkpoint
        from flowrl.flow.saving import plan_state

        return write_checkpoint(directory, {"plan": plan_state(self.node)})

    def restore(self, directory: str | os.PathLike[str]) -> None:
        """Go on from a checkpoint, or raise `CheckpointError` and change nothing.

        What a step holds, and how it is restored:

        - Modules, optimizers, schedulers, tensors, arrays and random generators are written into,
          so an optimizer keeps its parameters.
        - An object with `state_dict()` and `load_state_dict(state)` goes through those.
        - A number or text that has not changed since before the first pull is a setting: a newly
          built plan keeps its own value.
        - Data that came later is made again, also in a class that the step's code names.
        - Another stream, or an algorithm, is restored too.
        - The plan's workers, buffers, policies and their models are left to their owners.
        - Functions, classes, locks, files, loggers, and a list that a closure only appends to are
          left alone.

        Args:
            directory: A folder that `save` wrote for the same plan. Settings may differ; steps,
                names and wiring may not.
        """
        from flowrl.checkpoint.store import read_checkpoint
        from flowrl.flow.saving import load_plan_state

        state = read_checkpoint(directory)
        if "plan" not in state:
            raise CheckpointError(f"The checkpoint in {directory} holds no plan.")
        load_plan_state(self.node, state["plan"])


def Concurrently(
    ops: Sequence[LocalIterator[Any]],
    *,
    mode: str = "round_robin",
    output_indexes: Sequence[int] | None = None,
    round_robin_weights: Sequence[Weight] | None = None,
) -> LocalIterator[Any]:
    """One stream that takes turns among several branches.

    A branch that cannot move gives up its turn and its credit, so no burst follows: its buffer is
    warming up, its queue is full, or its filter has rejected 100 items. When no branch can move,
    the plan sleeps, and if none ever could, a `PlanError` says what each waits for. Once the output
    branches have ended, the others run to their end, unless they are known to be endless.

    Args:
        ops: The branches.
        mode: With `"round_robin"`, a branch that waits for a worker holds its turn, so ratios are
            exact and runs repeat. With `"async"`, whichever branch is ready goes next.
        output_indexes: The branches whose items it gives; by default, all. The others run, and
            their items are dropped.
        round_robin_weights: The most items that a round takes from each branch; by default, 1. A
            fraction builds up credit, so 0.25 is one item every fourth round. `"*"` takes what is
            ready, up to 100 items.
    """
    nodes = nodes_of(ops, "Concurrently")
    return LocalIterator(schedule(nodes, mode, output_indexes, round_robin_weights))


def Dequeue(queue: queue.Queue[Any] | Channel) -> LocalIterator[Any]:
    """A stream of the items of a queue.

    Any thread might fill the queue, so the stream never ends, and waits for as long as it takes.

    Args:
        queue: A `queue.Queue`, a `CircularBuffer`, or a `LearnerThread`'s `outqueue`.
    """
    return LocalIterator(queues.Get(queues.as_channel(queue)))


def nodes_of(streams: Sequence[LocalIterator[Any]], taker: str) -> list[Node]:
    """The nodes of `streams`, which must be a list of at least one `LocalIterator`."""
    if not isinstance(streams, list | tuple) or not streams:
        raise PlanArgumentError(f"{taker} takes a list of streams, not {streams!r}.")
    for stream in streams:
        if not isinstance(stream, LocalIterator):
            fix = "Gather it first" if hasattr(stream, "gather_sync") else "Wrap it in one"
            raise PlanArgumentError(
                f"{taker} needs a LocalIterator, not a {type(stream).__name__}. {fix}."
            )
    return [stream.node for stream in streams]
