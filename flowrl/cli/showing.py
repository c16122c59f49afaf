"""`flowrl plot` and `flowrl plan`."""

from argparse import Namespace

from flowrl.cli import choices
from flowrl.cli.failures import setting_up, writing
from flowrl.cli.listing import envs_with_presets
from flowrl.cli.user_code import with_code
from flowrl.errors import ConfigError
from flowrl.reporting import plots
from flowrl.training.registry import algorithm_class


def plot(arguments: Namespace) -> None:
    with writing(arguments.out):
        plots.plot(arguments.runs, arguments.out, x=arguments.x, y=arguments.y)


def plan(arguments: Namespace) -> None:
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
