"""Each recipe computes what its paper says: worked numbers, and slow reference code."""

import copy
from collections import Counter
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.distributions import Normal

import flowrl as fl
from flowrl.testing import make_batch, run_operator

ID = "default_policy"


def tensors(columns):
    return {name: torch.tensor(column) for name, column in columns.items()}


def test_random_search_steps_along_its_best_directions_over_the_spread_of_their_returns(recipe):
    policy = fl.Broadcast((np.zeros(3), np.ones((3, 1))))
    tries = [
        {"direction": direction, "returns": returns, "moments": np.array([[10], [20], [30]])}
        for direction, returns in zip(np.eye(3), [(9, 1), (8, 2), (1, 9)], strict=True)
    ]
    (result,), _ = run_operator(recipe("ars").Step(policy, lr=0.5, top=2), [tries])
    weights, moments = policy.value
    np.testing.assert_allclose(weights, [0.5, 0, -0.5])  # 0.5 × ±8 / (2 directions × a spread of 4)
    assert moments.ravel().tolist() == [31, 61, 91]
    assert result == {"timesteps_total": 30, "episode_reward_mean": 5}


def test_random_search_plays_the_broadcast_policy_on_normalised_observations(recipe):
    ars, weights = recipe("ars"), np.array([[0, 0, 0, 0], [0, 0, 1.0, 1.0]])
    centred, far_off = (np.array([[1.0] * 4, [mean] * 4, [mean**2 + 1] * 4]) for mean in (0, 9))
    (balanced, seen), (always_left, _) = (ars.play(weights, m, seed=0) for m in (centred, far_off))
    assert always_left < 15 < 200 < balanced
    assert seen[0].tolist() == [balanced] * 4


def test_crossq_equals_a_plain_torch_loop(recipe, vector):
    # Batch norm leaves some biases no gradient, and a tiny epsilon would blow its rounding up.
    settings = {"critic_width": 8, "fixed_alpha": 0.2, "adam_epsilon": 1e-3}
    with recipe("crossq").build(rollout_fragment_length=16, **settings) as algo:
        policy, batch = algo.get_policy(), algo.workers.local_worker().sample()
    batch["terminateds"][::3] = True
    rows, model = tensors(policy.prepare(batch.copy())), copy.deepcopy(policy.model).train()
    optimizers = {
        name: torch.optim.Adam(part.parameters(), 1e-3, (0.5, 0.999), eps=1e-3)
        for name, part in [("critic", model.critics), ("actor", model.actor)]
    }

    def draw(obs, noise):
        mean, log_std = model.actor(obs).chunk(2, 1)
        u = mean + log_std.exp() * noise
        log_prob = Normal(mean, log_std.exp()).log_prob(u) - (1 - u.tanh() ** 2).log()
        return u.tanh(), log_prob

    def descend(name, loss):
        model.zero_grad()
        loss.backward()
        optimizers[name].step()

    stepped = []
    for _ in range(12):  # Long enough for the fast path to take over.
        before = vector(policy.model.actor)
        for update in policy.updates.values():
            update(rows)
        stepped.append(not np.array_equal(before, vector(policy.model.actor)))

        later, log_prob = (x.detach() for x in draw(rows["new_obs"], rows["next_noise"]))
        both = torch.cat([rows["obs"], rows["new_obs"]]), torch.cat([rows["actions"], later])
        one, two = (critic(*both) for critic in model.critics.train())
        soft = (torch.min(one, two)[16:].detach() - 0.2 * log_prob)[:, 0]
        target = rows["rewards"] + 0.99 * soft * ~rows["terminateds"]
        descend("critic", sum(0.5 * (q[:16, 0] - target).square().mean() for q in (one, two)))
        if stepped[-1]:
            actions, log_prob = draw(rows["obs"], rows["noise"])
            q = torch.min(*(critic(rows["obs"], actions) for critic in model.critics.eval()))
            descend("actor", (0.2 * log_prob - q).mean())

    assert sum(stepped) == 4
    torch.testing.assert_close(policy.model.state_dict(), model.state_dict(), rtol=0, atol=2e-5)
    assert getattr(policy, "target_model", None) is None


