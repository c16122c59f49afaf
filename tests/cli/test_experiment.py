from pathlib import Path

import pytest

import flowrl as fl
from flowrl.cli.experiment import Experiment, parse_settings, parse_stop, read_experiment

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*-*.*"))
EXAMPLES = [file for file in EXAMPLES if "zoo" not in file.name]  # It names no algorithm.


def read(text):
    Path("e.yaml").write_text(text)
    return read_experiment(Path("e.yaml"))


@pytest.mark.parametrize("name", ["SimpleQ", "simple_q", "simple-q", "SIMPLEQ"])
def test_any_spelling_of_an_algorithm_and_empty_sections(name):
    text = f"algorithm: {name}\nenv: E\nstop:\nconfig:\n  model:\n  env_config:\n  seed:"
    assert read(text) == Experiment("simpleq", "E", {}, {"seed": None})


def test_a_file_of_rllibs():
    text = """
    my-run:
      run: APEX
      checkpoint_freq: 5
      checkpoint_at_end: true
      stop: {sampler_results/episode_reward_mean: 150, timesteps_total: "1e5"}
      config: {env: CartPole-v1, lr: 0.1}
    """
    stop = {"episode_reward_mean": 150, "timesteps_total": 100_000}
    assert read(text) == Experiment("apex", "CartPole-v1", stop, {"lr": 0.1}, checkpoint_every=5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be a mapping"),
        ("algoritm: ppo", "Did you mean 'algorithm'"),
        ("algorithm: ppo\nlr: 0.1", "settings go under config"),
        ("stop: 1000", "stop must be a mapping"),
        ("stop: {timesteps_total: lots}", "give a finite number, not 'lots'"),
        ("env: A\nconfig: {env: B}", "given twice"),
        ("env: [A, B]", "must be one name"),
        ("config: {model: {fcnet_hiddens: {grid_search: [1]}}}", "fcnet_hiddens has a grid_search"),
        ("a: {run: PPO}\nb: {run: DQN}", "Give each its own file"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(text, message):
    with pytest.raises(fl.ConfigError, match=rf"^e\.yaml: .*{message}"):
        read(text)


def test_assignments_nest_and_the_last_one_wins():
    assignments = ["lr=1", "model.a=[1,2]", "model.b = x=y", "lr=3e-4"]
    assert parse_settings(assignments) == {"lr": 3e-4, "model": {"a": [1, 2], "b": "x=y"}}
    assert parse_stop(["timesteps_total=1e5", "x=-1.5"]) == {"timesteps_total": 100_000, "x": -1.5}


def test_there_is_an_example_in_each_format():
    assert {file.suffix for file in EXAMPLES} == {".yaml", ".json", ".toml"}


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_the_examples_train(file, flowrl, results):
    quick = "backend=inline compile=false min_sample_timesteps_per_reporting=1"
    flowrl(f"train --config '{file}' --set {quick} --stop training_iteration=1 --out run")
    (result,) = results("run")
    assert result["timesteps_total"] > 0 and read_experiment(file).stop.keys() <= result.keys()
