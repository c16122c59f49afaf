"""Registering the games without being the first to import Gymnasium, which takes a while."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_ENTRY_POINTS = {
    "flowrl/TicTacToe-v0": "flowrl.envs.games.boards:TicTacToe",
    "flowrl/ConnectFour-v0": "flowrl.envs.games.boards:ConnectFour",
    "flowrl/Knapsack-v0": "flowrl.envs.games.knapsack:Knapsack",
    "flowrl/BitFlip-v0": "flowrl.envs.games.bit_flip:BitFlip",
}
# Each task in torch: the id of its Gymnasium twin, its time limit, and the return that solves it.
_TENSOR_TASKS = {
    "CartPole": ("CartPole-v1", 500, 475.0),
    "Pendulum": ("Pendulum-v1", 200, None),
    "MountainCar": ("MountainCar-v0", 200, -110.0),
    "MountainCarContinuous": ("MountainCarContinuous-v0", 999, 90.0),
    "Acrobot": ("Acrobot-v1", 500, -100.0),
}
GYMNASIUM_TWINS = {f"flowrl/Tensor{task}-v0": twin for task, (twin, _, _) in _TENSOR_TASKS.items()}


def register_with_gymnasium() -> None:
    """Now if Gymnasium has been imported, and otherwise as soon as it is."""
    if gymnasium := sys.modules.get("gymnasium"):
        _register(gymnasium)
    else:
        sys.meta_path.insert(0, _RegisterAfterImport())


def _register(gymnasium: ModuleType) -> None:
    for env_id, entry_point in _ENTRY_POINTS.items():
        if env_id not in gymnasium.registry:
            # With no wrappers around it, what `make` gives has `get_state` and `current_player`.
            gymnasium.register(env_id, entry_point, order_enforce=False, disable_env_checker=True)
    for task, (_, limit, solved) in _TENSOR_TASKS.items():
        if (env_id := f"flowrl/Tensor{task}-v0") not in gymnasium.registry:
            gymnasium.register(
                env_id,
                "flowrl.envs.tensor.classic:by_name",
                kwargs={"task": task},
                max_episode_steps=limit,
                reward_threshold=solved,
                order_enforce=False,
                disable_env_checker=True,
            )


class _RegisterAfterImport:
    """An import hook for one use: Gymnasium has had no plugin mechanism since version 1."""

    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        if name != "gymnasium":
            return None
        finders: list = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, *where) for finder in finders)), None)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _register(module)

            spec.loader.exec_module = execute_and_register
        return spec