def test_dagger_labels_the_pupils_states_with_the_experts_actions(recipe):
    dagger, env = recipe("dagger"), gym.make("CartPole-v1")
    expert = fl.scripted_policy(dagger.balance)(env.observation_space, env.action_space)
    played = make_batch(obs=[[0, 0, 0.1, 0], [0, 0, -0.1, 0], [0, 0, 0.1, -1]], actions=[0, 1, 1])
    (labelled,), _ = run_operator(dagger.Label(expert), [played])
    assert labelled["actions"].tolist() == [1, 0, 0]
    assert set(labelled) == {"obs", "actions"}


def test_gail_pays_for_the_odds_that_a_row_is_the_experts(recipe):
    torch.manual_seed(0)
    rows = {"obs": np.zeros((2, 3), np.float32), "actions": np.float32([[1], [-1]])}
    op = recipe("gail").Discriminate(fl.SampleBatch(rows).rows([0]))
    own, shown = tensors(rows), {f"expert_{k}": v[[0, 0]] for k, v in tensors(rows).items()}
    is_expert = op.net(torch.cat([own["obs"], own["actions"]], 1))[:, 0].sigmoid()
    loss, outputs = op.loss(own | shown)
    torch.testing.assert_close(outputs["rewards"], -(1 - is_expert).log())
    torch.testing.assert_close(loss, -(1 - is_expert).log().mean() - is_expert[0].log())

    # The expert always does what the pupil does half the time: the best D is 2/3 there, else 0.
    paid, _ = run_operator(op, [fl.SampleBatch(rows, rewards=[7.0, 7.0])] * 50)
    np.testing.assert_allclose(paid[-1]["rewards"], [np.log(3), 0], atol=0.02)


def test_gail_never_sees_the_envs_reward(recipe, flat):
    def trained(sign):
        wrappers = [lambda env: gym.wrappers.TransformReward(env, lambda reward: sign * reward)]
        with recipe("gail").build(train_batch_size=64, env_wrappers=wrappers) as gail:
            gail.train()
            return flat(gail)

    np.testing.assert_array_equal(trained(1), trained(-1))


@pytest.fixture(scope="module")
def tasks(recipe):
    """MAML's policy, and four tasks' rows from two workers, each as (before, after)."""
    maml = recipe("maml")
    with maml.build(backend="inline") as algo:
        algo.train()
        pairs = fl.ParallelRollouts(algo.workers, mode="raw").for_each(maml.Adapt()).gather_sync()
        halves = [(pair.rows(slice(100)), pair.rows(slice(100, 200))) for pair in pairs.take(4)]
        return algo.get_policy(), halves


def test_each_worker_samples_its_own_task_by_its_own_adapted_weights(recipe, tasks):
    (policy, pairs), goals = tasks, []
    for pair in pairs:
        before, after = (tensors({k: half[k] for k in recipe("maml").COLUMNS}) for half in pair)
        own = dict(policy.model.named_parameters())
        for weights, rows in [(own, before), (policy.adapted(before), after)]:
            normal = torch.func.functional_call(policy.model, weights, rows["obs"])
            log_probs = normal.log_prob(rows["actions"]).sum(1)
            torch.testing.assert_close(log_probs, rows["action_logp"], rtol=0, atol=1e-4)

        # A reward is −|place − goal|, and |goal| is 1. So the goal solves a linear system.
        both = fl.concat_batches(pair)
        places, squares = both["new_obs"], both["rewards"] ** 2
        goal, (misfit,), *_ = np.linalg.lstsq(2 * places, (places**2).sum(1) + 1 - squares)
        assert misfit < 1e-6
        goals.append(tuple(goal.round(3)))
    assert len(set(goals)) == 4


