"""Attaching to the user's Ray cluster, and checking that it can hold what is asked of it."""

import math
import os
import signal
import socket
from collections.abc import Collection, Mapping
from numbers import Real
from urllib.parse import urlsplit

import ray

from flowrl.errors import ConfigError, did_you_mean

Resources = Mapping[str, float]

_HOW_TO_START = (
    "flowrl never starts one itself. Call `ray.init()` in your script first, or run "
    "`ray start --head` and set RAY_ADDRESS (or --ray-address) to the address that it prints."
)
_PROBE_S = 3.0
# Every gRPC server answers this greeting with a frame of the same type, SETTINGS.
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"
_ROUNDING = 1e-6


def attach() -> None:
    """Make sure that this process is connected to a cluster that somebody else started."""
    if ray.is_initialized():
        return
    address = os.environ.get("RAY_ADDRESS", "")
    if address in ("", "local"):  # Ray takes "local" as an order to start one.
        raise ConfigError(f'backend="ray" needs a running Ray cluster, and {_HOW_TO_START}')
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        _probe(_find_local_cluster() if address == "auto" else address)
        ray.init(address=address)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(
            f"Cannot reach a Ray cluster at {address!r}: {error}. {_HOW_TO_START}"
        ) from error
    if callable(on_sigterm) and signal.getsignal(signal.SIGTERM) is not on_sigterm:
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's would exit without a checkpoint.


def _find_local_cluster() -> str:
    from ray._private.services import get_ray_address_from_environment

    return str(get_ray_address_from_environment("auto", None))


def _probe(address: str) -> None:
    """Raise unless a gRPC server answers at `address`. Ray itself would retry for minutes."""
    target = urlsplit(address if "://" in address else f"//{address}")
    if not target.hostname or target.port is None:
        raise ValueError("an address has the form HOST:PORT")
    with socket.create_connection((target.hostname, target.port), _PROBE_S) as link:
        if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
            link.sendall(_HTTP2_GREETING)
            if link.recv(9, socket.MSG_WAITALL)[3:4] != b"\4":
                raise ConnectionError("what listens there is not Ray")


def checked_demand(resources: Resources | None) -> dict[str, float]:
    """What one actor reserves: `resources`, with one CPU unless they say otherwise."""
    if not isinstance(resources, Mapping | None):
        raise ConfigError(f"Resources are a dict such as {{'CPU': 1}}, not {resources!r}.")
    demand = {"CPU": 1, **(resources or {})}
    for name, amount in demand.items():
        is_number = isinstance(amount, Real) and not isinstance(amount, bool)
        if not (isinstance(name, str) and is_number and 0 <= amount < math.inf):
            raise ConfigError(f"Resource {name!r} needs an amount of 0 or more, not {amount!r}.")
        if amount > 1 and amount % 1:
            raise ConfigError(f"Ray takes only whole amounts above 1, not {amount} of {name!r}.")
    return {name: float(amount) for name, amount in demand.items() if amount}


def require_room(name: str, demand: Resources, held: Collection[Resources]) -> None:
    """Refuse an actor that could never be placed beside this driver's others, which hold `held`."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    known = {resource for node in nodes for resource in node}
    for resource in demand.keys() - known:
        raise ConfigError(
            f"{name} needs {demand}, but no node of the Ray cluster has any {resource!r}."
            + did_you_mean(resource.upper(), known)
        )
    offers = [{resource: node.get(resource, 0.0) for resource in demand} for node in nodes]
    places = sum(_places(offer, demand) for offer in offers)
    if not places:
        raise ConfigError(f"{name} needs {demand} on one node, but the Ray nodes have {offers}.")
    left = {
        resource: sum(offer[resource] for offer in offers)
        - sum(other.get(resource, 0.0) for other in held)
        for resource in demand
    }
    if sum(other == demand for other in held) >= places or _places(left, demand) < 1:
        raise ConfigError(
            f"The Ray cluster has no room for {name}, which needs {demand}: its nodes have "
            f"{offers}, and this program has {len(held)} actors on them already. "
            "Use fewer workers, ask for less for each, or add nodes."
        )


def free_places(demand: Resources) -> int:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    in_all = sum(_places({r: node.get(r, 0.0) for r in demand}, demand) for node in nodes)
    free = ray.available_resources()
    return int(min(in_all, _places({r: free.get(r, 0.0) for r in demand}, demand)))


def _places(offer: Resources, demand: Resources) -> float:
    """How many actors fit in `offer`."""
    fits = ((offer[resource] + _ROUNDING) // amount for resource, amount in demand.items())
    return min(fits, default=math.inf)
