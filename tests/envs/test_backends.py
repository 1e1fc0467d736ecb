"""The same cases through every backend. clocks.py has the task."""

import importlib.util
import io
from typing import NamedTuple

import numpy as np
import pytest
import torch
from env_helpers import TRAINING, assert_same_steps, open_envs, open_parallel
from helpers import open_loop

from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError

MODES = ("NextStep", "SameStep", "Disabled")
COUNT = 3


class Case(NamedTuple):
    name: str
    library: str = "gymnasium"
    kwargs: dict = {}  # noqa: RUF012
    resumes: bool = False
    # Whether the library loses the last observation of an episode.
    loses: bool = False
    keys: dict = {}  # noqa: RUF012
    in_workers: bool = False

    def open(self, seeding=TRAINING, options=None, **keys):
        keys |= {"library": self.library, "kwargs": self.kwargs} | self.keys
        if self.in_workers:
            return open_parallel(self.name, COUNT, options, seeding, **keys)
        return open_envs(self.name, COUNT, seeding, options, **keys)


CLOCKS = {
    "gymnasium": Case("clocks:Clock", resumes=True),
    "mask method": Case("clocks:Clock", kwargs={"by_method": True}, resumes=True),
    "workers": Case("clocks:Clock", resumes=True, in_workers=True),
    "sync": Case("clocks:sync", "vector", resumes=True),
    **{f"wrapped {x}": Case("clocks:wrapped", "vector", {"mode": x, "by_method": True}) for x in MODES},
    **{f"listed {x}": Case("clocks:listed", "vector", {"mode": x}) for x in MODES},
    **{f"async {x}": Case("clocks:in_processes", "vector", {"mode": x}) for x in MODES},
    "async mask method": Case("clocks:in_processes", "vector", {"by_method": True}),
    "async unshared": Case("clocks:in_processes", "vector", {"shared_memory": False}),
    "pettingzoo": Case("clocks:Solo", "pettingzoo", resumes=True),
    "a user's backend": Case("clocks:Wall", "clocks:WallBackend", resumes=True),
    "tensor": Case("torch_clocks:TensorClock", "tensor", resumes=True),
    "simulator": Case("torch_clocks:Simulator", "tensor"),
    "isaac lab": Case("torch_clocks:LikeIsaacLab", "batched", loses=True),
    "isaac lab with final_obs": Case("torch_clocks:LikeIsaacLab", "batched", {"final": "final_obs"}),
    "with a device": Case("torch_clocks:WithDevice", "batched", loses=True),
    "with a device and final_obs": Case("torch_clocks:WithDevice", "batched", {"final": "final_obs"}),
    "maniskill": Case("torch_clocks:LikeManiSkill", "vector", {"final": "final_observation"}),
    "torchrl": Case("torch_clocks:RLClock", "torchrl", resumes=True),
    "torchrl batch": Case("torch_clocks:RLClock", "torchrl", {"rows": COUNT}),
    **{
        f"torchrl native_autoreset={x}": Case(
            "torch_clocks:behind_torchrl", "torchrl", {"rows": COUNT, "native": x}, loses=True
        )
        for x in (False, True)
    },
}
# Libraries with tasks of their own.
OTHERS = {
    "box2d": Case("LunarLanderContinuous-v3", resumes=True),
    "mujoco": Case("Hopper-v5", resumes=True),
    "vector cartpole": Case("CartPole-v1", "vector", resumes=True),
    "tensor cartpole": Case("CartPole-v1", "tensor", resumes=True),
    "torchrl pendulum": Case(
        "torchrl.envs:PendulumEnv", "torchrl", resumes=True, keys={"max_episode_steps": 5}
    ),
    "dm_control": Case("reacher", "dm_control", resumes=True, keys={"task": "easy", "max_episode_steps": 5}),
    "atari": Case("ALE/Breakout-v5"),
}
if importlib.util.find_spec("envpool"):
    OTHERS |= {f"envpool {x}": Case(x, "envpool", resumes=True) for x in ("CartPole-v1", "Hopper-v5")}


def cases(table):
    """Those that start processes or emulators are slow, but for one."""
    slow = {name for name in table if name.startswith("async") or name == "atari"} - {"async unshared"}
    rows = [pytest.param(x, id=name, marks=[pytest.mark.slow] * (name in slow)) for name, x in table.items()]
    return pytest.mark.parametrize("case", rows)


def play(envs, observation, steps):
    """With actions that follow from the observations, and are legal. Gives each step and its skipped rows."""
    for _ in range(steps):
        legal = envs.spec.observation.legal_actions(observation)
        actions = envs.spec.action.zeros(envs.count) + 1 if legal is None else legal.argmax(1)[:, None]
        step = envs.checked_step(observation, actions, 0, "")
        yield step, np.zeros(envs.count, bool) if envs.skipped is None else envs.skipped
        observation = step.observation