def test_mamls_gradient_is_of_second_order(recipe, tasks):
    policy, (pair, *_) = tasks
    rows = tensors({k: fl.concat_batches(pair)[k] for k in recipe("maml").COLUMNS})
    model = copy.deepcopy(policy.model).double()
    start = torch.nn.utils.parameters_to_vector(model.parameters()).detach()

    def gain(weights, half):
        """The surrogate of one half of the rows, and its gradient."""
        torch.nn.utils.vector_to_parameters(weights, model.parameters())
        part = {name: column.double().chunk(2)[half] for name, column in rows.items()}
        log_probs = model(part["obs"]).log_prob(part["actions"]).sum(1)
        value = ((log_probs - part["action_logp"]).exp() * part["advantages"]).mean()
        gradient = torch.autograd.grad(value, list(model.parameters()))
        return value.item(), torch.nn.utils.parameters_to_vector(gradient)

    def after_a_step(weights):
        return gain(weights + 0.3 * gain(weights, 0)[1], 1)

    nudges = 1e-5 * torch.eye(len(start), dtype=torch.float64)[::6]
    slopes = [(after_a_step(start + h)[0] - after_a_step(start - h)[0]) / 2e-5 for h in nudges]
    found = torch.autograd.grad(-policy.loss(rows), list(policy.model.parameters()))
    np.testing.assert_allclose(torch.nn.utils.parameters_to_vector(found)[::6], slopes, atol=1e-4)
    first_order = after_a_step(start)[1][::6]
    assert np.abs(first_order.numpy() - slopes).max() > 1e-2


def test_mbpo_imagines_the_steps_that_its_models_have_learned(recipe):
    rng, mbpo = np.random.default_rng(0), recipe("mbpo")

    def stepped(obs, actions):
        return {"new_obs": obs + 0.5 * actions, "rewards": obs[:, 0] - actions[:, 0]}

    obs, actions = (rng.uniform(-2, 2, (64, size)).astype(np.float32) for size in (3, 1))
    real = fl.SampleBatch(stepped(obs, actions), obs=obs, actions=actions)
    torch.manual_seed(0)
    with mbpo.build() as algo:
        op = mbpo.Imagine(algo.workers)
        rows = tensors(dict(real))
        mean, log_std = op.models(rows["obs"], rows["actions"])
        truth = torch.cat([0.5 * rows["actions"].expand(-1, 3), rows["rewards"][:, None]], 1)
        surprise = -Normal(mean, log_std.exp()).log_prob(truth).mean() - np.log(2 * np.pi) / 2
        torch.testing.assert_close(op.loss(rows)[0], surprise)
        (first, *_, last), _ = run_operator(op, [real] * 300)

    def error(imagined):
        wanted = stepped(obs, imagined["actions"])
        return max(np.abs(imagined[name] - wanted[name]).mean() for name in wanted)

    assert error(last) < 0.15 < 0.5 < error(first)
    assert np.abs(last["actions"] - actions).mean() > 0.5  # They are the policy's own.


def test_mbpo_takes_ten_updates_a_step_and_one_in_twenty_on_real_rows(recipe):
    class Counting(fl.SACPolicy):
        seen = Counter()  # noqa: RUF012

        def prepare(self, batch):
            self.seen["real" if "eps_id" in batch else "imagined"] += 1
            return super().prepare(batch)

    quick = {"replay_buffer_config": {"learning_starts": 1}, "train_batch_size": 8}
    with recipe("mbpo").build(
        policy=Counting, min_sample_timesteps_per_reporting=1, **quick
    ) as algo:
        Counting.seen.clear()
        algo.plan.take(11)
        counters = algo.plan.metrics.counters
    assert (counters["num_steps_sampled"], counters["num_steps_imagined"]) == (11, 11 * 2 * 8)
    assert Counting.seen == {"real": 6, "imagined": 95}


def test_the_multiplier_is_a_pi_controller_that_stays_above_zero(recipe):
    def two_episodes(cost):
        advantages = {"rewards_advantages": [1.0, 1.0], "cost_advantages": [0.0, 1.0]}
        return fl.SampleBatch(advantages, eps_id=[0, 1], cost=[2.0 * cost, 0.0])

    op = recipe("ppo_lagrangian").PenalizeCost(limit=5, proportional=0.1, integral=0.02)
    batches, _ = run_operator(op, [two_episodes(cost) for cost in (0, 15, 5, 0, 10)])
    multipliers = [0, 1 + 0.2, 0.2, 0, 0.5 + 0.2]
    np.testing.assert_allclose(
        [b["advantages"] for b in batches], [[1, 1 - m] for m in multipliers]
    )


