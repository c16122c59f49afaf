"""The nodes that take turns among several branches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from flowrl.errors import PlanArgumentError, did_you_mean
from flowrl.flow.node import Node
from flowrl.flow.signals import AGAIN, DONE, PATIENCE, Signal, merged

Weight = float | Literal["*"]

_WHOLE = 1 - 1e-9  # Ten credits of 0.1 must buy an item.


@dataclass(slots=True)
class Branch:
    node: Node
    weight: Weight
    is_output: bool
    credit: float = 0.0
    ended: bool = False


class Scheduler(Node):
    """Visits its branches in rounds, and takes from each as many items as it has credit for.

    When `holds_turn`, a branch that waits for a worker keeps its turn, so the ratio between
    branches is exact and a run repeats. Otherwise whichever branch is ready goes next.
    """

    title = "Concurrently"
    can_wait = True

    def __init__(self, branches: list[Branch], holds_turn: bool) -> None:
        super().__init__(*(branch.node for branch in branches))
        self.branches = branches
        self.holds_turn = holds_turn
        self.turn = 0
        self._gave_output = False  # In this round.
        self._moved = False  # In this round.
        self._silent_rounds = 0
        self._grant(branches[0])

    def pull(self) -> Any:
        waits: list[Signal] = []
        if self.turn:  # What the round's earlier branches wait for is not in `waits`.
            self._moved = True
        while True:
            branch = self.branches[self.turn]
            while branch.credit >= _WHOLE and not branch.ended:
                item = branch.node.pull()
                if type(item) is not Signal:
                    branch.credit -= 1
                    if branch.is_output:
                        self._gave_output = True
                        return item
                    self._moved = True
                elif item.certain and self.holds_turn and branch.weight != "*":
                    self._moved = True
                    return item
                else:
                    self._forfeit(branch, item, waits)
                    break
            self.turn = (self.turn + 1) % len(self.branches)
            verdict = self._end_round(waits) if self.turn == 0 else None
            self._grant(self.branches[self.turn])
            if verdict is not None:
                return verdict

    def _grant(self, branch: Branch) -> None:
        if branch.ended:
            return
        branch.credit = PATIENCE if branch.weight == "*" else branch.credit + branch.weight
        self._moved |= branch.credit < _WHOLE  # Saving up is progress too.

    def _forfeit(self, branch: Branch, signal: Signal, waits: list[Signal]) -> None:
        """Unspent credit lapses, so no burst follows a wait; enough stays to ask next round."""
        if branch.weight != "*":
            branch.credit = max(branch.credit - math.floor(branch.credit + 1e-9), 1 - branch.weight)
        if signal is DONE:
            branch.ended = self._moved = True
        elif signal is AGAIN:
            self._moved = True
        else:
            waits.append(signal)

    def _end_round(self, waits: list[Signal]) -> Signal | None:
        """The signal to give, or None to go on with another round."""
        gave_output, moved, blocked = self._gave_output, self._moved, waits[:]
        self._gave_output = self._moved = False
        waits.clear()
        if gave_output:
            self._silent_rounds = 0
            return None
        if self._finished():
            for branch in self.branches:
                branch.ended = True
            return DONE
        if moved:
            self._silent_rounds = (self._silent_rounds + 1) % PATIENCE
            return None if self._silent_rounds else AGAIN
        wait = merged(blocked)
        if self._silent_rounds and not wait.certain:  # Earlier rounds may have unblocked others.
            self._silent_rounds = 0
            return AGAIN
        return wait

    def _finished(self) -> bool:
        """Once the outputs have ended, the other branches run out, unless they never would."""
        return all(
            branch.ended or (not branch.is_output and branch.node.endless)
            for branch in self.branches
        )

    @property
    def endless(self) -> bool:
        return any(branch.is_output and branch.node.endless for branch in self.branches)

    def source_actor(self) -> Any:
        return self.branches[self.turn].node.source_actor()

    def settings(self) -> dict[str, Any]:
        return {"mode": "round_robin" if self.holds_turn else "async"}

    def input_labels(self) -> list[str]:
        return [self._label(branch) for branch in self.branches]

    def _label(self, branch: Branch) -> str:
        weight = branch.weight if branch.weight == "*" else f"{branch.weight:g}"
        notes = [f"weight {weight}"] if self.holds_turn else []
        return ", ".join(notes if branch.is_output else [*notes, "output dropped"])

    def state_dict(self) -> dict[str, Any]:
        return {
            "turn": self.turn,
            "round": [self._gave_output, self._moved, self._silent_rounds],
            "branches": [[branch.credit, branch.ended] for branch in self.branches],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.turn = state["turn"]
        self._gave_output, self._moved, self._silent_rounds = state["round"]
        for branch, saved in zip(self.branches, state["branches"], strict=True):
            branch.credit, branch.ended = saved


def schedule(
    nodes: Sequence[Node],
    mode: str,
    output_indexes: Sequence[int] | None,
    weights: Sequence[Weight] | None,
) -> Scheduler:
    """The scheduler that `Concurrently`'s arguments ask for, once they are checked."""
    modes = ("round_robin", "async")
    if mode not in modes:
        raise PlanArgumentError(
            f"mode must be one of {modes}, not {mode!r}.{did_you_mean(mode, modes)}"
        )
    if mode == "async" and weights is not None:
        raise PlanArgumentError("round_robin_weights needs mode='round_robin'.")
    outputs = _checked_outputs(output_indexes, len(nodes))
    branches = [
        Branch(node, weight, index in outputs)
        for index, (node, weight) in enumerate(
            zip(nodes, _checked_weights(weights, len(nodes)), strict=True)
        )
    ]
    return Scheduler(branches, holds_turn=mode == "round_robin")


def _checked_outputs(indexes: Sequence[int] | None, count: int) -> Sequence[int]:
    if indexes is None:
        return range(count)
    if not isinstance(indexes, list | tuple | set | range):
        raise PlanArgumentError(f"output_indexes takes a list: write output_indexes=[{indexes!r}].")
    if not indexes:
        raise PlanArgumentError(
            "output_indexes=[] would never give an item. Name at least one branch, "
            f"as in output_indexes=[{count - 1}], or leave it out."
        )
    for index in indexes:
        if not isinstance(index, Integral) or not 0 <= int(index) < count:
            raise PlanArgumentError(
                f"output_indexes holds {index!r}, but the branches are numbered 0 to {count - 1}."
            )
    return indexes


def _checked_weights(weights: Sequence[Weight] | None, count: int) -> Sequence[Weight]:
    if weights is None:
        return [1] * count
    weights = weights.tolist() if isinstance(weights, np.ndarray) else weights
    if not isinstance(weights, list | tuple) or len(weights) != count:
        raise PlanArgumentError(
            f"round_robin_weights needs a list of {count} weights, one a branch, not {weights!r}."
        )
    for weight in weights:
        if weight != "*" and not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
            raise PlanArgumentError(
                f"Each of round_robin_weights must be a positive number or '*', not {weight!r}."
            )
    return weights
