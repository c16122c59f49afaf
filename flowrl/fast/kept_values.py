"""The values that acting has computed already, for a learner whose weights are still the same.

They serve the advantages when the driver samples for an image network with `vf_share_layers`, and
only if SHA-256 digests show the same weights and the same observations.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch import nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from flowrl import fast
from flowrl.models.encoders import Image, Images
from flowrl.models.network import Network, is_unchanged

_KNOWN = (Network, Images, Image, nn.ModuleList, nn.Sequential, nn.Linear, nn.Conv2d, nn.ReLU)
_MOST_FRAGMENTS = 64


class KeptValues:
    """For an image network whose last output is the value. Elsewhere they cost less than hashing.

    Each fragment is known by a digest of its features, and all of them by one of the network.
    """

    def __init__(self) -> None:
        self._network: bytes | None = None
        self._fragments: list[tuple[bytes, np.ndarray]] = []

    def keep(self, network: nn.Module, features: np.ndarray, values: np.ndarray) -> None:
        if (digest := _digest_of(network)) != self._network:
            self._network, self._fragments = digest, []
        if digest:
            self._fragments.append((_digest([features]), values.copy()))
            del self._fragments[:-_MOST_FRAGMENTS]

    def take(self, network: nn.Module, features: np.ndarray) -> np.ndarray | None:
        """If `features` are those of the newest fragments, in order, and `network` is the same."""
        end, found = len(features), list[np.ndarray]()
        for digest, values in self._fragments[::-1]:
            if end < len(values) or _digest([features[end - len(values) : end]]) != digest:
                break
            found.insert(0, values)
            end -= len(values)
        if end or not found or _digest_of(network) != self._network:
            return None
        self._fragments = []
        return np.concatenate(found)

    def state_dict(self) -> dict[str, Any]:
        """Values that are computed again are rounded otherwise, so an exact resume needs these."""
        return {"network": self._network, "fragments": list(self._fragments)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._network, self._fragments = state.get("network"), list(state.get("fragments", ()))


def _digest_of(network: Any) -> bytes | None:
    """Of all that its outputs depend on; None if that is not known."""
    modules = list(network.modules())
    is_known = all(type(m) in _KNOWN and is_unchanged(m, type(m)) for m in modules)
    if not (fast.is_on() and is_known) or _global_forward_hooks or _global_forward_pre_hooks:
        return None
    tensors = [*network.parameters(), *network.buffers()]
    functions = [getattr(each, "__module__", "") or "" for each in network.activations]
    if not all(t.is_cpu for t in tensors) or not all(f.startswith("torch") for f in functions):
        return None
    parts = [(m.part, m.order) for m in modules if type(m) is Image]
    form = repr((network, [getattr(each, "__name__", "") for each in network.activations], parts))
    return _digest([np.frombuffer(form.encode(), np.uint8), *(t.detach().numpy() for t in tensors)])


def _digest(arrays: Iterable[np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr((array.dtype, array.shape)).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.digest()
