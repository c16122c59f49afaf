"""Storing each frame of image observations once, however many rows show it."""

import math
from typing import Any

import numpy as np

_MIN_FRAME_BYTES = 512  # Below this, a frame's bookkeeping eats what sharing it saves.
_BOOKKEEPING_BYTES = 200


def is_image(shape: tuple[int, ...], dtype: Any) -> bool:
    """Whether observations like this are worth keeping in a `FramePool`."""
    if dtype != np.uint8 or len(shape) < 2 or 0 in shape:
        return False
    return FramePool(shape).frame_size >= _MIN_FRAME_BYTES


class FramePool:
    """Cuts uint8 images of one shape into frames, and keeps each distinct frame while it is in use.

    Frames are found by their content, so nothing is assumed about the order of rows or how stacks
    overlap, and an image always comes back exactly as it went in.
    """

    def __init__(self, image_shape: tuple[int, ...]) -> None:
        self._image_shape = image_shape
        self._channels_last = len(image_shape) == 3 and image_shape[2] < image_shape[0]
        self.depth = 1 if len(image_shape) == 2 else image_shape[-1 if self._channels_last else 0]
        self.frame_size = math.prod(image_shape) // self.depth
        self.bytes_per_frame = self.frame_size + _BOOKKEEPING_BYTES
        self._ids: dict[bytes, int] = {}
        self._frames: list[bytes] = []
        self._uses: list[int] = []
        self._free_ids: list[int] = []

    def __len__(self) -> int:
        return len(self._ids)

    def store(self, images: np.ndarray) -> np.ndarray:
        """Keep `[B, *image_shape]` images until their `[B, depth]` frame ids are released."""
        if self._channels_last:
            images = np.moveaxis(images, -1, 1)
        ids = [self._keep(frame.tobytes()) for frame in images.reshape(-1, self.frame_size)]
        return np.array(ids, np.int32).reshape(-1, self.depth)

    def release(self, ids: np.ndarray) -> None:
        for frame_id in ids.ravel().tolist():
            self._uses[frame_id] -= 1
            if not self._uses[frame_id]:
                del self._ids[self._frames[frame_id]]
                self._frames[frame_id] = b""
                self._free_ids.append(frame_id)

    def images(self, ids: np.ndarray) -> np.ndarray:
        """The images that `store` gave these ids for, in a new array."""
        if not self._channels_last:
            return self.frames(ids).reshape(-1, *self._image_shape)
        # A channel at a time is several times faster than copying a transposed view.
        images = np.empty((len(ids), self.frame_size, self.depth), np.uint8)
        for channel in range(self.depth):
            images[:, :, channel] = self.frames(ids[:, channel])
        return images.reshape(-1, *self._image_shape)

    def frames(self, ids: np.ndarray) -> np.ndarray:
        """A new `[ids.size, frame_size]` array of these frames."""
        joined = bytearray().join([self._frames[frame_id] for frame_id in ids.ravel().tolist()])
        return np.frombuffer(joined, np.uint8).reshape(-1, self.frame_size)

    def adopt(self, frames: np.ndarray, indexes: np.ndarray) -> np.ndarray:
        """Like `store`, for images that are given as `[B, depth]` indexes into `frames`."""
        ids = [self._keep(frames[index].tobytes()) for index in indexes.ravel().tolist()]
        return np.array(ids, np.int32).reshape(indexes.shape)

    def _keep(self, frame: bytes) -> int:
        frame_id = self._ids.get(frame)
        if frame_id is None:
            if not self._free_ids:
                self._free_ids.append(len(self._frames))
                self._frames.append(b"")
                self._uses.append(0)
            frame_id = self._ids[frame] = self._free_ids.pop()
            self._frames[frame_id] = frame
        self._uses[frame_id] += 1
        return frame_id
