"""Observations and actions that are more than one array of floats, from recording to playing."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import train
from test_d4rl_layout import STATES, six_rows, write
from test_recording import ID, collect

import sotarl
from sotarl.common.datasets.load import load_dataset
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec
from sotarl.deploy.scoring import score_policy

ARM = spaces.Dict(wrist=spaces.Box(-1, 1, (2,)), grip=spaces.Box(0, 10, (1,)))


class Mission(spaces.Space):
    """As MiniGrid's, which Minari cannot store."""

    def sample(self):
        return "go"

    def contains(self, value):
        return value == "go"


class Strict(gymnasium.Env):
    """It fails on an action outside its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), np.random.random(), False, False, {}


@pytest.fixture
def env_with(monkeypatch):
    def register(observation_space=STATES, action_space=ARM):
        spec = gymnasium.envs.registration.EnvSpec(
            "Strict-v0",
            lambda: Strict(observation_space, action_space),
            max_episode_steps=5,
            disable_env_checker=True,
        )
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return "env.name=Strict-v0"

    return register


@pytest.mark.parametrize(
    "space",
    [
        ARM,
        spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)]),
        spaces.Box(-2, 3, (2,), np.int32),
    ],
)
def test_recorded_actions_decode_to_what_the_env_was_given(env_with, space, capsys):
    [episode] = collect(env_with(action_space=space), "--episodes", 1)
    spec = read_spaces(STATES, space)
    given = list(
        gymnasium.vector.utils.iterate(gymnasium.vector.utils.batch_space(space, 5), episode.actions)
    )
    for env_spec in spec, None:
        data = load_dataset(ID, env_spec, spec.action.kind != "continuous")
        for row, action in zip(data.action, given, strict=True):
            decoded = data.spec.action.decode(row)
            np.testing.assert_allclose(
                spaces.flatten(space, decoded), spaces.flatten(space, action), atol=1e-6
            )
    assert "Not read" not in capsys.readouterr().out


def test_a_files_dict_actions_train_a_policy_that_records_with_noise(env_with, capsys):
    wrist = np.linspace(-1, 1, 12).reshape(6, 2)
    arrays = {key: value for key, value in six_rows().items() if key != "actions"}
    name = write("arm.npz", arrays | {"actions/wrist": wrist, "actions/grip": np.arange(0, 12, 2)})
    spec = read_spaces(STATES, ARM)
    np.testing.assert_allclose(load_dataset(name, spec, False).action[5], [1, *wrist[5]])
    joined = write("joined.npz", arrays | {"actions": np.c_[np.arange(0, 12, 2), wrist]})
    assert load_dataset(joined, spec, False).fingerprint == load_dataset(name, spec, False).fingerprint
    assert "in this order: action['grip'], action['wrist']" in capsys.readouterr().out

    train("td3_bc", "run", f"replay_buffer.dataset={name}", "env.name=null")
    [episode] = collect("run", env_with(), "--episodes", 1, "--noise", 100)
    assert set(episode.actions["grip"].ravel()) <= {0, 10}
    assert set(episode.actions["wrist"].ravel()) == {-1, 1}


def test_an_action_that_never_varies_is_played_as_that_value(env_with):
    name = write("data.npz", six_rows() | {"actions": np.c_[six_rows()["actions"], np.full(6, 3)]})
    train("td3_bc", "run", f"replay_buffer.dataset={name}", "env.name=null")
    assert sotarl.load_policy("run")(np.zeros(2))[1] == 3
    env = env_with(action_space=spaces.Box(np.float32([-2, 3]), np.float32([2, 3])))
    assert score_policy("run", [env], None, False)["eval/episode_length"] == 5


def test_text_is_recorded_and_then_named_and_left_out(env_with, capsys):
    space = spaces.Dict(at=STATES, note=spaces.Text(8), mission=Mission())
    [episode] = collect(env_with(space), "--episodes", 1)
    assert "observation['mission'] is not recorded" in capsys.readouterr().out
    assert all(space["note"].contains(note) for note in episode.observations["note"])
    for spec in read_spaces(space, ARM), None:
        assert np.array_equal(load_dataset(ID, spec, False).observation, episode.observations["at"][:-1])
        assert "Not read: observations/note." in capsys.readouterr().out


def test_an_env_that_uses_global_generators_is_recorded_the_same_twice(env_with):
    first, second = (collect(env_with(), "--episodes", 1, output=name)[0] for name in "ab")
    assert np.array_equal(first.rewards, second.rewards)


def test_a_board_keeps_its_channels_and_its_small_codes_are_pointed_out(capsys):
    boards = np.random.default_rng(0).integers(2, size=(6, 7, 7, 20), dtype=np.uint8)
    name = write("boards.npz", six_rows() | {"observations": boards})
    data = load_dataset(name, None, False)
    assert np.array_equal(data.observation, boards.transpose(0, 3, 1, 2))
    assert "divided by 255, but its largest value is 1" in capsys.readouterr().out

    # The first release took the first axis for the channels, and its runs keep that.
    old_part = data.spec.observation.parts[0].model_copy(update={"kind": "image_chw"})
    old_spec = data.spec.model_copy(update={"observation": ObservationSpec(parts=(old_part,))})
    assert np.array_equal(load_dataset(name, None, False, stored_spec=old_spec).observation, boards)


def test_fractions_for_a_uint8_space_are_refused():
    spec = read_spaces(spaces.Box(0, 255, (2,), np.uint8), spaces.Box(-2, 2, (1,)))
    name = write("data.npz", six_rows() | {"observations": np.full((6, 2), 0.5)})
    with pytest.raises(UserError, match=r"'observations' has 0.5 in row 0, but .* whole numbers"):
        load_dataset(name, spec, False)
