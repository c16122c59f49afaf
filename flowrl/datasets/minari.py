"""Minari's datasets, on this disk alone: nothing here downloads."""

import functools
import json
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from flowrl.data.actions import ActionCodec
from flowrl.data.batch import SampleBatch
from flowrl.data.masks import MASK_KEY, OBSERVATION_KEY, WithInfoMask, with_info_mask
from flowrl.data.observations import ObservationCodec
from flowrl.data.space_state import meaning_of, space_from_state, space_state
from flowrl.data.spaces import choices_of, is_text, leaves_of
from flowrl.datasets.source import MINARI_PREFIX, Part, Source, Spaces, require_fit
from flowrl.errors import ConfigError, DataError, did_you_mean, import_extra

_DAMAGE = OSError, ValueError, LookupError, AssertionError  # Minari asserts.


class MinariSource(Source):
    """Each episode is a part."""

    def __init__(self, dataset_id: str) -> None:
        self.name = MINARI_PREFIX + dataset_id
        if not _is_on_disk(dataset_id):
            raise ConfigError(
                f"The Minari dataset {dataset_id!r} is not on this disk, at {_path(dataset_id)}, "
                f"and flowrl downloads nothing. Get it with `minari download {dataset_id}`, which "
                "needs `pip install 'minari[hf]'`, or set MINARI_DATASETS_PATH to where it is."
                + did_you_mean(dataset_id, _minari().list_local_datasets())
            )
        self._dataset = _load(dataset_id)
        self._path = _path(dataset_id)

    def spaces(self) -> Spaces:
        observed, acted = _spaces_of(self._dataset)
        try:
            has_mask = len(self._dataset) and MASK_KEY in (self._dataset[0].infos or ())
        except _DAMAGE as error:
            raise DataError(f"{self._name_of(0)}: cannot read it: {error!r}.") from error
        return Spaces((with_info_mask(observed, acted) if has_mask else None) or observed, acted)

    def parts(self, spaces: Spaces, policy_id: str, max_bytes: int) -> list[Part]:
        own = _spaces_of(self._dataset)
        joins_mask = isinstance(spaces[0], WithInfoMask) and not _fits(own[0], spaces[0])
        require_fit(self.name, own, _without_mask(spaces) if joins_mask else spaces, in_order=False)
        codecs = ObservationCodec(spaces.observation_space), ActionCodec(spaces.action_space)
        return [
            Part(self._name_of(index), functools.partial(self._read, index, *codecs, joins_mask))
            for index in range(len(self._dataset))
        ]

    def _name_of(self, index: int) -> str:
        return f"{self.name}, episode {index} (in {self._path})"

    def _read(
        self, index: int, observations: ObservationCodec, actions: ActionCodec, joins_mask: bool
    ) -> SampleBatch:
        what = "it"
        try:
            episode = self._dataset[index]
            if not (rows := len(episode.rewards)):
                return SampleBatch()
            what, seen = "the column 'obs'", episode.observations
            if joins_mask and (space := observations.info_mask) is not None:
                every = np.ones((rows + 1, spaces.flatdim(space[MASK_KEY])))
                masks = np.asarray((episode.infos or {}).get(MASK_KEY, every))
                seen = {OBSERVATION_KEY: seen, MASK_KEY: (masks > 0).astype(np.int8)}
            obs = observations.encode_batch(seen)
            what = "the column 'actions'"
            taken = _stored_actions(actions, episode.actions, rows)
            what = "it"
            return SampleBatch(
                rewards=episode.rewards,
                obs=obs[:-1],
                new_obs=obs[1:],
                actions=taken,
                terminateds=episode.terminations,
                truncateds=episode.truncations,
                eps_id=np.full(rows, index),
                t=np.arange(rows),
            )
        except _DAMAGE as error:
            raise DataError(f"{self._name_of(index)}: cannot read {what}: {error!r}.") from error


