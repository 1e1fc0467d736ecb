"""Frames stored once come back as the stacks that real envs produced."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from replay_model import Model
from tensordict import TensorDict

from sotarl.common.replay import ReplayBuffer, transitions


def assert_every_stack_comes_back(steps):
    """`steps` lists (observation, next observation) pairs, each [envs, 4, ...]."""
    observation, following = (torch.from_numpy(np.stack(stacks, 1)) for stacks in zip(*steps, strict=True))
    envs, count = observation.shape[:2]
    number = torch.arange(envs * count).view(envs, count)
    rows = TensorDict(number=number, pixels=observation, next={"pixels": following}, batch_size=number.shape)
    size = envs * (count - 5)
    buffer = ReplayBuffer(size, size, num_envs=envs, frame_stack=4, frame_key="pixels", replacement=False)
    for step in rows.split(1, dim=1):
        buffer.extend(step)
    batch = buffer.sample()
    assert (batch == rows.flatten()[batch["number"]]).all()
    assert batch["pixels"].dtype == observation.dtype
    return buffer


@pytest.mark.parametrize("padding", ["reset", "zero", np.full(4, 0.25, np.float32)], ids=str)
def test_a_three_step_time_limit_keeps_the_true_next_observation(padding):
    env = gym.make("CartPole-v1", max_episode_steps=3)
    env = gym.wrappers.FrameStackObservation(env, 4, padding_type=padding)
    observation = env.reset(seed=0)[0]
    steps = []
    for _ in range(20):
        following, _, terminated, truncated, _ = env.step(0)
        steps.append((observation[None], following[None]))
        observation = env.reset()[0] if terminated or truncated else following
    assert_every_stack_comes_back(steps)


def test_atari_stacks_survive_lost_lives_and_time_limits(tmp_path):
    vector_env = pytest.importorskip("ale_py.vector_env")
    envs = vector_env.AtariVectorEnv(
        "breakout",
        2,
        num_threads=1,
        episodic_life=True,
        max_num_frames_per_episode=400,
        autoreset_mode="SameStep",
    )
    observation = envs.reset(seed=0)[0].copy()
    steps = []
    ends = 0
    for _ in range(150):
        following, _, terminated, truncated, info = envs.step(np.ones(2, np.int64))
        done = terminated | truncated
        steps.append((observation, np.where(done[:, None, None, None], info.get("final_obs", 0), following)))
        observation = following.copy()
        ends = ends + done.sum()
    assert ends >= 4
    assert_every_stack_comes_back(steps).save(tmp_path)
    frames_stored = (tmp_path / "tensors.bin").stat().st_size // 84**2
    assert frames_stored <= 300 + 4 * (ends + 2) + 5


def test_a_million_atari_transitions_take_at_most_seven_and_a_half_gigabytes(monkeypatch):
    planned = []

    def record(blocks, *_):
        planned.extend(block.rows * block.row_bytes for block in blocks)
        raise InterruptedError

    monkeypatch.setattr(transitions, "allocate_blocks", record)
    example = Model(1, envs=8).play(1)
    example["observation"] = example["next", "observation"] = np.zeros((8, 1, 4, 84, 84), np.uint8)
    with pytest.raises(InterruptedError):
        ReplayBuffer(1_000_000, num_envs=8, frame_stack=4, n_step=3, prioritized=True).allocate(example)
    priority_tree = 10e6
    assert 1_000_000 * 84**2 < sum(planned) + priority_tree <= 7.5e9


def test_short_episodes_that_shrink_a_large_buffer_warn():
    buffer = ReplayBuffer(4000, frame_stack=4)
    with pytest.warns(UserWarning, match="replay_buffer.size"):
        buffer.extend(Model(4000, 1, depth=4, end_rate=1).play(4000))
    assert 1000 < len(buffer) < 4000
