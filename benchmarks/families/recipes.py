"""The recipes in examples/, each by the figures that its `main(seed)` gives."""

import contextlib
import runpy
import sys
from functools import partial
from pathlib import Path

from families.rows import Claim, cached

EXAMPLES = Path(__file__).parents[2] / "examples"
RETURN = {"return": "greedy return"}
FIGURES = {
    ("CartPole-v1", "ars"): RETURN | {"steps": "steps taken"},
    ("Pendulum-v1", "crossq"): RETURN,
    ("CartPole-v1", "dagger"): RETURN,
    ("Pendulum-v1", "gail"): RETURN | {"expert": "its expert's"},
    ("Seek", "maml"): {"maml": "return after one step", "fine_tuned": "that of the control"},
    ("Pendulum-v1", "mbpo"): RETURN,
    ("CartPole-v1", "pbt"): {"pbt": "the best member's return", "apart": "that of the control"},
    ("Road", "ppo_lagrangian"): {
        "lagrangian_return": "training return",
        "lagrangian_cost": "an episode's cost",
        "plain_return": "plain PPO's return",
        "plain_cost": "plain PPO's cost",
    },
    ("Pendulum-v1, no speed", "recurrent_beta_ppo"): RETURN,
}


@cached
def recipe_figures(name: str, seed: int) -> dict[str, float]:
    with contextlib.redirect_stdout(sys.stderr):
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](seed)


def figure(name: str, key: str, seed: int) -> float:
    return recipe_figures(name, seed)[key]


CLAIMS = [
    Claim(task, f"{name}.py", text, partial(figure, name, key))
    for (task, name), texts in FIGURES.items()
    for key, text in texts.items()
]
