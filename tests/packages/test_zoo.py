import re
from pathlib import Path

import pytest

from flowrl.cli.main import main

pytestmark = [pytest.mark.packages, pytest.mark.filterwarnings("ignore::flowrl.FlowWarning")]

EXAMPLE = Path(__file__).parents[2] / "examples" / "ppo-zoo.yml"


@pytest.mark.timeout(1200)
def test_the_zoos_settings_for_ppo_land_the_lunar_lander(tmp_path, capsys):
    run = str(tmp_path / "run")
    flags = ["--config", str(EXAMPLE), "--seed", "0", "--out", run]
    assert main(["train", "ppo", "LunarLander-v3", *flags]) == 0
    capsys.readouterr()
    assert main(["evaluate", run, "--episodes", "100"]) == 0
    assert float(re.search(r"episode_reward_mean +(\S+)", capsys.readouterr().out)[1]) >= 240
