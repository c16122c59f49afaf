"""The trials of a study, and Optuna's choice of the next and of those to prune.

The trials are plain data, from which Optuna's study is built anew. So one file, replaced all at
once, is all that a kill must leave whole.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from flowrl.errors import import_extra
from flowrl.experiments.space import Space
from flowrl.runtime.seeds import derived_seed
from flowrl.training.metric import Mode

_RANDOM_TRIALS = 10
_UNPRUNED_TRIALS = 5
_FIRST_PRUNED_MILESTONE = 2


@dataclass
class Trial:
    """One set of values, trained on one seed.

    Attributes:
        number: Its run folder is `trials/trial_NUMBER`.
        settings: Its values, by the dotted names of the search space.
        state: `"running"`, `"complete"`, `"pruned"` or `"failed"`.
        score: The metric at its end, if it is complete.
        error: Why it failed.
    """

    number: int
    settings: dict[str, Any]
    drawn: dict[str, Any] = field(repr=False)  # As Optuna has them.
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    score: float | None = None
    error: str | None = None
    milestones: list[tuple[int, float]] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return f"trial_{self.number}"


class Search:
    """TPE proposes, and a trial that falls below the median of the complete ones is pruned."""

    def __init__(self, space: Space, mode: Mode, seed: int, earlier: list[Trial]) -> None:
        optuna = self._optuna = import_optuna()
        self._space, self._seed = space, seed
        self._distributions = {path: entry.distribution(optuna) for path, entry in space.items()}
        self._study = optuna.create_study(
            direction={"max": "maximize", "min": "minimize"}[mode],
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _FIRST_PRUNED_MILESTONE),
        )
        self.trials: list[Trial] = []
        self._twins: list[Any] = []  # Optuna's.
        for trial in earlier:
            self._study.enqueue_trial(trial.drawn)
            self._twins.append(self._study.ask(self._distributions))
            self.trials.append(trial)
            for milestone, value in trial.milestones:
                self._twins[-1].report(value, milestone)
            if trial.state != "running":
                self.end(trial)

    def propose(self) -> Trial:
        number = len(self.trials)
        # Seeded for each trial, so that a resumed study does not draw its first ones again.
        self._study.sampler = self._optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS,
            multivariate=True,
            constant_liar=True,
            seed=derived_seed(self._seed, number) % 2**32,
        )
        self._twins.append(twin := self._study.ask(self._distributions))
        values = {path: entry.value(twin.params[path]) for path, entry in self._space.items()}
        self.trials.append(Trial(number, values, twin.params))
        return self.trials[-1]

    def is_behind(self, trial: Trial, milestone: int, value: float) -> bool:
        """Note a milestone's value, and say whether the trial should be pruned."""
        if not math.isfinite(value) or milestone in dict(trial.milestones):
            return False
        trial.milestones.append((milestone, value))
        self._twins[trial.number].report(value, milestone)
        return self._twins[trial.number].should_prune()

    def end(self, trial: Trial) -> None:
        """A failure counts as pruned. Optuna ignores a failed trial, and would try there again."""
        twin = self._twins[trial.number]
        if trial.state == "complete":
            self._study.tell(twin, trial.score)
        else:
            self._study.tell(twin, state=self._optuna.trial.TrialState.PRUNED)


def import_optuna() -> Any:
    optuna = import_extra("optuna", package="optuna", needed_for="Tuning")
    if optuna.logging.get_verbosity() == optuna.logging.INFO:  # It would announce every trial.
        optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
