"""A policy of the user's own gets all that a built-in one has."""

import copy
import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import flowrl as fl
from flowrl import fast
from flowrl.testing import ScriptedMultiAgentEnv, check_policy

pytestmark = pytest.mark.filterwarnings("error::flowrl.FlowWarning")
PENDULUM = spaces.Box(-8, 8, (3,)), spaces.Box(-2, 2, (1,))
QUICK = {"min_time_s_per_reporting": 0, "min_sample_timesteps_per_reporting": 0, "seed": 0}
ID = "default_policy"


def build(own, name, **settings):
    algorithm_class, env, code, usual = own.RUNS[name]
    return algorithm_class(env, **code, **usual | settings)


def transitions(rows=8, seed=0):
    obs, new_obs = np.random.default_rng(seed).normal(size=(2, rows, 3)).astype(np.float32)
    return fl.SampleBatch(obs=obs, new_obs=new_obs, actions=obs[:, :1] / 2, rewards=obs[:, 1])


def test_three_designs_run_on_two_workers_and_resume_in_a_new_process(
    own, own_source, run_script, tmp_path, flat
):
    expected = {}
    for name in own.RUNS:
        with build(own, name, num_workers=2, backend="inline") as algorithm:
            for _ in range(5):
                algorithm.train()
            algorithm.save(tmp_path / name)
            for _ in range(5):
                algorithm.train()
            paths, expected[name] = algorithm.fast_path()[ID], flat(algorithm).tolist()
            paths.pop("acting")
            assert set(paths.values()) == {None} or not fast.is_on(), name
    resumed = run_script(
        own_source
        + """
import json
found = {}
for name, (_, _, code, _) in RUNS.items():
    with fl.load(name, **code, backend="multiprocess" if name == "own policy" else "inline") as a:
        for _ in range(5):
            a.train()
        found[name] = np.concatenate(list(a.get_weights()["default_policy"].values()), axis=None)
print(json.dumps({name: weights.tolist() for name, weights in found.items()}))
"""
    )
    assert json.loads(resumed.stdout) == expected


@pytest.mark.ray
def test_it_runs_on_ray_as_inline(own, ray_cluster, flat):
    def trained(backend):
        with build(own, "own policy", num_workers=1, backend=backend) as algorithm:
            algorithm.train()
            algorithm.train()
            return flat(algorithm)

    np.testing.assert_allclose(trained("ray"), trained("inline"), atol=1e-5)


def test_named_updates_are_the_plain_loop(own):
    policy = own.Mine(*PENDULUM, {"critic_lr": 0.01, "aux_coeff": 0.3}, seed=0)
    plain = own.Mine(*PENDULUM, {"aux_coeff": 0.3}, seed=0)
    trained = [*plain.model.actor.parameters(), plain.model.log_std]
    critic = torch.optim.AdamW(plain.model.critic.parameters(), 0.01)
    actor = torch.optim.SGD(trained, 0.01, momentum=0.9)
    for step in range(1, 25):
        stats = policy.learn_on_batch(batch := transitions(seed=step))["learner_stats"]
        tensors = {name: torch.tensor(column) for name, column in batch.items()}
        critic.zero_grad()
        (loss := plain.critic_loss(tensors)).backward()
        critic.step()
        assert stats["critic_loss"] == stats["total_loss"] == pytest.approx(loss.item(), rel=1e-4)
        if step % 2 == 0:
            actor.zero_grad()
            (last := plain.actor_loss(tensors)[0]).backward()
            nn.utils.clip_grad_norm_(trained, 1.0)
            actor.step()
        assert step == 1 or stats["actor_loss"] == pytest.approx(last.item(), rel=1e-3)
    torch.testing.assert_close(policy.model.state_dict(), plain.model.state_dict())


def test_an_operator_runs_only_the_updates_that_it_names(own):
    with fl.Learner(own.Mine, *PENDULUM, seed=0) as learner:
        before = learner.get_weights()[ID]
        plan = fl.LocalIterator([transitions()] * 4)
        plan = plan.for_each(fl.TrainOneStep(learner, updates=["critic"]))
        plan.for_each(fl.UpdateTargetNetwork(learner, 8)).take(4)
        after = learner.get_weights()[ID]
        assert {k.split(".")[0] for k in after if (after[k] != before[k]).any()} == {"critic"}
        with pytest.raises(fl.ConfigError, match=r"no update 'critc'.*Did you mean 'critic'"):
            fl.TrainOneStep(learner, updates=["critc"])


