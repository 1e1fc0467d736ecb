"""How spaces are read, described and compared."""

import numpy as np
import pytest
from env_helpers import open_envs, open_given, play
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from odd_envs import Scripted
from probe_envs import SPACES

from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.spaces import read_action_space, read_observation_space, read_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec

UNIT = spaces.Box(-1, 1, (1,))
# As the first release stored the spec of the board.
OLD_BOARD = {
    "observation": {"parts": [{"kind": "image_chw", "shape": (7, 7, 20)}], "frame_stack": 1},
    "action": {"kind": "continuous", "shape": (1,), "dtype": "float32", "low": (-1,), "high": (1,)},
}


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((7, 7, 20), (20, 7, 7)),
        ((20, 7, 7), (20, 7, 7)),
        ((6, 7, 20), (20, 6, 7)),
        ((20, 6, 7), (20, 6, 7)),
        ((4, 4, 16), (16, 4, 4)),
        ((210, 160, 3), (3, 210, 160)),
        ((3, 20, 200), (3, 20, 200)),
        ((4, 84, 84, 3), (12, 84, 84)),
        ((5, 9), (1, 5, 9)),
    ],
)
def test_the_channel_axis_is_found(shape, expected):
    assert read_observation_space(pixels(*shape)).image_shape == expected


def test_a_stored_run_keeps_its_reading_while_the_space_is_the_same():
    options = EnvOptions(spec=Spec(**OLD_BOARD))
    with open_envs("odd_envs:OddBoard-v0", options=options) as old, open_envs("odd_envs:OddBoard-v0") as new:
        np.testing.assert_array_equal(np.moveaxis(old.reset(), -1, 1), new.reset())
        assert options.spec.differences(old.spec) == []
        assert (
            "7 channels of 7x20, and is now an image, 20 channels of 7x7" in old.spec.differences(new.spec)[0]
        )
    with open_envs("Pendulum-v1", options=options) as other:
        assert other.reset().shape == (1, 3)


def test_the_description_names_each_part():
    space = spaces.Dict(
        camera=pixels(8, 6, 3),
        grid=spaces.Box(0, 1, (10, 10, 4), bool),
        mission=spaces.Text(9),
        turn=spaces.Discrete(4),
    )
    assert read_spaces(space, spaces.Box(-2, 2, (3,))).describe().splitlines() == [
        "observation['camera']: an image, 3 channels of 8x6",
        "observation['grid']: 400 values, flattened from 10x10x4 "
        "(network.encoder=cnn reads them as 4 channels of 10x10)",
        "observation['turn']: 1 category code with 4 choices, one-hot",
        "observation['mission']: left out, because Text spaces are not supported",
        "action: 3 continuous values from -2 to 2",
    ]


@pytest.mark.parametrize("frame_stack", [1, 2])
def test_a_text_entry_is_left_out(frame_stack):
    env = Scripted(spaces.Dict(mission=spaces.Text(9), x=UNIT), observation={"mission": "go", "x": [0.5]})
    with open_given(env, frame_stack=frame_stack) as envs:
        assert envs.reset().tolist() == [[0.5] * frame_stack]
        assert [entry.path for entry in envs.spec.observation.left_out] == [("mission",)]


@pytest.mark.parametrize(
    "space",
    [
        *(space for name, space in SPACES.items() if name != "text"),
        spaces.Box(np.float32([0, -np.inf]), np.float32([1, 5])),
        spaces.Box(0, 1, (3, 3, 2), bool),
        spaces.Box(-np.inf, np.inf, (2,), np.int64),
    ],
)
def test_the_space_is_rebuilt_from_plain_data(space):
    spec = Spec(**read_spaces(space, UNIT).model_dump())
    assert spec.observation.space() == space
    if isinstance(space, spaces.Box):
        assert spec.stacked(2).observation.space() == batch_space(space, 2)


@pytest.mark.parametrize(
    ("observation", "action", "expected"),
    [
        (spaces.Box(-5, 5, (1,), np.float64), spaces.Box(-1, 1, (1,), np.float64), None),
        (spaces.Box(-1, 1, (2,)), UNIT, "observation had shape (1,), and now has shape (2,)."),
        (spaces.Dict(x=UNIT), UNIT, "observation (1 value) is gone. observation['x'] (1 value) is new."),
        (UNIT, spaces.Box(-1, 2, (1,)), "The action bounds changed: they were -1 to 1, and are now -1 to 2."),
        (
            UNIT,
            spaces.Discrete(3),
            "The action was 1 continuous value from -1 to 1, and is now one of 3 choices.",
        ),
    ],
)
def test_differences_name_what_changed(observation, action, expected):
    assert " ".join(read_spaces(UNIT, UNIT).differences(read_spaces(observation, action))) == (expected or "")


def test_only_pixels_from_0_to_255_are_taken_for_a_uint8_image():
    spec = read_observation_space(pixels(2, 2))
    assert spec.encode([[0, 7], [200.0, 255]]).tolist() == [[[0, 7], [200, 255]]]
    for wrong in ([[0, 0.2], [0.4, 0.9]], np.eye(2), [[0, 300], [0, 0]], [[-1, 9], [9, 9]]):
        with pytest.raises(UserError, match="says uint8 pixels from 0 to 255"):
            spec.encode(wrong)


@pytest.mark.parametrize(
    ("space", "kind", "action", "expected"),
    [
        (
            spaces.Dict(wheel=spaces.Box(0, 10, (2,), np.float64), arm=spaces.Tuple([UNIT])),
            "continuous",
            [0.5, -1, 0],
            {"arm": ([0.5],), "wheel": [0, 5]},
        ),
        (
            spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
            "multi_discrete",
            [0, 1, 0],
            (-1, [1, 0]),
        ),
        (spaces.Dict(move=spaces.Discrete(4)), "discrete", [3], {"move": 3}),
        (spaces.Box(-2, 2, (2,), np.int32), "multi_discrete", [0, 4], [-2, 2]),
        (spaces.Box(1, 5, (1,), np.uint8), "discrete", [2], [3]),
    ],
)
def test_structured_and_integer_actions_reach_the_env(space, kind, action, expected):
    env = Scripted(action_space=space)
    with open_given(env) as envs:
        spec = envs.spec.action
        envs.reset()
        envs.step(np.array([action], spec.zeros().dtype))
        np.testing.assert_equal(spec.flatten(env.action), spec.flatten(expected))
        assert spec.kind == kind
        for _ in range(3):
            assert space.contains(env.action)
            play(envs, 1)


def test_an_unbounded_integer_action_is_refused():
    with pytest.raises(UserError, match="more than 10,000 values"):
        read_action_space(spaces.Box(-np.inf, np.inf, (2,), np.int64))


@pytest.mark.filterwarnings("ignore:.*maximum and minimum values are equal")
def test_an_action_whose_low_equals_its_high_keeps_that_value():
    env = read_action_space(spaces.Box(np.float32([3, -2]), np.float32([3, 2])))
    learnt = read_action_space(spaces.Box(np.float32([2, -1]), np.float32([4, 1])))
    action = learnt.in_terms_of(env, np.float32([[0, 0.5]]))
    assert env.decode(action[0]).tolist() == [3, 0.5]
