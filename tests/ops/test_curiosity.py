"""`RND`: its bonus and its training against slow code."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

import flowrl as fl
from flowrl.testing import ScriptedMultiAgentEnv, check_restores, make_batch, run_operator

SMALL = {"fcnet_hiddens": [8]}


@pytest.fixture
def workers(real_workers):
    return real_workers(num_envs_per_worker=2)


def test_the_bonus_and_the_predictors_steps_are_the_papers(workers):
    fragments = fl.ParallelRollouts(workers).take(3)
    rnd = fl.RND(workers, 0.5, gamma=0.9, lr=0.01, sgd_minibatch_size=0, model=SMALL)
    target, predictor = copy.deepcopy((rnd.target, rnd.predictor))
    outputs, metrics = run_operator(rnd, fragments)
    adam = torch.optim.Adam(predictor.parameters(), 0.01)
    seen, returns, running = [], [], [0, 0]
    for fragment, output in zip(fragments, outputs, strict=True):
        seen += list(fragment["new_obs"])
        obs = (fragment["new_obs"] - np.mean(seen, 0)) / np.std(seen, 0)
        obs = torch.tensor(obs).clamp(-5, 5)
        errors = (predictor(obs) - target(obs)).square().mean(1)
        for row, error in enumerate(errors.tolist()):  # Sums go on from one episode to the next.
            running[row // 20] = 0.9 * running[row // 20] + error
            returns.append(running[row // 20])
        bonus = 0.5 * errors.detach().numpy() / np.std(returns)
        assert output["rewards"] == pytest.approx(1 + bonus, rel=1e-3)
        assert (fragment["rewards"] == 1).all()
        adam.zero_grad()
        errors.mean().backward()
        adam.step()
    assert metrics.info["custom_metrics"]["rnd_bonus"] == pytest.approx(bonus.mean(), rel=1e-3)


def test_what_was_seen_often_pays_less_than_what_is_new(workers):
    old, new = np.random.default_rng(0).normal(size=(2, 8, 4)).astype(np.float32)
    batches = [make_batch(new_obs=old)] * 100 + [make_batch(new_obs=np.vstack([old, new]))]
    outputs, _ = run_operator(fl.RND(workers, column="curiosity", lr=0.01), batches)
    assert (outputs[-1]["rewards"] == 1).all()
    assert outputs[-1]["curiosity"][8:].min() > 3 * outputs[-1]["curiosity"][:8].max() > 0


def test_it_resumes_exactly(workers, real_workers):
    fragments = fl.ParallelRollouts(workers).take(3)
    check_restores(lambda: fl.RND(real_workers(), sgd_minibatch_size=16, model=SMALL), fragments)


def test_it_takes_pictures_and_a_learner():
    screen = spaces.Box(0, 255, (8, 8, 3), np.uint8, seed=0)
    batch = make_batch(new_obs=[screen.sample() for _ in range(4)], rewards=[0] * 4)
    with fl.Learner(fl.PPOPolicy, screen, spaces.Discrete(2), seed=0) as learner:
        first, *_, last = run_operator(fl.RND(learner, model=SMALL), [batch] * 5)[0]
    assert (first["rewards"] > last["rewards"]).all() and (last["rewards"] > 0).all()


def test_it_pays_one_policy_of_several(real_workers):
    policies = dict.fromkeys("ab", fl.PPOPolicy)
    workers = real_workers(policies, lambda: ScriptedMultiAgentEnv({"a": [1, 1], "b": [1, 1]}))
    paid = next(fl.ParallelRollouts(workers).for_each(fl.RND(workers, policy_id="b")))
    assert (paid.policy_batches["a"]["rewards"] == 1).all()
    assert (paid.policy_batches["b"]["rewards"] > 1).all()
    with pytest.raises(fl.PlanError, match="one policy_id"):
        fl.RND(workers)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"coeff": -1}, "coeff"),
        ({"gamma": 2}, "gamma"),
        ({"model": {"use_lstm": True}}, "use_lstm"),
        ({"model": {"fcnet_hidden": [4]}}, "fcnet_hiddens"),
    ],
)
def test_bad_arguments(workers, arguments, message):
    with pytest.raises(fl.FlowError, match=message):
        fl.RND(workers, **arguments)