def test_workers_get_only_the_part_that_acts_until_asked_for_more(own):
    with build(own, "own policy", num_workers=1, backend="inline") as algorithm:
        algorithm.train()
        (worker,), weights = algorithm.workers.remote_workers(), algorithm.get_weights()[ID]
        sent = worker.run(lambda w: w.behaviors[ID].weights.parameters)
        acting = [array for name, array in weights.items() if not name.startswith("critic")]
        assert np.array_equal(sent, np.concatenate(acting, axis=None))
        assert worker.run(lambda w: w.behaviors[ID].model.module.critic) is None
        np.testing.assert_equal(dict(worker.apply(lambda w: w.get_weights()[ID])), dict(weights))


def test_a_schedule_of_ones_own_follows_the_steps_sampled(own):
    with build(own, "own policy") as algorithm:
        found = [algorithm.train()["learner"][ID]["aux"] for _ in range(3)]
    assert found == pytest.approx([0.1 - 0.1 * steps / 1000 for steps in (64, 128, 192)])
    with pytest.raises(fl.ConfigError, match="aux_coeff should be a finite number"):
        build(own, "own policy", aux_coeff="high")
    with pytest.raises(fl.ConfigError, match="Did you mean 'aux_coeff'"):
        build(own, "own policy", aux_coef=1)


def test_a_second_learner_gives_the_update_of_one(own, flat):
    class Annealed(own.Mine):
        scale = 1.0

        def critic_loss(self, batch):
            return super().critic_loss(batch) + self.scale * self.model.critic[0].bias.sum()

        def after_update(self, stats):
            self.scale *= -2

    def trained(num_learners):
        settings = own.SMALL | {"policy": Annealed, "execution_plan": own.my_plan}
        with fl.Algorithm("Pendulum-v1", num_learners=num_learners, **settings) as algorithm:
            algorithm.train()
            algorithm.configure(gamma=0.1, aux_coeff=2.0)
            algorithm.train()
            algorithm.train()
            return flat(algorithm)

    np.testing.assert_allclose(trained(2), trained(1), atol=1e-4)