def steps_of(envs, observation, steps):
    return [step for step, _ in play(envs, observation, steps)]


def clock_of(observation):
    """[time, length, tag], which come before the mask's two flags."""
    return np.asarray(observation)[..., -5:-2]


@cases(CLOCKS)
def test_transitions_masks_scores_and_time_limits(case):
    options = EnvOptions(info_keys=("time",), extras={"time": (1,)})
    with case.open(options=options) as envs:
        envs.check_resets()
        # A library that resets itself can only be asked to reset the rows that it has ended.
        for limit in (None,) if case.name.endswith(("behind_torchrl", "WithDevice")) else (None, 3):
            before = envs.reset(0, EnvSeeding(0, step_limit=limit))
            episodes = []
            for step, skipped in play(envs, before, 30):
                assert_transitions(before[~skipped], step, ~skipped, limit, case.loses)
                before = step.observation
                episodes += step.episodes
            assert {episode.length for episode in episodes} == {2, 3, *(() if limit else (4, 5))}
            for _, reward, length, info in episodes:
                assert (reward, info) == (length * (length + 1) / 2, {"time": length})


def assert_transitions(before, step, rows, limit, loses):
    time, length, _ = clock_of(before).T
    time = time + 1
    done, terminated = step.done[rows, 0], step.terminated[rows, 0]
    np.testing.assert_array_equal(step.reward[rows, 0], time)
    np.testing.assert_array_equal(step.extras["time"][rows, 0], time)
    np.testing.assert_array_equal(done, (time == length) | (time == limit))
    np.testing.assert_array_equal(terminated, (time == length) & (length % 2 == 0))
    # Where a library loses the last observation, the step's own stands in for it.
    moved = time != length if loses else np.ones_like(done)
    after = step.next_observation[rows]
    np.testing.assert_array_equal(clock_of(after), clock_of(before) + np.float32([1, 0, 0]) * moved[:, None])
    np.testing.assert_array_equal(step.observation[rows][~done], after[~done])


@cases(CLOCKS | OTHERS)
def test_the_seed_decides_the_episodes_and_a_resume_goes_on_with_them(case):
    untouched = torch.get_rng_state()
    with case.open() as envs, case.open() as other:
        seedings = [EnvSeeding(1), EnvSeeding(0, evaluation=True), TRAINING]
        starts = [other.reset(number, seeding).tobytes() for number in (0, 7) for seeding in seedings]
        assert len(set(starts)) == 6
        first = envs.reset(7)
        assert first.tobytes() == starts[-1]
        steps = steps_of(envs, first, 21)
        assert_same_steps(steps, steps_of(other, first, 21))

        file = io.BytesIO()
        torch.save(envs.state_dict(), file)
        file.seek(0)
        other.reset()
        observation = other.restore(torch.load(file, weights_only=True))
        assert (observation is not None) == case.resumes
        if case.resumes:
            np.testing.assert_array_equal(observation, steps[-1].observation)
            assert_same_steps(steps_of(envs, observation, 12), steps_of(other, observation, 12))
    assert torch.equal(torch.get_rng_state(), untouched)


@cases({x: CLOCKS[x] for x in ("wrapped NextStep", "isaac lab with final_obs")})
@pytest.mark.parametrize("script", ["dqn", "ppo"])
def test_a_loop_gets_only_true_transitions_where_steps_are_skipped(script, case):
    keys = [f"env.name={case.name}", f"env.library={case.library}", f"collector.env_per_collector={COUNT}"]
    keys += [f"env.kwargs.{name}={value}" for name, value in case.kwargs.items()]
    with open_loop(script, *keys, "collector.frames_per_batch=96", "collector.total_frames=96") as loop:
        played = [loop.collector.step() for _ in range(32)]
    columns = {key: np.concatenate([step[key] for step in played], 1) for key in played[0]}
    before, after = clock_of(columns["observation"]), clock_of(columns["next", "observation"])
    done, terminated = (columns["next", key][..., 0] for key in ("done", "terminated"))
    np.testing.assert_array_equal(after[~terminated], before[~terminated] + np.float32([1, 0, 0]))
    np.testing.assert_array_equal(columns["next", "reward"][..., 0], before[..., 0] + 1)
    np.testing.assert_array_equal(done[:, :-1], before[:, 1:, 0] == 0)
    assert (done & ~terminated).any() and terminated.any()


@cases({name: case for name, case in CLOCKS.items() if case.loses})
def test_an_algorithm_that_needs_the_last_observation_is_refused(case):
    with case.open() as envs, pytest.raises(UserError, match=r"DQN learns from .*such as ppo"):
        envs.check_resets("DQN")
