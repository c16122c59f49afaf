"""Which observations get convolutions, and what those are given."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import flowrl as fl
from flowrl.data.observations import ObservationCodec
from flowrl.policies.export import export_onnx
from flowrl.replay.frames import FramePool

CHOICE = Discrete(5)
TINY = {"model": {"fcnet_hiddens": []}}


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def seen(space, obs):
    """What the first convolution is given."""
    policy = fl.PPOPolicy(space, CHOICE, TINY, seed=0)
    features = policy.observations.features(policy.observations.encode(obs)[None])
    return policy.model.actor.encoder.pictures[0].pixels(torch.tensor(features).flatten(1))[0]


@pytest.mark.parametrize(
    ("space", "channels_and_sides", "in_version_1"),
    [
        (pixels(4, 84, 84), (4, 84, 84), True),
        (pixels(210, 160, 3), (3, 210, 160), True),
        (pixels(8, 8, 12), (12, 8, 8), True),
        (pixels(8, 10), (1, 8, 10), True),
        (Box(-np.inf, np.inf, (3, 16, 20)), (3, 16, 20), True),
        (pixels(4, 96, 96, 3), (12, 96, 96), False),
        (pixels(4, 3, 60, 80), (12, 60, 80), False),
        (pixels(60, 80, 3, 4), (12, 60, 80), False),
        (pixels(8, 7, 7, 3), (24, 7, 7), False),
        (pixels(7, 7, 3), (3, 7, 7), False),
        (Box(0, 1, (10, 10, 10), bool), (10, 10, 10), False),
        (MultiBinary([4, 10, 10]), (4, 10, 10), False),
        (Box(0, 1, (10, 10, 3)), (3, 10, 10), False),
        (Box(-1, 1, (9, 9), np.int8), (1, 9, 9), False),
        (Box(0, 1, (84, 84)), (1, 84, 84), False),
        (Box(0, 1, (32, 32)), None, False),
        (Box(-np.inf, np.inf, (4, 5, 5)), None, False),
        (pixels(3, 3, 2), None, False),
        (pixels(5, 128), None, False),
        (pixels(128), None, False),
    ],
    ids=str,
)
def test_which_leaves_are_images(space, channels_and_sides, in_version_1):
    found = [(len(image.spans), *image.sides) for image in ObservationCodec(space).images]
    assert found == [channels_and_sides] * bool(channels_and_sides)
    assert bool(ObservationCodec(space, legacy_images=True).images) == in_version_1


@pytest.mark.parametrize(
    ("low", "high", "dtype", "wanted"),
    [
        (0, 255, np.uint8, [0, 1]),
        (0, 1, np.uint8, [0, 1]),
        (0, 1, bool, [0, 1]),
        (0, 255, np.float32, [0, 1]),
        (0, 65535, np.uint16, [0, 1]),
        (100, 104, np.int64, [0, 1]),
        (-2, 8, np.int8, [-0.25, 1]),
        (0, 2**20, np.int32, [0, 2**20]),
    ],
)
def test_an_image_is_scaled_by_its_bounds(low, high, dtype, wanted):
    obs = np.full((8, 8, 1), low, dtype)
    obs[2, 5] = high
    given = seen(Box(low, high, obs.shape, dtype), obs)
    assert [given[0, 0, 0], given[0, 2, 5]] == wanted


def test_each_channel_has_its_own_bounds():
    high = np.broadcast_to(np.uint8([1, 50]), (6, 6, 2))
    assert (seen(Box(0 * high, high, dtype=np.uint8), high) == 1).all()


def test_the_codes_of_a_small_grid_stay_apart():
    obs = np.zeros((7, 7, 3), np.uint8)
    obs[0, :4, 1] = [1, 2, 10, 255]
    assert seen(pixels(7, 7, 3), obs)[1, 0, :5] == pytest.approx(
        [0.347, 0.549, 1.199, 2.773, 0], abs=1e-3
    )


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (2, 3, 0, 1)])
def test_stacked_colour_frames_become_channels_and_replay_keeps_them_whole(order):
    frames = np.random.default_rng(0).integers(256, size=(2, 3, 16, 20), dtype=np.uint8)
    obs = frames.transpose(order)
    assert seen(pixels(*obs.shape), obs).numpy() == pytest.approx(frames.reshape(6, 16, 20) / 255)
    pool = FramePool(obs.shape)
    assert (pool.images(pool.store(obs[None])) == obs).all()


def test_a_custom_model_gets_floats_where_version_1_gave_them():
    class Linear(torch.nn.Linear):
        def forward(self, obs):
            return super().forward(obs.flatten(1))

    policy = fl.PPOPolicy(pixels(7, 7, 3), CHOICE, {"model": {"custom_model": Linear(147, 2)}})
    assert policy.observations.features(np.ones((1, 7, 7, 3), np.uint8)).dtype == np.float32


def test_a_filter_that_a_small_grid_leaves_idle_says_so():
    with pytest.warns(fl.FlowWarning, match="legacy_images"):
        fl.PPOPolicy(pixels(7, 7, 3), CHOICE, {"observation_filter": "MeanStdFilter"})


def test_text_is_left_out_with_a_note():
    space = Dict(a=Discrete(2), b=spaces.Tuple([spaces.Text(5), Box(0, 9, (1,))]))
    with pytest.warns(fl.FlowWarning, match=r"not see the text in observation\['b'\]\[0\]"):
        codec = fl.PPOPolicy(space, CHOICE).observations
    stored = codec.encode({"a": 1, "b": ("go", [7])})
    assert stored.tolist() == [0, 1, 7]
    assert codec.decode(stored) == {"a": 1, "b": ("", [7])}


@pytest.mark.filterwarnings("ignore::flowrl.FlowWarning")
@pytest.mark.parametrize(
    "space",
    [
        pixels(2, 16, 16, 3),
        Box(0, 1, (6, 6, 2), bool),
        Dict(image=pixels(7, 7, 3), mission=spaces.Text(5)),
    ],
    ids=["stack", "planes", "grid"],
)
@pytest.mark.slow
def test_an_exported_policy_agrees(space, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    policy = fl.PPOPolicy(space, Box(-9, 9, (2,)), TINY, seed=0)
    space.seed(0)
    rows = [space.sample() for _ in range(4)]
    session = runtime.InferenceSession(export_onnx(policy, tmp_path / "policy.onnx"))
    (name,) = (given.name for given in session.get_inputs())
    images = np.stack([row["image"] if isinstance(row, dict) else row for row in rows])
    wanted = np.array(policy.compute_actions(rows))
    assert session.run(None, {name: images})[0] == pytest.approx(wanted, abs=1e-5)
