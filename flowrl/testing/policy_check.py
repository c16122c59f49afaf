"""`check_policy`: the promises that flowrl makes of a policy, tried on one."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flowrl.data.batch import SampleBatch, by_policy
from flowrl.errors import FlowWarning
from flowrl.testing.operators import first_difference, through_checkpoint

_UPDATES = 6
_ROWS = 32


def check_policy(
    policy_class: type,
    env: Any,
    *,
    policy_config: Mapping[str, Any] | None = None,
    for_each: Callable[[SampleBatch], SampleBatch] | None = None,
    **settings: Any,
) -> None:
    """Check a policy class, or raise an `AssertionError` that names its fault.

    The policy must train every parameter, act alike on the driver and on a worker, have the same
    gradients on the fast path as in plain torch, and resume exactly.

    Args:
        policy_class: The subclass of `Policy`.
        env: The env to sample from, in any form that a `WorkerSet` takes.
        policy_config: The policy's settings.
        for_each: A function from a batch to a batch, to add the columns that the plan would.
        **settings: Settings of the `WorkerSet`, which by default has one worker and the seed 0.
    """
    from flowrl.ops.returns import ComputeNStepReturns  # These import torch.
    from flowrl.ops.teams import JoinAgents
    from flowrl.workers.worker_set import WorkerSet

    settings = {"num_workers": 1, "rollout_fragment_length": _ROWS, "seed": 0} | settings
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This way of exploring", FlowWarning)
        workers = WorkerSet(env, policy_class, policy_config=policy_config, **settings)
    with workers:
        policy, (worker, *_) = workers.get_policy(), workers.open_shards()
        first = policy.get_weights()
        batches: list[Any] = []
        join = JoinAgents(workers) if policy.needs_joint_batches else lambda batch: [batch]
        while len(batches) < _UPDATES:
            for batch in join(sampled := worker.sample()):
                (rows,) = by_policy(ComputeNStepReturns(workers)(batch)).values()
                batches.append(for_each(rows) if for_each else rows)
                _train(policy, batches[-1])
                workers.sync_weights()
        _check_trains_all(policy, first)
        (seen,) = by_policy(sampled).values() if policy.needs_joint_batches else batches[-1:]
        _check_acts_alike(policy, worker, seen)
        (spec,) = workers.policy_map.specs.values()
        build = functools.partial(spec.build, workers.seed)
        _check_gradients(build, batches)
        _check_resumes(build, batches)


def _train(policy: Any, batch: SampleBatch) -> None:
    if not policy.updates:
        return
    policy.set_timestep(policy.steps_trained)
    policy.learn_on_batch(batch.copy(), max(update.every for update in policy.updates.values()))
    if policy.has_target:
        policy.update_target()


def _check_trains_all(policy: Any, first: Mapping[str, np.ndarray]) -> None:
    now = policy.get_weights()
    still = [
        name
        for name, parameter in policy.model.named_parameters()
        if parameter.requires_grad and np.array_equal(first[name], now[name])
    ]
    if still:
        raise AssertionError(
            f"{type(policy).__name__} does not train {still}: after {_UPDATES} batches they have "
            "not moved. Each needs a loss that depends on it, and a place in that update's "
            "optimizer. Mark those that are meant to stay with requires_grad_(False)."
        )


def _check_acts_alike(policy: Any, worker: Any, batch: SampleBatch) -> None:
    if not policy.updates:
        return
    obs, state = batch[SampleBatch.OBS], batch.get(SampleBatch.STATE_IN)
    features = policy.observations.features(obs)
    normalizer = policy.filter and policy.filter.normalizer
    columns = {"obs": normalizer(features) if normalizer else features}
    columns |= {} if state is None else {"state": state}
    act = policy.act_function()
    own = policy.infer(
        lambda rows: act(policy.model, rows["obs"], rows.get("state"), False)[0], columns
    )
    theirs = worker.run(_act_greedily, obs, state)
    if not np.allclose(own.reshape(theirs.shape), theirs, rtol=1e-3, atol=1e-4):
        raise AssertionError(
            f"{type(policy).__name__} does not act alike on the driver and on a worker. Without "
            "exploring, its model must draw nothing, and depend only on its parameters, its "
            "buffers and its attributes that are numbers, arrays or tensors."
        )


def _act_greedily(worker: Any, obs: np.ndarray, state: np.ndarray | None) -> np.ndarray:
    (behavior,) = worker.behaviors.values()
    if hasattr(behavior, "act_without_search"):
        return behavior.act_without_search(obs, False)
    return behavior.act(obs, state, False, range(len(obs)))[0]


def _check_gradients(build: Callable[..., Any], batches: list[SampleBatch]) -> None:
    policies = build(compile=False), build(compile=True)
    for batch in batches:
        rows = batch.rows(slice(min(len(other["obs"]) for other in batches)))  # Of one shape.
        found = []
        for policy in policies:
            columns = policy.prepare(rows.copy())
            found.append({n: u.gradients(columns)[0] for n, u in policy.updates.items()})
            _train(policy, rows)
        for name, plain in found[0].items():
            if np.linalg.norm(found[1][name] - plain) > 1e-3 * np.linalg.norm(plain) + 1e-6:
                raise AssertionError(
                    f"The gradient of {type(policies[0]).__name__}'s {name!r} differs between two "
                    "policies of one seed, one with compile=True and one without. Unless its loss "
                    "reads what both share, such as a global that it changes, that is a fault of "
                    "flowrl's: set compile=False."
                )
        for policy in policies:  # So that rounding errors do not add up.
            policy.set_weights(policies[0].get_weights())


def _check_resumes(build: Callable[..., Any], batches: list[SampleBatch]) -> None:
    whole, half = build(), len(batches) // 2
    for batch in batches[:half]:
        _train(whole, batch)
    state, unsaved = through_checkpoint(whole.state_dict()), whole.unsaved()
    for batch in batches[half:]:
        _train(whole, batch)
    resumed = build()
    resumed.load_state_dict(state)
    for batch in batches[half:]:
        _train(resumed, batch)
    difference = first_difference(resumed.get_weights(), whole.get_weights(), "")
    if difference or unsaved:
        advice = "Keep all that changes in attributes of the policy or its model, not in globals."
        raise AssertionError(
            f"{type(whole).__name__} does not resume exactly: "
            + (f"a checkpoint cannot hold its {unsaved}." if unsaved else f"{difference}\n{advice}")
        )