def test_the_cost_head_gets_the_discounted_costs_from_the_envs_info(recipe):
    with recipe("ppo_lagrangian").build(lambda_=1.0) as algo:
        batch = next(fl.ParallelRollouts(algo.workers).for_each(fl.ComputeAdvantages(algo.workers)))
        values = algo.get_policy().model.cost(torch.tensor(batch["obs"])).detach().numpy().ravel()
    costs = (batch["rewards"] > 1).reshape(-1, 25)
    returns = [[row[t:] @ 0.9 ** np.arange(25 - t) for t in range(25)] for row in costs]
    assert costs.any()
    np.testing.assert_allclose(batch["cost_advantages"], np.ravel(returns) - values, atol=1e-4)


def test_the_auxiliary_head_guesses_the_hidden_speed_along_sequences(recipe):
    with recipe("recurrent_beta_ppo").build(num_envs_per_worker=1, train_batch_size=256) as algo:
        batch = next(fl.ParallelRollouts(algo.workers).for_each(fl.ComputeAdvantages(algo.workers)))
        policy = algo.get_policy()
    model, guesses, state = policy.model, [], None
    for obs, step in zip(torch.tensor(batch["obs"]), batch["t"], strict=True):
        state = model.memory(obs, torch.zeros(32) if step == 0 else state)
        guesses.append(model.speed(state).item())

    start, end = (batch[name] @ [1, 1j] for name in ("obs", "new_obs"))
    np.testing.assert_allclose(batch["speed"], np.angle(end / start) / 0.05, atol=1e-3)
    rows = tensors(policy.prepare(batch.copy()))
    loss, stats = policy.loss(rows)
    error = np.square(guesses - batch["speed"]).mean()
    assert stats["speed_error"].item() == pytest.approx(error, rel=1e-4)
    assert (loss - fl.PPOPolicy.loss(policy, rows)[0]).item() == pytest.approx(error, rel=1e-4)


def test_adamw_trains_the_critic_at_a_rate_of_its_own(recipe):
    one_step = {"train_batch_size": 256, "num_sgd_iter": 1, "adam_epsilon": 1e-12}
    with recipe("recurrent_beta_ppo").build(lr=1e-3, critic_lr=0.02, **one_step) as algo:
        before = algo.get_weights()[ID]
        algo.train()
        after = algo.get_weights()[ID]
    for name, weights in before.items():  # Adam's first step is its rate, whatever the gradient.
        lr = 0.02 if name.startswith("critic") else 1e-3
        step = np.abs(after[name] - weights * (1 - 0.01 * lr))
        assert np.median(step) == pytest.approx(lr, rel=1e-3), name


def test_the_worst_member_takes_after_the_best_and_keeps_its_own_counters(recipe, flat, cleanup):
    pbt, sizes = recipe("pbt"), [64, 128, 256]
    members = [
        fl.PPO(config=pbt.SETTINGS, lr=n * 1e-6, seed=n, min_sample_timesteps_per_reporting=n,
               train_batch_size=n)
        for n in sizes
    ]  # fmt: skip
    for member in members:
        pbt.train(cleanup.enter_context(member))
    worst, middle, best = sorted(members, key=pbt.score)
    kept = [(flat(member), member.config.lr) for member in (middle, best)]
    run_operator(pbt.ExploitAndExplore(), [members])
    np.testing.assert_equal([(flat(member), member.config.lr) for member in (middle, best)], kept)
    np.testing.assert_array_equal(flat(worst), flat(best))
    assert worst.config.lr / best.config.lr in (0.5, 2)
    assert worst.train()["learner"][ID]["lr"] == pytest.approx(worst.config.lr)
    assert [one.last_result["timesteps_total"] // one.iteration for one in members] == sizes


def test_a_population_is_drawn_with_the_plan_of_each_member(recipe):
    with recipe("pbt").build() as plan:
        texts = Counter(ElementTree.fromstring(plan.draw()).itertext())
    assert (texts["TrainOneStep"], texts["ExploitAndExplore"]) == (4, 1)
