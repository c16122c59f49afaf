"""Filming episodes as a GIF or a video."""

import math
import os
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium.vector import VectorEnv

from flowrl.errors import ConfigError, FlowWarning, import_extra
from flowrl.workers.callbacks import Callbacks
from flowrl.workers.episodes import Episode

MAX_GIF_FRAMES = 2000  # A GIF is held in memory until it is written.
_MAX_GIF_FPS = 50  # Viewers slow down anything faster.
_DEFAULT_FPS = 30
_ATARI_FPS = 15


def film_for(path: str | os.PathLike[str]) -> "_Gif | _Video":
    """The writer of such a file. It touches nothing until it gets a frame."""
    kinds: dict[str, type[_Gif | _Video]] = {".gif": _Gif, ".mp4": _Video}
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in kinds:
        raise ConfigError(f"A recording's file must end in .gif or .mp4, unlike {path}.")
    return kinds[Path(path).suffix.lower()](Path(path).expanduser().absolute())


class Camera(Callbacks):
    """Callbacks that film the first env of an evaluation of `num_episodes`, inside `with camera:`.

    The env needs `render_mode="rgb_array"`. Atari's cannot render, so is filmed as the policy
    sees it.
    """

    def __init__(self, path: str | os.PathLike[str], num_episodes: int, num_filmed: int) -> None:
        self._film = film_for(path)
        self._num_episodes, self._num_filmed = num_episodes, num_filmed
        self._ended = 0
        self._shape: tuple[int, ...] | None = None
        self._is_rolling = False
        self._held: tuple[np.ndarray, float] | None = None

    def on_episode_start(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        if env_index == 0:
            # Past its share, it plays on for the other envs' sake, and that does not count.
            share = math.ceil(self._num_episodes / worker.env_group.num_envs)
            self._is_rolling, self._held = self._ended < min(share, self._num_filmed), None
            self.on_episode_step(episode=episode, env=env, worker=worker, env_index=env_index)

    def on_episode_step(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        if env_index == 0 and self._is_rolling and not self._film.is_full:
            self._write_held()
            self._held = _frame_of(env, episode)

    def on_episode_end(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        if env_index == 0 and self._is_rolling:
            self._is_rolling, self._ended = False, self._ended + 1
            if not isinstance(env, VectorEnv):
                self._write_held()

    def _write_held(self) -> None:
        """A frame waits one step: a vector env's last one may show its next episode already."""
        if self._held is not None:
            shape = self._held[0].shape
            if self._shape is None:
                self._shape = shape
                self._film.path.parent.mkdir(parents=True, exist_ok=True)
                self._film.path.open("ab").close()  # ffmpeg would fail without a word.
            if shape != self._shape:
                raise ConfigError(f"The frames of render() changed from {self._shape} to {shape}.")
            self._film.write(*self._held)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._film.close()


def _frame_of(env: Any, episode: Episode) -> tuple[np.ndarray, float]:
    """An RGB frame, and how many of them make a second."""
    if type(env).__name__ == "AtariVectorEnv":
        newest = episode.last_obs[-1]
        return newest if newest.ndim == 3 else np.dstack([newest] * 3), _ATARI_FPS
    try:
        frame = env.render()
    except NotImplementedError:
        frame = None
    except Exception as error:  # Mostly a package or a display that this machine lacks.
        is_mujoco = type(error).__module__.startswith("mujoco")
        hint = " With no display, set MUJOCO_GL=egl or osmesa." if is_mujoco else ""
        raise ConfigError(
            f"Cannot record, as the env's render() raised {error!r}.{hint}"
        ) from error
    if np.ndim(frame) == 4:  # A vector env gives one for each of its envs.
        frame = frame[0]
    if np.ndim(frame) != 3:
        raise ConfigError(
            "To be recorded, the env must take render_mode='rgb_array' and then return an image "
            f"from render(). It returned {frame!r:.80}."
        )
    frame = np.asarray(frame)
    is_scaled = frame.dtype.kind == "f" and 0 < frame.max() <= 1
    if frame.shape[2] not in (1, 3, 4) or is_scaled:
        raise ConfigError(
            "A frame from render() must be [height, width, channels] with values from 0 to 255, "
            f"not {frame.dtype} of shape {frame.shape} with values up to {frame.max():g}."
        )
    frame = frame.repeat(3, 2) if frame.shape[2] == 1 else frame
    fps = getattr(env, "metadata", {}).get("render_fps") or _DEFAULT_FPS
    return np.array(frame, np.uint8)[..., :3], fps


class _Gif:
    def __init__(self, path: Path) -> None:
        self._image = import_extra("PIL.Image", package="pillow", needed_for="Recording a GIF")
        self.path = path
        self._frames: list[Any] = []
        self._fps = 0.0

    @property
    def is_full(self) -> bool:
        return len(self._frames) == MAX_GIF_FRAMES

    def write(self, frame: np.ndarray, fps: float) -> None:
        self._fps = min(fps, _MAX_GIF_FPS)
        if not self.is_full:
            image = self._image.fromarray(frame)
            self._frames.append(image.quantize(method=self._image.Quantize.FASTOCTREE))

    def close(self) -> None:
        if self.is_full:
            message = f"The GIF ends after {MAX_GIF_FRAMES:,} frames. An .mp4 has no such limit."
            warnings.warn(message, FlowWarning, stacklevel=3)
        if self._frames:
            first, *rest = self._frames
            first.save(
                self.path, save_all=True, append_images=rest, duration=1000 / self._fps, loop=0
            )


class _Video:
    is_full = False

    def __init__(self, path: Path) -> None:
        self._ffmpeg = import_extra(
            "imageio_ffmpeg", package="imageio-ffmpeg", needed_for="Recording a video"
        )
        self.path = path
        self._writer: Any = None

    def write(self, frame: np.ndarray, fps: float) -> None:
        height, width, _ = frame.shape
        frame = np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], "edge")  # For H.264.
        if self._writer is None:
            size = frame.shape[1::-1]
            file = str(self.path)
            self._writer = self._ffmpeg.write_frames(file, size, fps=fps, macro_block_size=2)
            self._writer.send(None)
        self._writer.send(np.ascontiguousarray(frame))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
