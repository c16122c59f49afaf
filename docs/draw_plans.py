"""Draws each algorithm's real plan into docs/pictures: `python docs/draw_plans.py`."""

from pathlib import Path

from flowrl.training.registry import algorithm_class

PICTURES = Path(__file__).parent / "pictures"
ENVS = dict.fromkeys(
    ["ppo", "a2c", "a3c", "impala", "appo", "simpleq", "dqn", "apex", "pqn"], "CartPole-v1"
) | dict.fromkeys(["sac", "td3", "tqc", "marwil", "iql"], "Pendulum-v1")
ENVS |= dict.fromkeys(["mappo", "qmix"], "flowrl.testing:ScriptedMultiAgentEnv")
SETTINGS = {"ppo": {"num_workers": 2}, "a2c": {"num_workers": 2}}


def picture(name: str) -> str:
    with algorithm_class(name).unstarted(ENVS[name], **SETTINGS.get(name, {})) as algorithm:
        return algorithm.plan.draw()


if __name__ == "__main__":
    for name in ENVS:
        path = PICTURES / f"{name}.svg"
        path.write_text(picture(name), encoding="utf-8")
        print(path)