class MinariWriter:
    """Adds whole episodes to a dataset, which it makes if there is none. Images stay exact."""

    def __init__(self, dataset_id: str, spaces: Spaces, env_spec: Any = None) -> None:
        self._id, self._env_spec = dataset_id, env_spec
        self._observations = ObservationCodec(spaces.observation_space)
        self._actions = ActionCodec(spaces.action_space)
        # A policy sees no text, and not every space of text is one that Minari can store.
        self._spaces = Spaces(*(space_from_state(space_state(s)) for s in _without_mask(spaces)))
        self._dataset = _load(dataset_id) if _is_on_disk(dataset_id) else None
        if self._dataset is not None:
            stored = _spaces_of(self._dataset)
            require_fit(MINARI_PREFIX + dataset_id, stored, self._spaces, in_order=False)

    def write(self, episodes: list[SampleBatch]) -> None:
        if not episodes:
            return
        buffers = [self._buffer(rows) for rows in episodes]
        if self._dataset is not None:
            self._dataset.update_dataset_from_buffer(buffers)
            return
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # No author, and such.
            self._dataset = _minari().create_dataset_from_buffers(
                self._id, buffers, self._env_spec, **self._spaces._asdict(), jpeg_encoding=False
            )

    def flush(self) -> None:
        """It holds nothing back."""

    def _buffer(self, rows: SampleBatch) -> Any:
        stored = np.concatenate([rows[SampleBatch.OBS], rows[SampleBatch.NEW_OBS][-1:]])
        seen, infos = [self._observations.decode(row) for row in stored], {}
        if self._observations.info_mask is not None:
            infos = {MASK_KEY: np.stack([obs[MASK_KEY] for obs in seen])}
            seen = [obs[OBSERVATION_KEY] for obs in seen]
        return _minari().data_collector.EpisodeBuffer(
            observations=_stacked(self._spaces.observation_space, seen),
            actions=self._actions.decode_batch(rows[SampleBatch.ACTIONS]),
            rewards=rows[SampleBatch.REWARDS],
            terminations=rows[SampleBatch.TERMINATEDS],
            truncations=rows[SampleBatch.TRUNCATEDS],
            infos=infos,
        )


def _minari() -> Any:
    return import_extra("minari", package="'minari[hdf5]' pillow", needed_for="A Minari dataset")


def _path(dataset_id: str) -> Any:
    return _minari().storage.get_dataset_path(dataset_id)


def _is_on_disk(dataset_id: str) -> bool:
    parse = _minari().dataset.minari_dataset.parse_dataset_id
    try:
        parse(dataset_id)
    except (ValueError, TypeError):
        raise ConfigError(
            f"{dataset_id!r} is no Minari id, which looks like 'cartpole/expert-v0'."
        ) from None
    return (_path(dataset_id) / "data").exists()


def _load(dataset_id: str) -> Any:
    try:
        return _minari().load_dataset(dataset_id, download=False)
    except ImportError as error:
        raise ConfigError(f"Cannot read the Minari dataset {dataset_id!r}: {error}") from error
    except (OSError, ValueError, LookupError) as error:
        raise DataError(f"Cannot read the dataset in {_path(dataset_id)}: {error!r}.") from error


def _spaces_of(dataset: Any) -> Spaces:
    metadata = dataset.storage.read_raw_metadata(dataset.storage.data_path)
    described = {name: json.loads(metadata.get(name, "{}")) for name in Spaces._fields}
    return Spaces(*(_in_order(getattr(dataset, name), found) for name, found in described.items()))


def _in_order(space: Space, described: Any) -> Space:
    """Minari sorts the keys of a Dict, but a network must get its parts in the env's order."""
    parts = described.get("subspaces")
    if parts and isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _in_order(space[key], part)) for key, part in parts.items()])
    if parts and isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_in_order, space.spaces, parts))
    return space


def _without_mask(given: Spaces) -> Spaces:
    observed = given.observation_space
    return Spaces(observed[OBSERVATION_KEY], given[1]) if type(observed) is WithInfoMask else given


def _fits(stored: Space, wanted: Space) -> bool:
    return dict(meaning_of(stored)) == dict(meaning_of(wanted))


def _stored_actions(codec: ActionCodec, actions: Any, rows: int) -> np.ndarray:
    """Not yet in their dtype, so that those that do not fit can still be told."""
    if isinstance(codec.space, spaces.Discrete | spaces.Box):
        return np.asarray(actions)

    def parts(of_boxes: bool) -> Iterator[np.ndarray]:
        for path, leaf in leaves_of(codec.space, "action"):
            if isinstance(leaf, spaces.Box) == of_boxes:
                values = np.reshape(functools.reduce(operator.getitem, path, actions), (rows, -1))
                yield values if of_boxes else values - choices_of(leaf)[1]

    return np.concatenate([*parts(False), *parts(True)], axis=1)


def _stacked(space: Space, values: list[Any]) -> Any:
    """From a value of `space` for each step, to an array of all steps for each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: _stacked(part, [v[key] for v in values]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stacked(part, [v[at] for v in values]) for at, part in enumerate(space))
    return values if is_text(space) else np.array(values, space.dtype)
