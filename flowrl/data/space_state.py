"""Gymnasium spaces as plain data, for checkpoints and datasets."""

from typing import Any

import numpy as np
from gymnasium import spaces

from flowrl.data.agent_ids import WithAgentId, own_space
from flowrl.data.masks import WithInfoMask
from flowrl.data.spaces import is_text, leaves_of


def space_state(space: Any) -> dict[str, Any]:
    """Plain data for any space that `leaves_of` accepts."""
    match space:
        case spaces.Dict():
            is_masked = isinstance(own_space(space), WithInfoMask)
            mark: dict[str, Any] = {"mask_in_info": True} if is_masked else {}
            if isinstance(space, WithAgentId):
                mark["with_agent_id"] = [space_state(space.own), space.agents, space.players]
            return {"dict": {key: space_state(part) for key, part in space.spaces.items()}, **mark}
        case spaces.Tuple():
            return {"tuple": [space_state(part) for part in space.spaces]}
        case spaces.Box():
            return {"low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
        case spaces.MultiDiscrete():
            return {"nvec": space.nvec, "start": space.start}
    return {"text": True} if is_text(space) else {"bits": space.n}


def space_from_state(state: dict[str, Any]) -> spaces.Space:
    match state:
        case {"with_agent_id": [own, agents, players]}:
            return WithAgentId(space_from_state(own), agents, players)
        case {"dict": parts}:  # As pairs, since the keys of a plain dict would be sorted.
            kind = WithInfoMask if state.get("mask_in_info") else spaces.Dict
            return kind([(key, space_from_state(part)) for key, part in parts.items()])
        case {"tuple": parts}:
            return spaces.Tuple([space_from_state(part) for part in parts])
        case {"low": low, "high": high}:
            return spaces.Box(low, high, low.shape, low.dtype)
        case {"n": n, "start": start, "dtype": "int64"}:  # Before Gymnasium 1.2, the only one.
            return spaces.Discrete(n, start=start)
        case {"n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case {"nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, nvec.dtype, start=start)
        case {"text": _}:  # No policy sees it, so any space of text will do.
            return spaces.Text(1)
    return spaces.MultiBinary(state["bits"])


def meaning_of(space: spaces.Space) -> list[Any]:
    """All but the bounds and dtypes of its boxes."""
    leaves = leaves_of(space, "space")
    return [(path, leaf.shape if isinstance(leaf, spaces.Box) else leaf) for path, leaf in leaves]


def space_json(space: spaces.Space) -> dict[str, Any]:
    """`space_state`, in what JSON can hold."""
    leaves_of(space, "space")
    return _as_json(space_state(space))


def space_from_json(described: dict[str, Any]) -> spaces.Space:
    return space_from_state(_from_json(described))


def _as_json(state: Any) -> Any:
    match state:
        case {"dict": parts}:  # As pairs, since JSON has only text for keys.
            marks = {key: _as_json(value) for key, value in state.items() if key != "dict"}
            return marks | {"dict": [[key, _as_json(part)] for key, part in parts.items()]}
        case {"tuple": parts}:
            return {"tuple": list(map(_as_json, parts))}
        case dict():
            return {key: _as_json(value) for key, value in state.items()}
        case list():
            return list(map(_as_json, state))
        case np.ndarray():
            values = state.flat[0] if state.size and (state == state.flat[0]).all() else state
            return {"values": values.tolist(), "shape": state.shape, "dtype": str(state.dtype)}
    return state


def _from_json(described: Any) -> Any:
    match described:
        case {"dict": pairs}:
            marks = {key: _from_json(value) for key, value in described.items() if key != "dict"}
            return marks | {"dict": {key: _from_json(part) for key, part in pairs}}
        case {"tuple": parts}:
            return {"tuple": list(map(_from_json, parts))}
        case {"values": values, "shape": shape, "dtype": dtype}:
            return np.full(shape, values, dtype)
        case dict():
            return {key: _from_json(value) for key, value in described.items()}
        case list():
            return list(map(_from_json, described))
    return described
