"""The reference pages, made from the docstrings, the settings' definitions and the parser."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flowrl as fl
from flowrl.cli.parser import command_parsers
from flowrl.descriptions import is_section, settings_of
from flowrl.experiments.study import Study
from flowrl.policies.player import Player
from flowrl.training.registry import ALGORITHMS, algorithm_class
from flowrl.workers.config import WorkerConfig
from flowrl.workers.episodes import Episode

PROMISED = (Path(__file__).parents[1] / "tests" / "public_api.txt").read_text().splitlines()
SETTINGS_PAGES = {f"reference/settings/{key}.md": key for key in ALGORITHMS}

# A name goes to the first page that has a start of its module's name.
API_PAGES = {
    "running": (
        "Running and deploying",
        "experiments reporting errors training.best training.loading training.presets "
        "training.recording training.filming policies.export policies.player",
    ),
    "algorithms": ("Algorithm", "training search.algorithm"),
    "operators": ("Operators and buffers", "ops replay search.ranked_rewards workers.counters"),
    "streams": ("Streams", "flow"),
    "workers": ("Workers and envs", "workers envs"),
    "data": ("Batches and returns", "data maths"),
    "policies": ("Policies and models", "policies algorithms models learning losses search"),
}
# Users are handed these, and never import them.
HANDED = {
    Player: ["compute_action", "compute_actions", "initial_state"],
    Study: [],
    Episode: [],
}


def pages() -> dict[str, str]:
    found = {path: settings_page(key) for path, key in SETTINGS_PAGES.items()}
    texts = {page: [f"# {title}"] for page, (title, _) in API_PAGES.items()}
    texts["algorithms"].append(algorithms_table())
    for name, home in sorted(fl._HOMES.items(), key=lambda item: item[0].lower()):
        if home not in ("flowrl", "flowrl.signatures"):
            texts[page_of(home)].append(entry(f"{home}.{name}", "flowrl", getattr(fl, name)))
    for cls, members in HANDED.items():
        path = f"{cls.__module__}.{cls.__name__}"
        texts[page_of(cls.__module__)].append(directive(path, members))
    for module, title in ((fl.configs, "Writing a Config"), (fl.testing, "Testing")):
        texts[module.__name__.removeprefix("flowrl.")] = [
            f"# {title}\n\nThe names in `{module.__name__}`.",
            *(
                entry(f"{module.__name__}.{name}", module.__name__, getattr(module, name))
                for name in module.__all__
            ),
        ]
    texts["commands"] = ["# Commands", *commands()]
    return found | {f"reference/{page}.md": "\n\n".join(parts) for page, parts in texts.items()}


def page_of(module: str) -> str:
    inner = module.removeprefix("flowrl.")
    return next(p for p, (_, homes) in API_PAGES.items() if inner.startswith(tuple(homes.split())))


def entry(path: str, package: str, value: Any) -> str:
    name = path.rpartition(".")[2]
    member = re.compile(rf"{re.escape(package)}\.{name}\.(\w+)")
    members = [found[1] for found in map(member.match, PROMISED) if found and found[1] != "Config"]
    text = directive(path, members)
    if value is fl.WorkerSet:
        return f"{text}\n\n### Sampling settings\n\n{settings_list(WorkerConfig)}"
    if is_section(value) and value.model_fields:
        return f"{text}\n\n{settings_list(value)}"
    return text


def directive(path: str, members: list[str]) -> str:
    return f"::: {path}\n    options: {{members: {members}, inherited_members: {members}}}"


def algorithms_table() -> str:
    rows = (
        f"| [`{name}`](settings/{key}.md) | {algorithm_class(key).__doc__.splitlines()[0]} |"
        for key, (_, name) in ALGORITHMS.items()
    )
    return "\n".join(["| Built in, with its settings | Is |", "|---|---|", *rows])


def settings_page(key: str) -> str:
    algorithm = algorithm_class(key)
    own = inspect.cleandoc(vars(algorithm)["__doc__"])
    usage = (
        f"Its settings are keywords of `flowrl.{algorithm.__name__}(env, ...)`, or go under "
        "`config` in an experiment file, or after `--set`. A dotted name is a key of a nested "
        "dict. The methods are those of [`Algorithm`](../algorithms.md)."
    )
    listing = settings_list(algorithm.Config, heading="## ")
    return "\n\n".join([f"# {algorithm.__name__}", own, usage, listing])


def settings_list(config: Any, heading: str = "") -> str:
    """With a `heading`, the search finds each setting by itself."""
    return "\n\n".join(
        f"{heading}`{s.path}`\n\n`{s.kind}`, default `{s.shown_default}`. {s.description}"
        if heading
        else f"- `{s.path}` (`{s.kind}`, default `{s.shown_default}`): {s.description}"
        for s in settings_of(config)
    )


def commands() -> Iterator[str]:
    for name, parser in command_parsers().items():
        positionals = [action.metavar for action in parser._actions if not action.option_strings]
        rows = [
            f"| `{' '.join([*action.option_strings, argument_of(action)]).strip()}` "
            f"| {action.help} |"
            for action in parser._actions[1:]
        ]
        table = "\n".join(["| Argument | Meaning |", "|---|---|", *rows]) if rows else ""
        usage = " ".join(["flowrl", name, *map(str, positionals)])
        yield f"## {name}\n\n`{usage}`: {parser.description}\n\n{table}"


def argument_of(action: Any) -> str:
    return " or ".join(action.choices) if action.choices else action.metavar or ""
