"""The commands and their flags."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from flowrl import __version__
from flowrl.cli.documents import parse_value
from flowrl.errors import did_you_mean

_ASSIGNING_FLAGS = ("--set", "--stop")
_MAX_SEEDS = 10_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"flowrl: error: {message.rstrip('.')}. See `{self.prog} --help`.\n")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, and in `handler` the module and the function that carry out the command."""
    parser, commands = _parsers()
    name, *rest = argv or ["--help"]
    if name in commands:
        return _parse_command(commands[name], rest)
    if not name.startswith("-"):
        known = list(commands)
        parser.exit(
            2,
            f"flowrl: error: There is no command {name!r}, only {', '.join(known)}."
            f"{did_you_mean(name, known)}\n",
        )
    return parser.parse_args([name, *rest])


def command_parsers() -> dict[str, argparse.ArgumentParser]:
    """By command, for the reference."""
    return _parsers()[1]


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, Any]]:
    parser = _Parser(prog="flowrl", description="Reinforcement learning as lazy iterator plans.")
    parser.add_argument("--version", action="version", version=f"flowrl {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, handler, summary, add_arguments in _COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(handler=handler)
        add_arguments(command)
    return parser, commands.choices


def _parse_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    arguments, unknown = parser.parse_known_intermixed_args(_one_flag_each(argv))
    if unknown:
        flag = unknown[0].partition("=")[0]
        hint = did_you_mean(flag, re.findall(r"--[\w-]+", parser.format_usage()))
        if not hint and "set" in arguments and (flag.startswith("--") or flag != unknown[0]):
            hint += f" A setting is given as --set {flag.lstrip('-').replace('-', '_')}=VALUE."
        parser.exit(2, f"flowrl: error: `{parser.prog}` does not take {unknown[0]!r}.{hint}\n")
    return arguments


def _one_flag_each(argv: Sequence[str]) -> list[str]:
    """`--set a=1 b=2` as `--set a=1 --set b=2`. With nargs, it would swallow the algorithm too."""
    spelled: list[str] = []
    for word in argv:
        follows_assignment = len(spelled) > 1 and spelled[-2] in _ASSIGNING_FLAGS
        is_value = follows_assignment and not word.startswith("--")
        if is_value and _is_unclosed(spelled[-1]):  # The shell splits [64, 64] at its space.
            spelled[-1] += f" {word}"
        elif is_value and "=" in word:
            spelled += [spelled[-2], word]
        else:
            spelled.append(word)
    return spelled


def _is_unclosed(text: str) -> bool:
    return sum(map(text.count, "[{")) > sum(map(text.count, "]}"))


def _train(parser: argparse.ArgumentParser) -> None:
    _add_experiment(parser)
    parser.add_argument("--seed", type=_whole, metavar="N", help="the same as --set seed=N")
    parser.add_argument(
        "--seeds", type=_seeds, metavar="LIST", help="a run for each, such as 0-9 or 1,2,5-7"
    )
    _add_running(parser, out="the run folder (default: a new one under runs/)")


def _tune(parser: argparse.ArgumentParser) -> None:
    _add_experiment(parser)
    _add_runs(parser, out="the study's folder (default: a new one under runs/)")
    _add_metric(parser, "what to improve (default: the mean return of an evaluation)")
    add = parser.add_argument
    add("--trials", type=_whole, metavar="N", help="in all (default: 40)")
    add("--confirm", type=_whole, metavar="N", help="how many of the best train again (default: 3)")
    add("--confirm-seeds", type=_whole, metavar="N", help="on so many new seeds (default: 5)")
    add("--no-pruning", dest="pruning", action="store_false", help="train every trial to its end")
    add("--seed", type=_whole, metavar="N", help="of the search (default: 0)")


def _settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("algorithm", metavar="ALGORITHM", help="see `flowrl list`")
    parser.add_argument("word", nargs="?", metavar="WORD", help="only those that mention it")


def _resume(parser: argparse.ArgumentParser) -> None:
    _add_path(parser, "directory", "DIR", "a run folder, one checkpoint, many seeds, or a study")
    parser.add_argument("--trials", type=_whole, metavar="N", help="of a study, in all")
    _add_env(parser)
    _add_set(parser)
    _add_running(parser, out="another folder to go on in (default: the run's own)")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    _add_checkpoint(parser)
    _add_playing(parser)
    _add_path(parser, "--record", "FILE", "film the first episode, as .gif or .mp4")


def _record(parser: argparse.ArgumentParser) -> None:
    _add_checkpoint(parser)
    parser.add_argument("output", metavar="DATASET", help="a folder, or minari:DATASET_ID")
    _add_playing(parser)
    parser.add_argument("--policy", metavar="ID", help="whose steps, if the run has several")


def _add_playing(parser: argparse.ArgumentParser) -> None:
    _add_env(parser)
    _add_set(parser)
    parser.add_argument("--episodes", type=_whole, default=20, metavar="N", help="default: 20")
    parser.add_argument("--seed", type=_whole, metavar="N", help="default: the run's own")
    parser.add_argument(
        "--max-episode-steps",
        type=_whole,
        metavar="N",
        help="cut an episode here (default: 10000, or the env's own time limit if longer)",
    )
    parser.add_argument("--explore", action="store_true", help="act as in training")


def _plot(parser: argparse.ArgumentParser) -> None:
    _add_path(parser, "runs", "DIR", "a run folder, a folder of them, or a .jsonl", nargs="+")
    _add_path(
        parser, "--out", "FILE", ".png, .svg or .pdf (default: curves.png)", default="curves.png"
    )
    for flag, key in (("--x", "timesteps_total"), ("--y", "episode_reward_mean")):
        parser.add_argument(flag, default=key, metavar="KEY", help=f"default: {key}")


def _compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_path(parser, "runs", "DIR", "a run folder, a folder of them, or a study", nargs="+")
    _add_path(
        parser, "--out", "FILE", "the page (default: comparison.html)", default="comparison.html"
    )
    add(
        "--metric", metavar="KEY", help="default: episode_reward_mean, of evaluation if all have it"
    )
    add("--mode", choices=("max", "min"), default="max", help="which is best (default: max)")
    add("--x", default="timesteps_total", metavar="KEY", help="default: timesteps_total")


def _export(parser: argparse.ArgumentParser) -> None:
    _add_checkpoint(parser)
    _add_path(parser, "file", "FILE", "such as policy.onnx")
    _add_set(parser)
    parser.add_argument("--policy", metavar="ID", help="which one, if the run has several")
    parser.add_argument("--agent", metavar="ID", help="whom it plays, if it observes that")


def _plan(parser: argparse.ArgumentParser) -> None:
    _add_experiment(parser)
    _add_path(parser, "--out", "FILE", "draw it: .svg, .mmd (Mermaid) or .dot")


def _add_experiment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("algorithm", nargs="?", metavar="ALGORITHM", help="see `flowrl list`")
    parser.add_argument("env", nargs="?", metavar="ENV", help="a Gymnasium id, or module:MyEnv")
    _add_path(parser, "--config", "FILE", "an experiment in YAML, JSON or TOML; flags override it")
    _add_set(parser)
    parser.add_argument("--no-preset", action="store_true", help="start from the defaults")


def _add_running(parser: argparse.ArgumentParser, out: str) -> None:
    add = parser.add_argument
    _add_runs(parser, out)
    _add_metric(parser, "decides the best checkpoint (default: the return, of evaluations if on)")
    add("--patience", type=_whole, metavar="N", help="end after N scores with no improvement")
    add("--checkpoint-every", type=_whole, metavar="N", help="iterations (default: each minute)")
    add("--keep-checkpoints", type=_whole, metavar="N", help="besides the best (default: 3)")
    add("--tensorboard", action="store_true", help="also write TensorBoard events to the folder")
    add("--wandb", metavar="PROJECT", help="also log to this project of Weights & Biases")
    add("--mlflow", metavar="EXPERIMENT", help="also log to this experiment of MLflow")
    add("--prometheus", type=_whole, metavar="PORT", help="serve metrics on 127.0.0.1:PORT")


def _add_runs(parser: argparse.ArgumentParser, out: str) -> None:
    add = parser.add_argument
    _add_assignments(parser, "--stop", "end when any is reached, such as timesteps_total=1e5")
    _add_path(parser, "--out", "DIR", out)
    add("--parallel", type=_whole, metavar="N", help="runs at once (default: as the cores allow)")
    add("--ray-address", metavar="ADDRESS", help="a Ray cluster, for the workers or for many runs")


def _add_metric(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--metric", metavar="KEY", help=meaning)
    parser.add_argument("--mode", choices=("max", "min"), help="which is better (default: max)")


def _add_checkpoint(parser: argparse.ArgumentParser) -> None:
    _add_path(parser, "directory", "DIR", "a run folder, or one checkpoint")
    parser.add_argument(
        "--best", action="store_true", help="the best checkpoint, also of many seeds or a study"
    )


def _add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env", metavar="ENV", help="module:MyEnv again, as a checkpoint imports no code"
    )


def _add_set(parser: argparse.ArgumentParser) -> None:
    _add_assignments(parser, "--set", "such as lr=3e-4 or model.fcnet_hiddens=[64,64]")


def _add_assignments(parser: argparse.ArgumentParser, flag: str, meaning: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar="KEY=VALUE", help=meaning)


def _add_path(
    parser: argparse.ArgumentParser, name: str, metavar: str, meaning: str, **options: Any
) -> None:
    parser.add_argument(name, type=_path, metavar=metavar, help=meaning, **options)


def _path(text: str) -> Path:
    if not text.strip():
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def _whole(text: str) -> int:
    value = parse_value(text, "the number")
    if type(value) is not int or value < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return value


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,18})(?:\s*-\s*(\d{1,18}))?\s*", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else ()
        if not 0 < len(span) <= _MAX_SEEDS:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a list of up to {_MAX_SEEDS:,} seeds, such as 0-9 or 1,2,5-7"
            )
        seeds += span
    return seeds


_COMMANDS = (
    ("train", ("training", "train"), "Train an algorithm on an env or a dataset.", _train),
    ("tune", ("many_runs", "tune"), "Search for settings, and confirm the best.", _tune),
    ("resume", ("training", "resume"), "Go on with a run, many seeds or a study.", _resume),
    ("evaluate", ("trained", "evaluate"), "Play episodes with a trained policy.", _evaluate),
    ("record", ("trained", "record"), "Write a dataset with a trained policy.", _record),
    ("export", ("trained", "export"), "Write a trained policy as ONNX.", _export),
    ("plot", ("showing", "plot"), "Draw learning curves, with a band across seeds.", _plot),
    ("compare", ("showing", "compare"), "Compare groups of runs, with intervals.", _compare),
    ("plan", ("showing", "plan"), "Show an algorithm's plan, starting no process.", _plan),
    ("settings", ("describing", "settings"), "Describe an algorithm's settings.", _settings),
    ("list", ("listing", "list_all"), "List the algorithms and their presets.", lambda _: None),
)
