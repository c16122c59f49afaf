"""`flowrl plot`, `flowrl compare` and `flowrl plan`."""

from argparse import Namespace

from flowrl.cli.failures import setting_up, writing
from flowrl.cli.listing import envs_with_presets
from flowrl.errors import ConfigError
from flowrl.reporting import plots
from flowrl.reporting.comparison import compare as comparing
from flowrl.reporting.comparison.page import write_page
from flowrl.training.registry import algorithm_class


def plot(arguments: Namespace) -> None:
    with writing(arguments.out):
        plots.plot(arguments.runs, arguments.out, x=arguments.x, y=arguments.y)


def compare(arguments: Namespace) -> None:
    comparison = comparing.compare(
        arguments.runs, metric=arguments.metric, mode=arguments.mode, x=arguments.x
    )
    print(comparison, end="\n\n")
    with writing(arguments.out):
        write_page(comparison, arguments.out)


def plan(arguments: Namespace) -> None:
    # Only here, as they import torch.
    from flowrl.cli import choices
    from flowrl.cli.user_code import with_code

    experiment = choices.experiment_of(arguments)
    name = str(experiment.algorithm)
    if (env := experiment.env or _any_env_for(name)) is None:
        raise ConfigError(f"Name an env, as in `flowrl plan {name} ENV`.")
    settings = choices.settings_of(arguments, experiment)
    with setting_up(f"{name} on {env}"):
        algorithm = algorithm_class(name).unstarted(env, **with_code(settings))
    with algorithm:
        if arguments.out is None:
            print(algorithm.plan.describe())
            return
        with writing(arguments.out):
            algorithm.plan.draw(arguments.out)


def _any_env_for(name: str) -> str | None:
    envs = envs_with_presets(name)
    if envs and algorithm_class(name).policy_class.needs_env_state:
        return "flowrl.testing:ScriptedMultiAgentEnv"  # Those of its presets need other packages.
    return next(iter(envs), None)
