"""What a server asks of a policy. Run as a script, it does so where `ABSENT` cannot be imported."""

import pickle
import sys
import warnings
from pathlib import Path

import gymnasium

ABSENT = "torch pydantic multiprocess yaml rich pygments threadpoolctl"


def answer(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def play(player, observations, agent=None):
    """Every way to ask, in an order that shows any memory and every random draw."""
    who, first = {"agent_id": agent}, observations[0]
    found = {"initial": player.initial_state()}
    for explore in (False, True):
        found[f"one by one, {explore=}"] = [
            player.compute_action(obs, explore, episode_start=step % 10 == 0, **who)
            for step, obs in enumerate(observations)
        ]
        agents = [agent] * len(observations)
        found[f"together, {explore=}"] = player.compute_actions(
            observations, explore, agent_ids=agents
        )
    state = 0.0 if found["initial"] is None else found["initial"] + 0.5
    found["own state"] = answer(player.compute_action, first, state=state, **who)
    found["bad observation"] = answer(player.compute_action, [1.0] * 99, **who)
    env = gymnasium.make("flowrl/Knapsack-v0")
    if hasattr(player, "search") and player.policy.action_space == env.action_space:
        found["search"] = tuple(player.search(env.reset(seed=0)[0], env, explore=True))
    return found


def serve(folder, options, *inputs):
    import flowrl

    with warnings.catch_warnings(record=True, action="always") as given:
        player = flowrl.load_policy(folder, **options)
    return play(player, *inputs) if inputs else [str(warning.message) for warning in given]


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys([*ABSENT.split(), *sys.argv[2:]]))  # Importing them fails.
    file = Path(sys.argv[1])
    requests = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps({name: answer(serve, *r) for name, r in requests.items()}))
