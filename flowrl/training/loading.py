"""Making an algorithm, or only one of its policies, from a checkpoint."""

from typing import Any

import flowrl  # Its names import torch only when they are used.
from flowrl.checkpoint.store import Directory
from flowrl.data.batch import DEFAULT_POLICY_ID
from flowrl.policies.player import Player
from flowrl.training.stored_algorithm import StoredAlgorithm


def load(directory: Directory, **overrides: Any) -> "flowrl.Algorithm":
    """The algorithm in a checkpoint, ready to train on.

    Args:
        directory: A checkpoint, or a run folder, which stands for its latest checkpoint.
        **overrides: Settings to lay over the stored ones; nested ones are merged. They must bring
            whatever the algorithm was given as code, which no checkpoint holds.
    """
    return flowrl.Algorithm.load(directory, **overrides)


def load_policy(
    directory: Directory, policy_id: str = DEFAULT_POLICY_ID, **overrides: Any
) -> Player:
    """One policy of a checkpoint, to act with on the CPU. It makes no env and starts no process.

    Where torch is not installed, a built-in dense or recurrent policy loads and acts all the same.
    Any other then raises a `CheckpointError` that says why.

    Args:
        directory: A checkpoint, or a run folder, which stands for its latest checkpoint.
        policy_id: Which policy, if there are several.
        **overrides: Settings to lay over the policy's own, which needs torch. They must bring
            whatever the policy was given as code; a class of your own goes in as `policy=`.

    Returns:
        A player, with `compute_action`, `compute_actions` and `initial_state`. Where torch is
            installed, its `policy` is the `Policy`.
    """
    try:
        _ = flowrl.Policy, flowrl.Algorithm  # Torch, then the classes that a checkpoint may hold.
        from flowrl.training.checkpoint import read_algorithm
    except ImportError as error:
        lack = str(error)
    else:
        return read_algorithm(directory).player(policy_id, overrides)
    stored = StoredAlgorithm.read(directory, plain_only=True)
    return stored.numpy_player(policy_id, overrides, lack)
