import os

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


TINY = {"model": {"fcnet_hiddens": [2]}, "num_envs_per_worker": 2, "train_batch_size": 4, "seed": 0}
DAWN = [0, 50, 100, 150, 200]


def film(env, path, **options):
    with fl.PPO(env, **TINY) as algorithm:
        return fl.record_video(algorithm, path, **options)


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


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, DAWN * 3), ({"num_filmed": 2}, DAWN * 2), ({"num_envs_per_worker": 2}, DAWN * 2)],
)
def test_the_episodes_that_count_are_filmed_one_after_another(tmp_path, options, expected):
    result = film(Dawn, tmp_path / "a.gif", num_episodes=3, **options)
    assert shades(tmp_path / "a.gif") == expected
    assert (result["episodes_total"], result["episode_len_mean"]) == (3, 4)


def test_a_cut_episode_ends_its_film(tmp_path):
    with pytest.warns(fl.FlowWarning, match="was cut"):
        film(Dawn, tmp_path / "a.gif", num_episodes=2, max_episode_steps=2)
    assert shades(tmp_path / "a.gif") == DAWN[:3] * 2


@pytest.mark.parametrize("num_workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_filming_runs_beside_callbacks_and_leaves_training_alone(tmp_path, flat, num_workers):
    def note(episode):
        episode.custom_metrics["drawn"] = np.random.random()

    settings = TINY | {"callbacks": {"on_episode_end": note}, "num_workers": num_workers}
    with fl.PPO(Dawn, **settings) as filmed, fl.PPO(Dawn, backend="inline", **settings) as plain:
        filmed.train(), plain.train()
        environment = dict(os.environ)
        result = fl.record_video(filmed, tmp_path / "a.gif")
        assert dict(os.environ) == environment
        assert result == filmed.evaluate(1) and 0 < result["custom_metrics"]["drawn_mean"] < 1
        assert filmed.train()["custom_metrics"] == plain.train()["custom_metrics"]
        assert (flat(filmed) == flat(plain)).all()
    assert shades(tmp_path / "a.gif") == DAWN


def test_what_cannot_be_filmed_is_refused(tmp_path):
    with pytest.raises(fl.ConfigError, match="takes an algorithm"):
        fl.record_video("runs/first", tmp_path / "a.gif")
    with fl.WorkerSet(Dawn, fl.PPOPolicy) as workers:
        for path, options, message in [
            (None, {}, r"\.gif or \.mp4"),
            (tmp_path / "a.gif", {"num_filmed": 0}, "num_filmed"),
            (tmp_path / "a.gif", {"opponent": "random"}, "opponent"),
            (tmp_path / "a.gif", {"explor": True}, "explore"),
        ]:
            with pytest.raises(fl.ConfigError, match=message):
                fl.record_video(workers, path, **options)
    assert not list(tmp_path.iterdir())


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


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (lambda time: np.ones((3, 16, 16), np.uint8), r"must be \[height, width, channels\]"),
        (lambda time: np.full((16, 16, 3), 0.5), "values up to 0.5"),
        (lambda time: np.ones((16 + time, 16, 3), np.uint8), "changed from"),
    ],
)
def test_frames_that_would_spoil_the_film_are_refused(frame, message, tmp_path):
    odd = type("Odd", (Dawn,), {"render": lambda self: frame(self.time)})
    with pytest.raises(fl.ConfigError, match=message):
        film(odd, tmp_path / "a.gif")


def test_grey_frames_are_filmed(tmp_path):
    film(type("Grey", (Dawn,), {"render": lambda e: Dawn.render(e)[..., :1]}), tmp_path / "a.gif")
    assert shades(tmp_path / "a.gif") == DAWN


def test_a_video_that_cannot_be_written_is_an_error(tmp_path):
    pytest.importorskip("imageio_ffmpeg")
    (tmp_path / "a.mp4").mkdir()
    with pytest.raises(IsADirectoryError):
        film(Dawn, tmp_path / "a.mp4")
