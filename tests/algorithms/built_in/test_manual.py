"""What the manual says of the algorithms is true: its features, plans and diagrams."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from torch import nn

import flowrl as fl
from flowrl.algorithms.impala import actor_learner_plan
from flowrl.training.registry import algorithm_class

DOCS = Path(__file__).parents[3] / "docs"
PRINTED_PLANS = {"ppo": "policy-gradients", "dqn": "q-learning"}


def first_feature_table():
    """Its cells by feature and algorithm. A column may stand for several algorithms."""
    table = re.search(r"^\| Feature .*\n(?:\|.*\n)+", (DOCS / "algorithms.md").read_text(), re.M)
    lines = (line.split("|")[1:-1] for line in table[0].splitlines())
    (_, *columns), _, *rows = ([cell.strip() for cell in line] for line in lines)
    return {
        (feature, name): cell
        for feature, *marks in rows
        for names, cell in zip(columns, marks, strict=True)
        for name in names.split(", ")
    }


BOX = spaces.Box(-1, 3, (2,), np.float64)
CHOICES = spaces.Tuple([spaces.MultiDiscrete([[2, 3]]), spaces.MultiBinary(2)])
GOALS = spaces.Dict(achieved_goal=BOX, desired_goal=BOX)
FEATURES = {
    "Discrete actions": {"actions": spaces.Discrete(3, start=-1)},
    "Bounded Box actions": {"actions": BOX},
    "Unbounded Box actions": {"actions": spaces.Box(0, np.inf, (2,))},
    "Multi-discrete or mixed actions": {"actions": spaces.Dict(how=CHOICES, far=BOX)},
    "Nested observations": {"observations": spaces.Dict(z=CHOICES, a=BOX)},
    "Action masks": {
        "observations": spaces.Dict(action_mask=spaces.MultiBinary(4), obs=BOX),
        "actions": spaces.Discrete(4),
    },
    "Images": {"observations": spaces.Box(0, 255, (8, 8, 3), np.uint8)},
    "LSTM": {"model": {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}},
    "Your own model": {"model": {"custom_model": nn.Linear(3, 5)}},
    "Observation filter": {"observation_filter": "MeanStdFilter"},
    "Hindsight replay": {"observations": GOALS, "hindsight": {}},
    "gSDE": {"actions": BOX, "model": {"use_sde": True}},
    "Several agents": {"pair": True, "policies": ["a", "b"]},
    "Several learners": {"num_learners": 2, "backend": "multiprocess"},
}
TABLE = first_feature_table()
# The page says that all algorithms have the features that have no row.
CELLS = {(feature, name): "✓" for feature in FEATURES for _, name in TABLE} | TABLE


def cells(works):
    for (feature, name), cell in CELLS.items():
        if cell.startswith("✓") == works:
            starts_processes = works and feature == "Several learners"
            yield pytest.param(feature, name, marks=[pytest.mark.slow] * starts_processes)


@pytest.mark.filterwarnings("ignore:The env paid")
@pytest.mark.parametrize(("feature", "name"), list(cells(works=True)))
def test_a_ticked_feature_trains_every_weight(small, feature, name):
    has_n_step = "n_step" in getattr(fl, name).Config.names()
    footnote = {"n_step": 1} if has_n_step and CELLS[feature, name].endswith("¹") else {}
    algorithm = small(name, **FEATURES[feature], **footnote)
    before = algorithm.get_weights()
    for _ in range(4):
        result = algorithm.train()
    assert np.isfinite(algorithm.evaluate(2)["episode_reward_mean"])
    for policy_id, weights in algorithm.get_weights().items():
        assert np.isfinite(list(result["learner"][policy_id].values())).all()
        assert [
            key for key in weights if np.array_equal(weights[key], before[policy_id][key])
        ] == []


def test_the_filter_reaches_every_worker(small, name):
    every_800_steps = {"num_workers": 2, "min_sample_timesteps_per_reporting": 800}
    algorithm = small(
        name, observation_filter="MeanStdFilter", rollout_fragment_length=100, **every_800_steps
    )
    for _ in range(2):
        algorithm.train()
    for normalizer in algorithm.workers.foreach_worker(
        lambda w: w.behaviors["default_policy"].normalizer
    ):
        assert normalizer.mean == pytest.approx([0.5] * 3, abs=0.5)


@pytest.mark.parametrize(("feature", "name"), list(cells(works=False)))
def test_any_other_is_refused_and_names_the_algorithms_that_have_it(small, feature, name):
    with pytest.raises(fl.ConfigError) as refusal:
        small(name, **FEATURES[feature])
    if "action" in feature.lower():
        able = [other for (row, other), cell in CELLS.items() if row == feature and cell == "✓"]
        assert set(able) <= set(re.findall(r"\w+", str(refusal.value)))


LINE_LIMITS = {
    "a3c": 9,
    "simpleq": 30,
    "impala": 38,
    "appo": 38,
    "ppo": 39,
    "a2c": 41,
    "dqn": 65,
    "apex": 108,
}


@pytest.mark.parametrize(("key", "page"), PRINTED_PLANS.items())
def test_a_printed_plan_is_the_real_one(key, page):
    source = re.search(rf"^def {key}_plan.*\n(?: .*\n)+", (DOCS / f"{page}.md").read_text(), re.M)
    exec(source[0], printed_plans := {"fl": fl})
    build = algorithm_class(key).unstarted
    with (
        build("CartPole-v1") as real,
        build("CartPole-v1", execution_plan=printed_plans[f"{key}_plan"]) as printed,
    ):
        assert printed.plan.describe() == real.plan.describe()


@pytest.mark.parametrize(("key", "limit"), LINE_LIMITS.items())
def test_a_plan_is_at_most_half_as_long_as_rllibs(key, limit):
    source = inspect.getsource(algorithm_class(key).execution_plan)
    if "actor_learner_plan" in source:
        source += inspect.getsource(actor_learner_plan)
    lines = [line for line in map(str.strip, source.splitlines()) if line[:1] not in '#"']
    assert len(lines) <= limit / 2


def test_the_pictures_are_up_to_date():
    """If not, run `python docs/draw_plans.py`."""
    script = runpy.run_path(str(DOCS / "draw_plans.py"))
    for key in script["ENVS"]:
        assert (DOCS / "pictures" / f"{key}.svg").read_text("utf-8") == script["picture"](key), key
