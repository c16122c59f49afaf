"""`flowrl settings`."""

from argparse import Namespace

from flowrl.descriptions import as_text, settings_of
from flowrl.errors import ConfigError
from flowrl.settings import unknown_setting
from flowrl.training.registry import algorithm_class


def settings(arguments: Namespace) -> None:
    config = algorithm_class(arguments.algorithm).config_class
    word = (arguments.word or "").lower()
    found = [s for s in settings_of(config) if word in f"{s.path} {s.description}".lower()]
    if not found:
        raise ConfigError(unknown_setting(config, arguments.word))
    print(as_text(found))
