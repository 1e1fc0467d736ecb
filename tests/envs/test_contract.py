"""A faulty env gets one message, and an env with a pitfall gets one notice."""

import gymnasium
import numpy as np
import odd_envs
import pytest
from env_helpers import TRAINING, open_envs, open_given, open_parallel, play
from gymnasium import spaces
from odd_envs import Plain, Scripted

from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError

EVALUATION = EnvSeeding(0, evaluation=True)
PAIR = spaces.Dict(a=Plain.observation_space, b=Plain.observation_space)
IMAGE = spaces.Box(0, 255, (6, 6, 3), np.uint8)
FAULTS = [
    ("OldStep", {}, "returned 4 values, as in the old Gym API"),
    ("OldReset", {}, r"reset\(self, \*, seed=None, options=None\)"),
    ("NoResetInfo", {}, r"must return \(observation, info\)"),
    ("Scripted", {"reward": None}, "reward is None"),
    ("Scripted", {"reward": [1.0, 2.0]}, r"reward is \[1.0, 2.0\]"),
    ("Scripted", {"reward": None, "first_step": 3}, "reward is None"),
    ("Scripted", {"reward": np.ones(2), "first_step": 3}, "not one number"),
    ("Scripted", {"terminated": np.ones(2, bool)}, "terminated=array"),
    ("Scripted", {"info": None}, "info=None"),
    (
        "Scripted",
        {"observation_space": PAIR, "observation": {"a": np.zeros(1)}},
        r"observation\['b'\] is missing",
    ),
    ("Scripted", {"observation": np.zeros(2)}, r"has shape \(2,\), but its space says \(1,\)"),
    ("Scripted", {"observation": ["left"]}, "its space says numbers"),
    ("Scripted", {"observation_space": IMAGE, "observation": np.full((6, 6, 3), 0.5)}, "says uint8 pixels"),
    ("Scripted", {"observation_space": spaces.Discrete(3), "observation": 0.5}, "whole numbers"),
]


@pytest.fixture
def register():
    def register(entry_point):
        gymnasium.register("Temporary-v0", entry_point, max_episode_steps=3)
        return "Temporary-v0"

    yield register
    gymnasium.registry.pop("Temporary-v0", None)


@pytest.mark.parametrize(("name", "kwargs", "message"), FAULTS)
@pytest.mark.parametrize("way", ["by id", "preprocessed", "as an object"])
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_a_fault_is_named(name, kwargs, message, way):
    if way == "as an object":  # With Gymnasium's own checker and time limit around it.
        opened = open_given(gymnasium.make(f"Odd{name}-v0", **kwargs))
    else:
        keys = {"frame_skip": 2, "frame_stack": 2} if way == "preprocessed" else {}
        opened = open_envs(f"odd_envs:Odd{name}-v0", kwargs=kwargs, **keys)
    with opened as envs, pytest.raises(UserError, match=message):
        envs.reset()
        play(envs, 3)


class ManyAgents:
    possible_agents = ("left", "right")


def test_something_that_is_only_like_a_pettingzoo_env_is_named(register):
    for given in (ManyAgents, ManyAgents()):
        with pytest.raises(UserError, match=r"Inherit from pettingzoo\.ParallelEnv"):
            open_given(given)
    with pytest.raises(UserError, match=r"must be one gymnasium\.Env"):
        open_envs(register(ManyAgents))


@pytest.mark.parametrize(
    ("make", "found"),
    [
        (type("VecEnv", (), {"num_envs": 2}), "a vector env of another API"),
        (type("Env", (), {"__module__": "gym.core"}), "an env of the old gym package"),
    ],
)
def test_another_kind_of_env_is_named(make, found, register):
    for given in (make, make()):
        with pytest.raises(UserError, match=f"must be one gymnasium.Env, but it is {found}"):
            open_given(given)
    with pytest.raises(UserError, match=r"must be one gymnasium\.Env"):
        open_envs(register(make))


def test_a_missing_space_is_named(register):
    with pytest.raises(UserError, match=r"observation_space of Temporary-v0 is missing"):
        open_envs(register(type("Bare", (gymnasium.Env,), {})))


def test_checking_makes_no_extra_call_and_leaves_no_trace():
    class Robot(Plain):
        calls = ()

        def report(self):
            self.calls += (self.steps,)
            return {}

    robot = Robot()
    with open_given(gymnasium.wrappers.TimeLimit(robot, 9)) as envs:
        assert robot.calls == ()
        envs.reset()
        play(envs, 2)
    assert robot.calls == (0, 1, 2)
    assert not vars(robot).keys() & {"reset", "step"}


def test_one_object_behind_an_id_is_never_shared(register):
    env = Plain()
    name = register(lambda: env)
    with pytest.raises(UserError, match="gave the same object twice"):
        open_envs(name, 2)
    with open_envs(name), pytest.raises(UserError, match=r"logger\.num_test_envs=0"):
        open_envs(name, 1, EVALUATION)


@pytest.mark.parametrize("parallel", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_env_that_opens_once_names_the_keys(parallel, tmp_path):
    name = "odd_envs:OddOneAtATime-v0"
    kwargs = {"lock": str(tmp_path / "lock")}
    open_training = open_parallel if parallel else open_envs
    with pytest.raises(UserError, match=r"FileExistsError.*env_per_collector=1 and logger.num_test_envs=0"):
        open_training(name, 2, kwargs=kwargs)
    with open_training(name, 1, kwargs=kwargs), pytest.raises(UserError, match=r"set logger.num_test_envs=0"):
        open_envs(name, 1, EVALUATION, kwargs=kwargs)
    assert not (tmp_path / "lock").exists()


def test_an_env_that_never_opens_keeps_its_own_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        open_envs("odd_envs:OddOneAtATime-v0", 2, kwargs={"lock": str(tmp_path / "no" / "lock")})


@pytest.mark.parametrize(
    ("name", "keys", "notice"),
    [
        ("Pendulum-v1", {"wrappers": ["gymnasium.wrappers.NormalizeReward"]}, "env.normalize_reward"),
        ("odd_envs:OddBoard-v0", {}, "CodesAsValues"),
    ],
)
def test_a_notice_is_printed_once_a_run(name, keys, notice, capsys):
    options = EnvOptions()
    for seeding in (TRAINING, EVALUATION):
        with open_envs(name, 2, seeding, options, **keys) as envs:
            envs.reset()
            play(envs, 9)
    (line,) = capsys.readouterr().out.splitlines()
    assert notice in line


def test_workers_hand_their_notices_to_the_main_process(capsys):
    with open_parallel("Pendulum-v1", 1, wrappers=["gymnasium.wrappers.NormalizeReward"]) as envs:
        envs.reset()
    assert capsys.readouterr().out.count("env.normalize_reward") == 1


def test_a_real_image_gets_no_notice(capsys):
    with open_given(Scripted(IMAGE)) as envs:
        envs.reset()
        play(envs, 9)
    assert capsys.readouterr().out == ""


def test_the_wrapper_that_the_notice_names_keeps_codes_whole(capsys):
    with open_given(odd_envs.Board, wrappers=["sotarl.common.envs.codes.CodesAsValues"]) as envs:
        assert set(envs.reset().ravel().tolist()) == {0, 1}
        play(envs, 9)
        assert envs.spec.observation.image_shape is None
        assert envs.spec.observation.parts[0].grid_shape == (20, 7, 7)
    assert capsys.readouterr().out == ""
