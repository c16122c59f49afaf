"""A dataset that cannot be trained on is refused at construction, naming its file and column."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl

READS = {
    "BC": ["obs", "actions"],
    "MARWIL": ["obs", "actions", "rewards", "terminateds"],
    "IQL": ["obs", "actions", "rewards", "terminateds", "new_obs"],
    "CQL": ["obs", "actions", "rewards", "terminateds", "new_obs"],
}
TORQUE = {"action_space": spaces.Box(-3, 3, (1,))}


def write(*batches):
    for number, batch in enumerate(batches):
        fl.write_batch(f"data/{number}.npz", batch)


def test_a_path_with_no_recording(build, folder):
    (folder / "data").mkdir()
    for path in ("data", "missing", "data/*.npz"):
        with pytest.raises(fl.ConfigError, match=f"no .safetensors or .npz recording at {folder}/"):
            build("BC", path)


def test_files_with_no_rows_are_refused_unless_another_has_some(build, rows):
    write(rows()[:0])
    with pytest.raises(fl.DataError, match=r"is empty: \S*0\.npz has no rows"):
        build("BC")
    write(rows()[:0], rows(3))
    assert build("BC").train()["timesteps_total"] == 8


def test_a_damaged_file(build, rows):
    write(rows(), rows())
    Path("data/1.npz").write_bytes(Path("data/1.npz").read_bytes()[:100])
    with pytest.raises(fl.DataError, match=r"Cannot read a batch from \S*1\.npz"):
        build("BC")


@pytest.mark.parametrize("name", READS)
def test_it_needs_each_column_that_its_loss_reads_and_no_other(build, rows, name):
    settings = TORQUE if name == "IQL" else {}
    enough = {column: rows()[column] for column in READS[name]}
    write(fl.SampleBatch(enough, unread=np.full(8, np.nan)))
    assert np.isfinite(build(name, **settings).train()["learner"]["default_policy"]["total_loss"])
    for column in READS[name]:
        lacking = fl.SampleBatch({k: v for k, v in enough.items() if k != column})
        for number, files in enumerate([(lacking, rows()), (rows(), lacking)]):
            write(*files)
            with pytest.raises(fl.DataError, match=rf"{number}\.npz has no column '{column}'"):
                build(name, **settings)


def test_a_column_that_a_loss_of_ones_own_reads(build, rows):
    def loss(policy, batch):
        return -(policy.distribution(batch).log_prob(batch["actions"]) * batch["quality"]).mean()

    write(rows(qualty=np.ones(8)))
    with pytest.raises(fl.DataError, match=r"0\.npz has no column 'quality'.*mean 'qualty'"):
        build("BC", policy=fl.BCPolicy.with_loss(loss))
    write(rows(quality=np.full(8, 2.0)))
    stats = build("BC", policy=fl.BCPolicy.with_loss(loss)).train()["learner"]["default_policy"]
    assert stats["total_loss"] == pytest.approx(2 * np.log(3), rel=0.02)


@pytest.mark.parametrize("max_bytes", [1 << 20, 100], ids=["held", "streamed"])
@pytest.mark.parametrize(
    ("column", "value"),
    [("obs", np.nan), ("new_obs", -np.inf), ("actions", np.nan), ("rewards", 1e300)],
)
def test_a_number_that_is_not_finite_in_the_last_file(build, rows, column, value, max_bytes):
    spoiled = np.float64(rows()[column])
    spoiled[5] = value
    write(rows(), rows(), rows(**{column: spoiled}))
    message = rf"2\.npz: the column '{column}' holds NaN or inf, in row 5"
    with pytest.raises(fl.DataError, match=message):
        build("IQL", input_max_bytes=max_bytes, **TORQUE)


@pytest.mark.parametrize(
    ("column", "values", "fault"),
    [
        ("obs", np.zeros((8, 3)), r"has rows of shape \(3,\), but the observation_space Box"),
        ("new_obs", np.zeros(8), r"has rows of shape \(\), but the observation_space Box"),
        (
            "actions",
            np.arange(8),
            r"holds a value outside the action_space Discrete\(3\), in row 3",
        ),
        ("actions", np.full(8, -1), "holds a value outside the action_space"),
        ("actions", np.full(8, 0.5), "holds a value outside the action_space"),
        ("actions", np.zeros((8, 2), int), r"has rows of shape \(2,\), but the action_space"),
        ("actions", np.array(["left"] * 8), "holds <U4, and not numbers"),
        ("rewards", np.zeros((8, 2)), r"has rows of shape \(2,\), but one number"),
        ("terminateds", np.full(8, 2), "holds a value outside true and false"),
    ],
)
def test_a_column_that_does_not_fit(build, rows, column, values, fault):
    write(rows(), rows(**{column: values}))
    with pytest.raises(fl.DataError, match=rf"1\.npz: the column '{column}' {fault}"):
        build("CQL")


def test_other_dtypes_and_spare_axes_train_to_the_same_weights(build, rows, flat):
    usual, found = rows(), []
    for batch in usual, fl.SampleBatch({k: np.float64(v)[..., None] for k, v in usual.items()}):
        write(batch)
        (algorithm := build("CQL")).train()
        found.append(flat(algorithm))
    np.testing.assert_array_equal(*found)


def test_an_observation_outside_a_discrete_space(build, rows):
    write(rows(obs=np.arange(8)))
    with pytest.raises(fl.DataError, match=r"0\.npz: the column 'obs' holds a value .* in row 6"):
        build("BC", observation_space=spaces.Discrete(6))


def test_an_action_that_its_mask_rules_out(build, rows):
    write(rows(obs=np.tile(np.float32([1, 1, 0]), (8, 1))))
    with pytest.raises(fl.DataError, match=r"0\.npz: the column 'actions' .* rules out, in row 2"):
        build("BC", observation_space=spaces.Dict(action_mask=spaces.MultiBinary(3)))


def test_continuous_actions_in_other_units_are_warned_of(build, rows):
    write(rows(100, actions=np.linspace(-180, 180, 100)))
    with pytest.warns(fl.FlowWarning, match=r"0\.npz: most of the column 'actions' lies far"):
        build("BC", **TORQUE)


def test_a_recording_of_other_spaces_is_neither_read_nor_added_to(build):
    with fl.PPO("CartPole-v1") as cart, fl.PPO("Pendulum-v1") as pendulum:
        fl.record(cart, "data", 1)
        with pytest.raises(fl.DataError, match=r"spaces\.json: the column 'obs' was recorded in"):
            fl.record(pendulum, "data", 1)
    with pytest.raises(fl.DataError, match=r"spaces\.json: the column 'obs' was recorded in"):
        build("BC", env="Acrobot-v1")


def test_with_no_env_and_no_spaces_it_says_what_to_give(build, rows):
    write(rows())
    with pytest.raises(
        fl.ConfigError, match="Give an env, or observation_space= and action_space="
    ):
        build("BC", env=None)


def test_the_rows_of_several_policies_need_the_name_of_one(build, rows):
    write(fl.MultiAgentBatch({"red": rows(), "blue": rows(actions=np.full(8, 7))}, 8))
    with pytest.raises(fl.DataError, match=r"0\.npz holds rows of the policies \['red', 'blue'\]"):
        build("BC")
    assert list(build("BC", policies=["red"]).train()["learner"]) == ["red"]
    with pytest.raises(fl.DataError, match="the column 'actions' holds a value outside"):
        build("BC", policies=["blue"])


def test_continuous_actions_that_all_lie_outside_are_warned_of(build, rows):
    write(rows(100, actions=np.linspace(-1, 1, 100)))
    with pytest.warns(fl.FlowWarning, match="recorded in other units"):
        build("BC", action_space=spaces.Box(2, 6, (1,)))


@pytest.mark.parametrize("output", ["data", "minari:swing/demos-v0"])
def test_actions_of_other_bounds_are_neither_read_nor_added(build, output):
    narrow = {"env_wrappers": [lambda env: gym.wrappers.RescaleAction(env, -1.0, 1.0)]}
    with fl.PPO("Pendulum-v1") as usual, fl.PPO("Pendulum-v1", **narrow) as other:
        fl.record(usual, output, 1)
        with pytest.raises(fl.DataError, match=r"'actions' was recorded in .* other bounds"):
            fl.record(other, output, 1)
    with pytest.raises(fl.DataError, match=r"'actions' was recorded in .* other bounds"):
        build("BC", output, env="Pendulum-v1", **narrow)


def test_rows_of_several_steps_are_neither_summed_nor_written_as_episodes(build, rows, learner):
    write(spanning := rows(discounts=np.full(8, 0.25)))
    with pytest.raises(fl.DataError, match=r"0\.npz: summing returns needs rows of one step"):
        build("MARWIL")
    with pytest.raises(fl.DataError, match="WriteMinari needs rows of one step"):
        fl.WriteMinari(learner(), "line/walks-v0")(spanning)


def test_notes_beside_the_rows_are_skipped_but_objects_in_a_column_are_named(build, rows):
    objects = np.array([{}] * 8)
    np.savez("logs.npz", **rows().columns, infos=objects, version=3)
    assert build("BC", "logs.npz").train()["timesteps_total"] == 8
    np.savez("logs.npz", **rows().columns | {"actions": objects})
    with pytest.raises(fl.DataError, match=r"logs\.npz: the column 'actions'"):
        build("BC", "logs.npz")


def test_a_damaged_minari_file_with_no_env(build, folder):
    with fl.PPO("CartPole-v1") as cart:
        fl.record(cart, "minari:cart/demos-v0", 1)
    (file,) = folder.rglob("*.hdf5")
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(fl.DataError, match="cart/demos-v0"):
        build("BC", "minari:cart/demos-v0", env=None)
