"""The manual's REINFORCE is as short as it is said to be, and learns."""

import re
from pathlib import Path

import flowrl as fl

PAGE = Path(__file__).parents[2] / "docs" / "writing-your-own.md"


def test_reinforce_with_a_baseline_takes_at_most_25_lines_and_learns(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    (source,) = (block for block in blocks if "def reinforce_loss" in block)
    assert len(source.splitlines()) <= 25  # Blank ones too.
    exec(source, script := {})
    result = script["result"]
    assert result["episode_reward_mean"] >= 100  # Random play gets 22.
    assert "policy_loss" in result["learner"][fl.DEFAULT_POLICY_ID]

    code = {"policy": script["policy"], "execution_plan": script["reinforce_plan"]}
    with fl.Algorithm("CartPole-v1", **code, **script["settings"]) as first:
        first.train()
        first.save(tmp_path)
        with fl.load(tmp_path, **code) as second:
            assert second.train()["learner"] == first.train()["learner"]
