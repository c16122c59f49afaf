"""`ReadDataset`: the order of rows, streaming, returns, and recordings of the first release."""

import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import flowrl as fl

VERSION_1 = Path(__file__).parent / "version_1"
held_and_streamed = pytest.mark.parametrize("max_bytes", [1 << 20, 400], ids=["held", "streamed"])


def numbers(stream, batches):
    return np.concatenate([batch["obs"][:, 0] for batch in stream.take(batches)]).astype(int)


@held_and_streamed
@pytest.mark.parametrize("files", [1, 10])
def test_each_epoch_has_every_row_once_in_a_new_order(learner, rows, max_bytes, files):
    for start in range(0, 100, size := 100 // files):
        fl.write_batch(f"data/{start}.safetensors", rows(size, start))
    stream = fl.ReadDataset(learner(), "data", 30, max_bytes=max_bytes)
    epochs = numbers(stream, 10).reshape(3, 100)
    assert (np.sort(epochs) == np.arange(100)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert np.mean(np.diff(epochs) == 1) < 0.15
    batch = next(stream)
    assert set(batch) == {"obs", "actions"} and (batch["actions"] == batch["obs"][:, 0] % 3).all()


def test_columns_can_be_named(learner, rows):
    fl.write_batch("data/0.npz", rows(cost=2 * np.arange(8)))
    batch = next(fl.ReadDataset(learner(), "data", 8, columns=["obs", "cost"]))
    assert set(batch) == {"obs", "cost"} and (batch["cost"] == 2 * batch["obs"][:, 0]).all()


@pytest.mark.parametrize("files", [1, 40])
def test_a_dataset_twenty_times_the_limit_is_never_in_memory(learner, files):
    limit, count = 1 << 20, 5120
    for part in np.split(np.arange(count), files):
        wide = np.tile(np.float32(part)[:, None], 1024)
        fl.write_batch(f"data/{part[0]}.safetensors", fl.SampleBatch(wide=wide))
    stream = fl.ReadDataset(learner(), "data", 32, columns=["wide"], max_bytes=limit)
    tracemalloc.start()
    try:
        seen = [next(stream)["wide"][:, -1].copy() for _ in range(count // 32)]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (np.sort(np.concatenate(seen)) == np.arange(count)).all()
    assert limit / 2 < peak < 3 * limit


def test_a_streamed_file_that_changes_is_named(learner, rows):
    for number in range(4):
        fl.write_batch(f"data/{number}.npz", rows())
    stream = fl.ReadDataset(learner(), "data", 8, max_bytes=200)
    next(stream)
    fl.write_batch("data/2.npz", rows(start=1))
    with pytest.raises(fl.DataError, match=r"2\.npz has changed since training began"):
        stream.take(12)


def test_resuming_on_a_dataset_that_has_grown_warns_and_trains_on(build, rows):
    fl.write_batch("data/0.npz", rows(20))
    (bc := build("BC")).train()
    bc.save("checkpoint")
    fl.write_batch("data/1.npz", rows())
    with pytest.warns(fl.FlowWarning, match="has changed since the checkpoint"):
        resumed = fl.load("checkpoint")
    with resumed:
        assert resumed.train()["timesteps_total"] == 16


@held_and_streamed
def test_the_filter_is_fitted_to_all_rows_before_training(build, rows, max_bytes):
    for start in (0, 50):
        fl.write_batch(f"data/{start}.safetensors", rows(50, start))
    bc = build("BC", observation_filter="MeanStdFilter", input_max_bytes=max_bytes)
    for _ in range(2):
        scaled = bc.get_policy().filter.normalizer(rows(100)["obs"])
        assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1), abs=0.01)
        bc.train()


@held_and_streamed
@pytest.mark.parametrize("has_new_obs", [True, False])
def test_returns_follow_episodes_through_files_in_any_order(learner, rows, max_bytes, has_new_obs):
    """Of three episodes, one terminates, one is truncated, and the last one's record just stops."""
    rng, at = np.random.default_rng(0), np.arange(30)
    whole = rows(30, rewards=rng.standard_normal(30, np.float32), eps_id=at // 10, t=at % 10)
    whole["terminateds"], whole["truncateds"] = at == 9, at == 19
    if not has_new_obs:
        del whole["new_obs"]
    for name, part in zip(rng.permutation(6), np.split(at, [3, 4, 12, 17, 26]), strict=True):
        fl.write_batch(f"data/{name}.safetensors", whole.rows(part))
    holder = learner(fl.MARWILPolicy, gamma=0.9)
    values = holder.get_policy().values({"obs": rows(31)["obs"]})
    expected = np.zeros(31)
    for row in at[::-1]:
        later = {9: 0, 19: values[20], 29: values[30]}.get(row, expected[row + 1])
        is_valued_whole = row in (19, 29) and not has_new_obs
        expected[row] = values[row] if is_valued_whole else whole["rewards"][row] + 0.9 * later
    batch = next(fl.ReadDataset(holder, "data", 30, max_bytes=max_bytes))
    numbered = batch["obs"][:, 0].astype(int)
    np.testing.assert_allclose(batch["value_targets"], expected[numbered], atol=1e-5)


def test_returns_follow_a_gamma_that_was_configured(build, rows):
    fl.write_batch("data/0.npz", rows(2, obs=np.zeros((2, 2))))
    marwil = build("MARWIL", lr=0)
    (value,) = marwil.get_policy().values({"obs": np.zeros((1, 2), np.float32)})
    for gamma in (1, 0.5):
        marwil.configure(gamma=gamma)
        expected = ((1 + gamma - value) ** 2 + (1 - value) ** 2) / 4
        assert marwil.train()["learner"]["default_policy"]["vf_loss"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "env"),
    [("BC", "CartPole-v1"), ("CQL", "CartPole-v1"), ("IQL", "Pendulum-v1"), ("CQL", "Pendulum-v1")],
)
def test_batches_that_version_1_recorded_are_trained_on_as_they_are(build, name, env):
    folder = VERSION_1 / env.partition("-")[0].lower()
    stored = fl.SampleBatch.concat_samples(list(fl.ReadBatches(folder)))
    algorithm = build(name, folder, env=env)
    read = next(fl.ReadDataset(algorithm.workers, folder, stored.count))
    here, there = (np.argsort(batch["obs"][:, 0]) for batch in (read, stored))
    for column in read:
        np.testing.assert_array_equal(read[column][here], stored[column][there])
    assert algorithm.train()["timesteps_total"] == 8


def test_version_1s_fragments_of_two_envs_are_joined_into_episodes(build):
    stored = fl.SampleBatch.concat_samples(list(fl.ReadBatches(VERSION_1 / "cartpole")))
    marwil = build("MARWIL", VERSION_1 / "cartpole", env="CartPole-v1", gamma=1)
    read = next(fl.ReadDataset(marwil.workers, VERSION_1 / "cartpole", stored.count))
    returns = dict(zip(read["obs"][:, 0], read["value_targets"], strict=True))
    ends = np.flatnonzero(stored["terminateds"])
    assert stored["t"][ends].max() > 12  # Longer than a fragment.
    for end in ends:
        episode = stored.rows(np.flatnonzero(stored["eps_id"] == stored["eps_id"][end]))
        assert [returns[x] for x in episode["obs"][:, 0]] == list(range(episode.count, 0, -1))


def test_version_1_recorded_no_mask_from_the_info_and_the_refusal_says_what_to_set(build):
    (taxi,) = (name for name in gymnasium.registry if name.startswith("Taxi"))
    with pytest.raises(fl.DataError, match="action_mask_in_info=False"):
        build("BC", VERSION_1 / "taxi", env=taxi)
    bc = build("BC", VERSION_1 / "taxi", env=taxi, action_mask_in_info=False)
    assert bc.train()["learner"]["default_policy"]["total_loss"] == pytest.approx(np.log(6), 0.01)


def returns_by_row(learner, count, max_bytes=1 << 20):
    """With no discount, and a critic that gives 0."""
    owner = learner(fl.MARWILPolicy, gamma=1)
    policy = owner.get_policy()
    policy.set_weights({name: 0 * array for name, array in policy.get_weights().items()})
    batch = next(fl.ReadDataset(owner, "data", count, max_bytes=max_bytes))
    return batch["value_targets"][batch["obs"][:, 0].argsort()].tolist()


@pytest.mark.parametrize("max_bytes", [1 << 20, 1000], ids=["held", "streamed"])
@pytest.mark.parametrize("without", [{}, {"new_obs": None}])
def test_returns_run_on_where_a_file_with_no_ids_is_cut_up(learner, rows, max_bytes, without):
    steps = np.arange(60)
    fl.write_batch("data/0.safetensors", rows(60, terminateds=steps % 20 == 19, **without))
    assert returns_by_row(learner, 60, max_bytes) == (20 - steps % 20).tolist()


def test_a_time_limit_that_no_column_tells_of_is_warned_of(learner, rows):
    both = fl.concat_batches([rows(3, terminateds=np.zeros(3, bool)), rows(2, start=10)])
    fl.write_batch("data/0.npz", both)
    with pytest.warns(fl.FlowWarning, match="add the column 'truncateds'"):
        returns_by_row(learner, 5)
    fl.write_batch("data/0.npz", fl.SampleBatch(both, truncateds=np.arange(5) == 2))
    assert returns_by_row(learner, 5) == [3, 2, 1, 2, 1]


def test_ids_may_have_a_spare_axis(learner, rows):
    places = {"eps_id": np.c_[[0, 0, 1, 1]], "t": np.c_[[0, 1, 0, 1]]}
    fl.write_batch("data/0.npz", rows(4, **places))
    assert returns_by_row(learner, 4) == [2, 1, 2, 1]


def test_a_checkpoint_is_scored_without_its_dataset_and_resumes_when_that_is_back(
    build, folder, flat
):
    with fl.PPO("CartPole-v1", seed=0) as player:
        fl.record(player, "data", 2)
    (bc := build("BC", env="CartPole-v1")).train()
    bc.save("checkpoint")
    (folder / "data").rename("away")
    with fl.load("checkpoint") as loaded:
        assert loaded.evaluate(2)["episode_rewards"] == bc.evaluate(2)["episode_rewards"]
        with pytest.raises(fl.ConfigError, match=r"no \.safetensors or \.npz recording"):
            loaded.train()
        loaded.save("again")
    (folder / "away").rename("data")
    with fl.load("again") as resumed:
        resumed.train(), bc.train()
        np.testing.assert_array_equal(flat(resumed), flat(bc))
