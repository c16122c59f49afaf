"""Choosing a backend by name."""

from collections.abc import Mapping
from typing import Literal, get_args

from flowrl.errors import ConfigError, did_you_mean, import_extra
from flowrl.runtime.actor import Backend

BackendName = Literal["multiprocess", "inline", "ray"]
BACKENDS = get_args(BackendName)


def get_backend(name: str, *, resources: Mapping[str, float] | None = None) -> Backend:
    """The backend called `name`. This starts no process.

    `resources` is what each actor reserves on a Ray cluster, such as `{"CPU": 1, "GPU": 0.5}`.
    The other backends can only reserve nothing: `{"CPU": 0}`.
    """
    if name not in BACKENDS:
        raise ConfigError(
            f"Unknown backend {name!r}; choose from {', '.join(BACKENDS)}."
            + did_you_mean(name, BACKENDS)
        )
    if name == "ray":
        import_extra("ray", package="ray", needed_for='backend="ray"')
        from flowrl.runtime.ray_backend import RayBackend

        return RayBackend(resources)
    if resources and any(resources.values()):
        raise ConfigError(
            f'Resources per worker, here {resources!r}, need backend="ray"; '
            f"the {name} backend cannot reserve any."
        )
    if name == "inline":
        from flowrl.runtime.inline_backend import InlineBackend

        return InlineBackend()
    from flowrl.runtime.process_backend import ProcessBackend

    return ProcessBackend()
