"""Telling a mistake in a command from a failure of the run that it started."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from flowrl.errors import ConfigError, FlowError


class RunFailure(FlowError):
    """Training was under way and could not go on, through no mistake in the command."""


@contextlib.contextmanager
def writing(file: Path) -> Iterator[None]:
    """A file that cannot be written is a mistake in its name. Says where a written one is."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error}.") from error
    print(f"Wrote {file}")