@pytest.mark.parametrize("name", ["own policy", "beta", "rnd"])
def test_act_serves_every_way_of_acting(own, name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    with build(own, name) as algorithm:
        algorithm.train()
        algorithm.save(tmp_path / "saved")
        policy = algorithm.get_policy()
        assert np.isfinite(algorithm.evaluate(1)["episode_reward_mean"])
    env = gymnasium.make(own.RUNS[name][1])
    observations = [env.reset(seed=seed)[0] for seed in range(5)]
    expected = np.array([algorithm.compute_action(obs) for obs in observations])
    loaded = fl.load_policy(tmp_path / "saved", policy=own.RUNS[name][2]["policy"])
    for actor in (algorithm, policy, loaded):
        np.testing.assert_allclose(actor.compute_actions(observations), expected, atol=1e-6)
    session = onnxruntime.InferenceSession(fl.export_onnx(policy, tmp_path / "policy.onnx"))
    (exported,) = session.run(None, {"obs": np.stack(observations)})
    np.testing.assert_allclose(exported, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["PPO", "A2C", "A3C", "IMPALA", "APPO"])
@pytest.mark.parametrize("model", ["BetaNet", "GRUNet", "Attention", "Privileged"])
def test_an_actor_critic_of_ones_own_trains_in_each_algorithm(own, name, model):
    env = {"BetaNet": "Pendulum-v1", "Privileged": own.HiddenSpeeds}.get(model, "CartPole-v1")
    policy = own.with_model(getattr(fl, f"{name}Policy"), getattr(own, model))
    settings = QUICK | {"train_batch_size": 40, "rollout_fragment_length": 40, "compile": False}
    settings |= {"num_workers": 1, "backend": "inline", "env_state": model == "Privileged"}
    settings |= {"PPO": {"num_sgd_iter": 1}, "APPO": {"circular_buffer_num_batches": 1}}.get(
        name, {}
    )
    with getattr(fl, name)(env, policy=policy, **settings) as algorithm:
        before = algorithm.get_weights()[ID]
        stats = algorithm.train()["learner"][ID]
        after = algorithm.get_weights()[ID]
    assert np.isfinite(list(stats.values())).all()
    assert [key for key in after if np.array_equal(after[key], before[key])] == []


@pytest.mark.parametrize("model", ["GRUNet", "Attention"])
def test_a_recurrent_model_is_unrolled_as_it_acted(own, model):
    policy_class = own.with_model(fl.PPOPolicy, getattr(own, model))
    settings = {"policy_config": {"model": {"max_seq_len": 7}}, "rollout_fragment_length": 60}
    with fl.WorkerSet("CartPole-v1", policy_class, seed=0, **settings) as workers:
        batch, policy = workers.local_worker().sample(), workers.get_policy()
    assert batch["terminateds"][:-1].any()
    tensors = {name: torch.tensor(column) for name, column in policy.prepare(batch).items()}
    found = policy.forward(tensors)[0].log_prob(tensors["actions"])
    np.testing.assert_allclose(found.detach(), batch["action_logp"], atol=1e-5)

    expected = []
    for row in range(60):
        if row % 7 == 0 or batch["t"][row] == 0:
            state = tensors["state_in"][row : row + 1]
        distribution, _, state = policy.model(tensors["obs"][row : row + 1], state)
        expected.append(distribution.log_prob(tensors["actions"][row]))
    parameters = list(policy.model.parameters())
    gradients = (torch.autograd.grad(x.sum(), parameters) for x in (found, torch.cat(expected)))
    torch.testing.assert_close(*gradients)


def constant_values(own, make, bias):
    workers = fl.Learner(
        own.with_model(fl.PPOPolicy, make), spaces.Box(-9, 9, (4,)), spaces.Discrete(2)
    )
    weights = {name: 0 * array for name, array in workers.get_weights()[ID].items()}
    workers.set_weights({ID: weights | {"net.2.bias": np.float32(bias)}})
    return workers


def test_each_value_head_has_its_own_rewards_and_discount(own):
    batch = fl.testing.make_batch(
        obs=np.zeros((3, 4)),
        new_obs=np.zeros((3, 4)),
        rewards=[1, 1, 1],
        curiosity=[0, 2, 4],
        terminateds=[False, True, False],
        t=[0, 1, 0],
        eps_id=[1, 1, 2],
    )
    with constant_values(own, own.TwoHeads, [0, 0, 10, 20]) as learner:
        curious = {"rewards": "curiosity", "gamma": 0.5, "lambda_": 1, "episodic": False}
        batch = fl.ComputeAdvantages(learner, **curious)(batch)
        assert "advantages" not in batch
        batch = fl.ComputeAdvantages(learner, gamma=0.9, lambda_=1)(batch)
        with pytest.raises(fl.DataError, match="no value head for 'curiosty'"):
            fl.ComputeAdvantages(learner, rewards="curiosty")(batch)
    np.testing.assert_allclose(batch["value_targets"], [[1.9, 4.5], [1, 9], [10, 14]], rtol=1e-6)
    np.testing.assert_allclose(batch["advantages"], [-8.1 - 15.5, -9 - 11, 0 - 6], rtol=1e-6)


def test_advantages_over_any_columns(own):
    batch = fl.testing.make_batch(cost=[1, 2], v=[3, 4], new_v=[4, 10])
    with fl.Learner(own.Mine, *PENDULUM) as learner:
        op = fl.ComputeAdvantages(learner, rewards="cost", values="v", gamma=0.5)
        assert op(batch)["cost_value_targets"].tolist() == [4.5, 7]
        assert op(batch)["cost_advantages"].tolist() == [1.5, 3]
        del batch["new_v"], batch["new_obs"]
        with pytest.raises(fl.DataError, match="Add the column 'new_v'"):
            op(batch)


def test_values_that_act_gave_are_bootstrapped_by_act(own):
    class Valuing(own.Gaussian):
        def act(self, obs, state, explore):
            return super().act(obs, state, explore)[0], {"v": obs.sum(1)}, state

    policy = own.with_model(own.Mine, lambda: Valuing(*PENDULUM))
    with fl.WorkerSet("Pendulum-v1", policy, rollout_fragment_length=1, seed=0) as workers:
        batch = fl.ComputeAdvantages(workers, values="v")(workers.local_worker().sample())
    assert batch["value_targets"] == pytest.approx(batch["rewards"] + 0.99 * batch["new_obs"].sum())


def test_a_critic_that_sees_more_bootstraps_from_the_next_state(own):
    policy = own.with_model(fl.PPOPolicy, own.Privileged)
    with fl.WorkerSet(
        own.HiddenSpeeds, policy, rollout_fragment_length=1, env_state=True
    ) as workers:
        batch = fl.ComputeAdvantages(workers)(workers.local_worker().sample())
        later = workers.get_policy().model.critic(torch.tensor(batch["new_env_state"])).item()
    assert batch["value_targets"] == pytest.approx([1 + 0.99 * later])


def test_a_users_categorical_obeys_the_action_mask():
    class Net(nn.Linear):
        def forward(self, obs):
            outputs = super().forward(obs)
            return torch.distributions.Categorical(logits=outputs[:, :3]), outputs[:, 3]

    class Own(fl.PPOPolicy):
        def make_model(self):
            return Net(3, 4)

    policy = Own(spaces.Dict(action_mask=spaces.MultiBinary(3)), spaces.Discrete(3, start=5))
    drawn = policy.compute_actions([{"action_mask": [1, 0, 1]}] * 200, explore=True)
    assert set(drawn) == {5, 7}


@pytest.mark.parametrize(
    ("base", "env", "make", "config"),
    [
        ("SimpleQ", "CartPole-v1", lambda own: own.mlp(4, 2), {}),
        ("DQN", "CartPole-v1", lambda own: own.mlp(4, 2), {"n_step": 2}),
        (
            "DQN",
            "CartPole-v1",
            lambda own: nn.Sequential(own.mlp(4, 6), nn.Unflatten(1, (2, 3))),
            {"num_atoms": 3},
        ),
        ("DQN", "CartPole-v1", lambda own: own.RecurrentQ(), {"model": {"max_seq_len": 4}}),
        ("SAC", "Pendulum-v1", lambda own: own.ActorAndCritics(2), {}),
        ("TD3", "Pendulum-v1", lambda own: own.ActorAndCritics(1), {}),
        ("AlphaZero", "flowrl/TicTacToe-v0", None, {"mcts_config": {"num_simulations": 2}}),
    ],
)
def test_networks_of_ones_own_in_the_other_algorithms(own, base, env, make, config):
    class Board(nn.Linear):
        def forward(self, obs):
            outputs = super().forward(obs)
            return torch.distributions.Categorical(logits=outputs[:, :9]), outputs[:, 9]

    class Own(getattr(fl, f"{base}Policy")):
        def make_model(self):
            return make(own) if make else Board(spaces.flatdim(self.observation_space), 10)

    check_policy(Own, env, policy_config=config, backend="inline")


@pytest.mark.parametrize("name", ["PPO", "SimpleQ", "DQN", "SAC", "TD3"])
def test_with_loss_replaces_the_loss_of_any_policy(name):
    def shrink(policy, batch):
        return sum(parameter.square().sum() for parameter in policy.model.parameters())

    actions = PENDULUM[1] if name in ("SAC", "TD3") else spaces.Discrete(2)
    policy_class = getattr(fl, f"{name}Policy").with_loss(shrink)
    policy = policy_class(PENDULUM[0], actions, {"model": {"fcnet_hiddens": [4]}})
    expected = shrink(policy, None).item()
    stats = policy.learn_on_batch(fl.SampleBatch(obs=transitions()["obs"]))["learner_stats"]
    assert stats["total_loss"] == pytest.approx(expected)


def test_a_learner_trains_draws_and_resumes_with_no_env(own, tmp_path, flat):
    class Cloning(fl.Policy):
        def make_model(self):
            return own.Gaussian(*PENDULUM)

        def loss(self, batch):
            return (self.model.actor(batch["obs"]) - batch["actions"]).square().mean()

    def plan_of(learner):
        rows = fl.SampleBatch(obs=transitions()["obs"], actions=transitions()["actions"])
        train = fl.LocalIterator([rows], repeat=True).for_each(fl.TrainOneStep(learner))
        return fl.StandardMetricsReporting(train, learner, {"timesteps_per_iteration": 80})

    config = {"lr": [[0, 0.02], [800, 0]], "observation_filter": "MeanStdFilter"}
    first, second = (fl.Learner(Cloning, *PENDULUM, policy_config=config, seed=s) for s in (0, 1))
    with first, second:
        plan, resumed = plan_of(first), plan_of(second)
        results = plan.take(3)
        plan.save(tmp_path)
        resumed.restore(tmp_path)
        results += plan.take(2)
        resumed.take(2)
        assert np.array_equal(flat(first), flat(second))
        assert "learner of Cloning" in plan.describe()
        mean = first.get_policy().filter.normalizer.mean
    assert mean == pytest.approx(transitions()["obs"].mean(0))
    assert [result["timesteps_total"] for result in results] == [80, 160, 240, 320, 400]
    stats = [result["learner"][ID] for result in results]
    assert stats[-1]["lr"] == pytest.approx(0.02 * (1 - 392 / 800))
    assert stats[-1]["total_loss"] < stats[0]["total_loss"] / 3
    with pytest.raises(fl.ConfigError, match="ParallelRollouts takes a WorkerSet"):
        fl.ParallelRollouts(first)


def test_a_scripted_policy_plays_its_function_and_is_not_trained(tmp_path):
    policies = {"a": None, "b": fl.scripted_policy(lambda obs: int(obs[0]) % 2)}
    code = {
        "env": lambda: ScriptedMultiAgentEnv({"a": [1] * 4, "b": [1] * 4}),
        "policies": policies,
    }
    with fl.PPO(**code, train_batch_size=8, num_sgd_iter=1, model={"fcnet_hiddens": [4]}) as ppo:
        assert list(ppo.train()["learner"]) == ["a"]
        rows = ppo.workers.local_worker().sample().policy_batches["b"]
        assert rows["actions"].tolist() == (rows["obs"][:, 0] % 2).tolist()
        ppo.save(tmp_path)
    with fl.load(tmp_path, **code) as loaded:
        assert loaded.compute_actions([[1.0], [2.0]], policy_id="b") == [1, 0]


def test_a_scripted_policy_speaks_in_the_envs_own_spaces():
    space = spaces.Dict(b=spaces.Box(-1, 1, (2,)), a=spaces.Discrete(3, start=4), seed=0)
    samples = [space.sample() for _ in range(5)]
    np.testing.assert_equal(
        fl.scripted_policy(copy.copy)(space, space).compute_actions(samples), samples
    )
    with pytest.raises(fl.DataError, match="action 2 is not in the space"):
        fl.scripted_policy(lambda obs: 2)(space, spaces.Discrete(2)).compute_actions(samples)


@pytest.mark.parametrize("lends_its_policy", [False, True])
@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_worker_samples_once_by_weights_of_its_own(num_workers, lends_its_policy):
    settings = {"num_workers": num_workers, "backend": "inline", "rollout_fragment_length": 30}
    config = {"model": {"fcnet_hiddens": []}}
    with fl.WorkerSet(
        "CartPole-v1", fl.PPOPolicy, policy_config=config, seed=0, **settings
    ) as workers:
        (worker,), before = workers.open_shards(), workers.get_weights()[ID]
        if lends_its_policy:
            workers.foreach_worker(lambda each: each.get_policy() and None)
        for action, bias in enumerate([[50, 0], [0, 50]]):
            weights = before | {"actor.layers.0.bias": np.float32(bias)}
            assert set(worker.sample(weights)["actions"]) == {action}
        stepped = {"actor.layers.0.bias": 50 * torch.tensor([1.0, 0], requires_grad=True)}
        assert set(worker.sample(before | stepped)["actions"]) == {0}
        assert set(worker.sample()["actions"]) == {0, 1}
        np.testing.assert_equal(dict(workers.get_weights()[ID]), dict(before))
        with pytest.raises(fl.FlowError, match=r"lack 'actor\.layers\.0\.weight'"):
            worker.sample({"bias": np.zeros(2)})
