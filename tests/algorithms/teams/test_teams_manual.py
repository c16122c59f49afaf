"""What docs/cooperation.md says of the plan and the settings is true."""

import ast
import re
from pathlib import Path

import pytest

import flowrl as fl

PAGE = (Path(__file__).parents[3] / "docs" / "cooperation.md").read_text()


def defaults(algorithm):
    found = {}
    for key, value in algorithm.Config().to_dict().items():
        is_nested = isinstance(value, dict) and value
        found |= {f"{key}.{k}": v for k, v in value.items()} if is_nested else {key: value}
    return found


@pytest.mark.parametrize(
    ("algorithm", "like", "column"), [(fl.QMIX, fl.DQN, 1), (fl.MAPPO, fl.PPO, 2)]
)
def test_the_settings_table_has_each_default_that_differs(algorithm, like, column):
    rows = re.findall(r"^\| `(\S+)` \|(.*?)\|(.*?)\|", PAGE.split("## Settings")[1], re.MULTILINE)
    table = {
        row[0]: ast.literal_eval(row[column].strip(" `")) for row in rows if row[column].strip()
    }
    usual = defaults(like)
    assert table == {k: v for k, v in defaults(algorithm).items() if usual.get(k, ...) != v}


def test_the_printed_plan_is_the_real_one(crew):
    namespace = {"fl": fl}
    exec(re.search(r"def qmix_plan.*?(?=```)", PAGE, re.DOTALL)[0], namespace)
    with (
        fl.QMIX.unstarted(crew()) as real,
        fl.QMIX.unstarted(crew(), execution_plan=namespace["qmix_plan"]) as printed,
    ):
        assert printed.plan.describe() == real.plan.describe()
