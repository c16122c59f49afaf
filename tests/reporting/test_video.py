import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import flowrl as fl
from flowrl.reporting import video

Image = pytest.importorskip("PIL.Image")
ImageSequence = pytest.importorskip("PIL.ImageSequence")


class Dawn(gymnasium.Env):
    """Its picture, of odd width and height, gets 50 shades lighter at each of four steps."""

    observation_space = gymnasium.spaces.Discrete(5)
    action_space = gymnasium.spaces.Discrete(2)
    metadata = {"render_fps": 10}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, 0.0, self.time == 4, False, {}

    def render(self):
        return np.full((15, 31, 3), 50 * self.time, np.uint8)


def film(env, path):
    settings = {"model": {"fcnet_hiddens": [2]}, "num_envs_per_worker": 2, "train_batch_size": 4}
    camera = video.Camera(path)
    with fl.PPO(env, callbacks=camera, **settings) as algorithm:
        algorithm.workers.local_worker().sample()  # Not filmed.
        with camera:
            algorithm.evaluate(4)


def shades(path):
    with Image.open(path) as gif:
        assert gif.size == (31, 15) and gif.info["duration"] == 100
        return [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)]


def test_a_gif_shows_one_episode_from_its_reset_to_its_end(tmp_path):
    film(Dawn, tmp_path / "new/é.gif")
    assert shades(tmp_path / "new/é.gif") == [0, 50, 100, 150, 200]


def test_a_vector_envs_next_episode_is_never_shown(tmp_path):
    film(lambda: SyncVectorEnv([Dawn], autoreset_mode=AutoresetMode.SAME_STEP), tmp_path / "a.gif")
    assert shades(tmp_path / "a.gif") == [0, 50, 100, 150]


def test_a_long_gif_is_cut_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_GIF_FRAMES", 3)
    with pytest.warns(fl.FlowWarning, match="ends after 3 frames"):
        film(Dawn, tmp_path / "a.gif")
    assert shades(tmp_path / "a.gif") == [0, 50, 100]


def test_an_mp4_holds_the_same_pictures(tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    film(Dawn, tmp_path / "a.mp4")
    about, *frames = ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert about["size"] == (32, 16) and about["fps"] == 10
    assert [frame[0] for frame in frames] == pytest.approx([0, 50, 100, 150, 200], abs=4)


def test_an_env_that_draws_nothing_is_named(tmp_path):
    class Blind(Dawn):
        render = gymnasium.Env.render

    with pytest.raises(fl.ConfigError, match="render_mode='rgb_array'"):
        film(Blind, tmp_path / "a.gif")
    assert not list(tmp_path.iterdir())


def test_a_render_that_fails_is_quoted(tmp_path):
    class Headless(Dawn):
        def render(self):
            raise OSError("no display")

    with pytest.raises(fl.ConfigError, match=r"render\(\) raised OSError\('no display'\)"):
        film(Headless, tmp_path / "a.gif")
