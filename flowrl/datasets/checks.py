"""Refusing recorded rows that cannot be trained on, and putting the others in their stored form."""

import warnings
from collections.abc import Collection

import numpy as np
from gymnasium import spaces

from flowrl.data.actions import ActionCodec
from flowrl.data.batch import SampleBatch
from flowrl.data.observations import ObservationCodec
from flowrl.data.spaces import CATEGORICAL, choices_of
from flowrl.errors import DataError, FlowWarning, did_you_mean

_OBSERVATIONS = (SampleBatch.OBS, SampleBatch.NEW_OBS)
_FLAGS = (SampleBatch.TERMINATEDS, SampleBatch.TRUNCATEDS, SampleBatch.CUTS)
_PLACES = (SampleBatch.EPS_ID, SampleBatch.AGENT_INDEX, SampleBatch.T)
_NUMBERS = (SampleBatch.REWARDS, SampleBatch.DISCOUNTS, SampleBatch.WEIGHTS)
_SHORT_EPISODE = 100  # Rows that are too few to tell anything by.


class _Fault(Exception):
    """What is wrong with a column."""


class RowChecker:
    def __init__(self, observations: ObservationCodec, actions: ActionCodec) -> None:
        self.observations, self.actions = observations, actions
        self._has_warned = False

    def __call__(self, where: str, batch: SampleBatch, names: Collection[str]) -> SampleBatch:
        """The columns of these `names`. Continuous actions are clipped, as the env's were."""
        columns: dict[str, np.ndarray] = {}
        for name in names:
            if name not in batch:
                raise DataError(
                    f"{where} has no column {name!r}, which training reads. Its columns are "
                    f"{list(batch)}.{did_you_mean(name, batch)}"
                )
            try:
                columns[name] = self._checked(where, name, batch[name])
            except _Fault as fault:
                raise DataError(f"{where}: the column {name!r} {fault}.") from None
        self._require_legal(where, columns)
        return SampleBatch.unchecked(columns, batch.count)

    def _checked(self, where: str, name: str, column: np.ndarray) -> np.ndarray:
        if column.dtype.kind not in "biuf":
            raise _Fault(f"holds {column.dtype}, and not numbers")
        if column.dtype.kind == "f":
            _require(np.abs(column) <= np.finfo(np.float32).max, "holds NaN or inf")
        if name in _OBSERVATIONS:
            return self._observations(column)
        if name == SampleBatch.ACTIONS:
            return self._actions(where, column)
        if name in _FLAGS:
            return _as(_shaped(column, (), "a flag"), np.dtype(bool), "true and false")
        if name in _NUMBERS:
            return _shaped(column, (), "one number").astype(np.float32, copy=False)
        return _shaped(column, (), "one number") if name in _PLACES else column

    def _observations(self, column: np.ndarray) -> np.ndarray:
        codec = self.observations
        what = f"the observation_space {codec.space}"
        if codec.info_mask is not None and column.shape[1:] != codec.shape:
            what += " (action_mask_in_info=False leaves out the env's mask)"
        column = _as(_shaped(column, codec.shape, what), codec.dtype, what)
        if isinstance(codec.space, CATEGORICAL):
            sizes, starts = choices_of(codec.space)
            _require_choices(column.reshape(len(column), -1) - starts, sizes, what)
        return column

    def _actions(self, where: str, column: np.ndarray) -> np.ndarray:
        codec, what = self.actions, f"the action_space {self.actions.space}"
        flat = _shaped(column, codec.shape, what).reshape(len(column), -1)
        choices, values = np.split(flat, [len(codec.categories)], axis=1)
        indexes = None
        if codec.categories:
            start = codec.space.start if isinstance(codec.space, spaces.Discrete) else 0
            indexes = _as(choices, np.dtype(np.int64), what) - start
            _require_choices(indexes, np.array(codec.categories), what)
        if not codec.num_continuous:
            return codec.pack(indexes, None)
        clipped = values.clip(codec.low, codec.high)
        with np.errstate(over="ignore"):
            far = np.abs(values - clipped) > codec.high - codec.low
        is_odd = far.mean() > 0.5 or (values != clipped).all()
        if len(far) >= _SHORT_EPISODE and is_odd and not self._has_warned:
            self._has_warned = True
            message = (
                f"{where}: most of the column 'actions' lies far outside {what}, and is clipped to "
                "it. Was it recorded in other units?"
            )
            warnings.warn(message, FlowWarning, stacklevel=2)
        return codec.pack(indexes, clipped)

    def _require_legal(self, where: str, columns: dict[str, np.ndarray]) -> None:
        mask, sizes = self.observations.mask_slice, self.actions.categories
        if mask is None or not {SampleBatch.OBS, SampleBatch.ACTIONS} <= columns.keys():
            return
        if (indexes := self.actions.unpack(columns[SampleBatch.ACTIONS])[0]) is not None:
            options = indexes + np.cumsum(sizes) - sizes
            legal = np.take_along_axis(columns[SampleBatch.OBS][:, mask], options, 1) > 0
            if not legal.all():
                raise DataError(
                    f"{where}: the column 'actions' holds one that its action_mask rules out, in "
                    f"row {legal.all(1).argmin()}. If the mask is from the env's info, "
                    "action_mask_in_info=False leaves it out."
                )


def require_single_steps(rows: SampleBatch, taker: str) -> None:
    if SampleBatch.DISCOUNTS in rows:
        raise DataError(
            f"{taker} needs rows of one step each, and the column 'discounts' says that these span "
            "several. Write them before ComputeNStepReturns."
        )


def _shaped(column: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
    """Axes of size 1 may be missing or spare."""
    if [n for n in column.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise _Fault(f"has rows of shape {column.shape[1:]}, but {what} is stored as {shape}")
    return column.reshape(len(column), *shape)


def _as(column: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        cast = column.astype(dtype, copy=False)
    if dtype.kind != "f" and cast is not column:
        _require(cast == column, f"holds a value outside {what}")
    return cast


def _require_choices(indexes: np.ndarray, sizes: np.ndarray, what: str) -> None:
    _require((indexes >= 0) & (indexes < sizes), f"holds a value outside {what}")


def _require(is_sound: np.ndarray, fault: str) -> None:
    if not is_sound.all():
        raise _Fault(f"{fault}, in row {is_sound.reshape(len(is_sound), -1).all(1).argmin()}")
