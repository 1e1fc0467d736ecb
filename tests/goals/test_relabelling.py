"""Relabelled batches, against plain lists of the episodes that were played."""

import collections

import goal_envs
import numpy as np
import pytest
import torch
from helpers import open_loop

from sotarl.common.envs.goal_rewards import GoalFunction

HER = ["replay_buffer.her=true", "optim.batch_size=200", "collector.init_random_frames=100000"]
ACHIEVED = slice(1, 3)
DESIRED = slice(3, 5)
Step = collections.namedtuple("Step", "number observation action next_observation reward terminated episode")


def reach(*overrides, env="Reach"):
    return open_loop("sac", f"env.name=goal_envs:{env}", *HER, *overrides)


class Played:
    """Collects with a loop, and keeps every step under its action, which is random and so unique."""

    def __init__(self, loop):
        self.loop = loop
        self.steps = {}
        self.cut()

    def cut(self):
        self.running = [[] for _ in range(self.loop.cfg.env_count)]

    def collect(self, count):
        for _ in range(count):
            new = self.loop.collect()
            keys = [
                "observation",
                "action",
                *(("next", key) for key in ("observation", "reward", "terminated")),
            ]
            for env, episode in enumerate(self.running):
                step = Step(len(self.steps), *(new[key][env, 0].copy() for key in keys), episode)
                self.steps[step.action.tobytes()] = step
                episode.append(step)
                if new["next", "done"][env]:
                    self.running[env] = []

    def check_batch(
        self, reward_of=lambda step, goal: -np.linalg.norm(step.next_observation[ACHIEVED] - goal)
    ):
        """Gives the numbers of each relabelled step and of the step that its goal came from."""
        batch = draw(self.loop)
        pairs = []
        for row, action in enumerate(batch["action"].numpy()):
            step = self.steps[action.tobytes()]
            assert step.number >= len(self.steps) - self.loop.cfg.replay_buffer.size
            observation = step.observation.copy()
            next_observation = step.next_observation.copy()
            reward = step.reward.item()
            if row < 160:
                goal = batch["observation"].numpy()[row, DESIRED]
                future = [later for later in step.episode if later.number >= step.number]
                (source,) = (later for later in future if (later.next_observation[ACHIEVED] == goal).all())
                pairs.append((step.number, source.number))
                observation[DESIRED] = goal
                next_observation[DESIRED] = goal
                reward = reward_of(step, goal)
            assert (batch["observation"].numpy()[row] == observation).all()
            assert (batch["next", "observation"].numpy()[row] == next_observation).all()
            assert batch["next", "reward"].numpy()[row, 0] == pytest.approx(reward, abs=1e-5)
            assert (batch["discount"].numpy()[row, 0] == 0) == step.terminated.item()
        return pairs


def draw(loop):
    loop.replay.before_update()
    return loop.replay.sample()


@pytest.mark.parametrize(("envs", "size"), [(1, 1000), (1, 5), (3, 50), (4, 9)])
def test_goals_come_from_later_in_the_episode_as_the_ring_wraps_and_episodes_are_cut(envs, size):
    with reach(f"collector.env_per_collector={envs}", f"replay_buffer.size={size}") as loop:
        played = Played(loop)
        for count in (1, 2, 7, 11, 5, 17, 1, 13):
            played.collect(count)
            played.check_batch()
            if count in (7, 5, 17):
                loop.restart_episodes()  # As after an evaluation on the training envs.
                played.cut()


def test_steps_are_uniform_and_so_are_their_later_goals():
    with reach("collector.env_per_collector=2", "replay_buffer.size=15") as loop:
        played = Played(loop)
        played.collect(20)
        counts = collections.Counter(pair for _ in range(30) for pair in played.check_batch())
    for step in list(played.steps.values())[-15:]:
        future = [later.number for later in step.episode if later.number >= step.number]
        expected = 30 * 160 / 15 / len(future)
        for number in future:
            assert abs(counts[step.number, number] - expected) < 4 * expected**0.5


@pytest.mark.parametrize("saved_buffer", [True, False])
def test_no_goal_crosses_a_resume_that_restarts_the_episodes(saved_buffer, tmp_path):
    settings = ["collector.env_per_collector=4", f"checkpoint.replay_buffer={saved_buffer}"]
    with reach(*settings, env="Forgetful") as loop:
        played = Played(loop)
        played.collect(3)
        state = loop.save(tmp_path)
    with reach(*settings, env="Forgetful") as played.loop:
        assert not played.loop.restore(state, tmp_path)
        torch.manual_seed(1)  # Or the random actions would repeat.
        played.cut()
        played.collect(3)
        assert (min(played.check_batch())[0] < 12) == saved_buffer


@pytest.mark.parametrize("mode", ["inline", pytest.param("parallel", marks=pytest.mark.slow)])
def test_the_reward_gets_each_steps_own_info(mode):
    def reward_of(step, goal):
        distance = np.linalg.norm(step.next_observation[ACHIEVED] - goal)
        return -distance - 0.1 * step.next_observation[0] - np.square(step.action).sum()

    settings = ["replay_buffer.her_info=[toll,{push:[2]}]", "collector.env_per_collector=2"]
    with reach(*settings, f"collector.mode={mode}", env="Tolled") as loop:
        played = Played(loop)
        played.collect(20)
        played.check_batch(reward_of)


def test_a_wrappers_own_compute_reward_counts():
    with reach("env.wrappers=[goal_envs.Doubled]") as loop:
        played = Played(loop)
        played.collect(20)
        played.check_batch(lambda step, goal: -2 * np.linalg.norm(step.next_observation[ACHIEVED] - goal))


def test_terminations_are_relabelled_where_the_env_can_compute_them():
    def is_there(observation):
        return np.linalg.norm(observation[ACHIEVED] - observation[DESIRED]) < 0.5

    with reach(env="EndsAtTheGoal") as loop:
        played = Played(loop)
        played.collect(100)
        batch = draw(loop)
    seen = set()
    for row in batch:
        step = played.steps[row["action"].numpy().tobytes()]
        fell = step.terminated.item() and not is_there(step.next_observation)
        ends = fell or is_there(row["next", "observation"].numpy())
        assert row["next", "terminated"].item() == (row["discount"].item() == 0) == ends
        seen.add((step.terminated.item(), bool(ends)))
    assert seen == {(False, False), (False, True), (True, True)}


@pytest.mark.parametrize(
    ("kind", "takes_batches"), [("Reach", True), ("QuietlyTolled", False), ("MixesRows", False)]
)
def test_a_batch_is_one_call_only_where_that_gives_the_same_rewards(kind, takes_batches):
    env = getattr(goal_envs, kind)()
    rewards = GoalFunction(env.compute_reward)
    for achieved, desired in np.random.default_rng(0).normal(size=(6, 2, 8, 2)):
        expected = [env.compute_reward(*goals, {}) for goals in zip(achieved, desired, strict=True)]
        assert rewards(achieved, desired, {}) == pytest.approx(expected)
    assert rewards.takes_batches == takes_batches


def test_rounding_at_the_edge_of_a_target_is_no_reason_to_refuse():
    with reach(env="OnTheEdge") as loop:
        steps = [loop.collect() for _ in range(60)]
    goals = np.concatenate([step["next", "observation"][0] for step in steps]).astype(float)
    paid = np.array([step["next", "reward"].item() for step in steps])
    assert (goal_envs.OnTheEdge().compute_reward(goals[:, ACHIEVED], goals[:, DESIRED], {}) != paid).any()


def test_new_goals_are_not_clipped_where_the_envs_goal_never_varies():
    with reach("+env.kwargs.fixed_goal=0.5", "env.normalize_observation=true") as loop:
        for _ in range(100):
            loop.collect()
        goals = draw(loop)["observation"][:160, DESIRED]
    assert goals.abs().max() < 6 and 0.5 < goals.std() < 2


@pytest.mark.parametrize(
    ("script", "env", "achieved", "desired"),
    [
        ("sac", ["env.name=goal_envs:Reach", "+env.kwargs.camera=true"], ACHIEVED, DESIRED),
        ("dqn", ["env.name=goal_envs:Bits", "+env.kwargs.goal=codes"], slice(0, 8), slice(8, 16)),
        ("dqn", ["env.name=goal_envs:MaskedBits", "env.action_mask=true"], slice(0, 4), slice(4, 8)),
    ],
    ids=["beside an image", "one-hot", "before a mask"],
)
def test_other_encodings_of_goals(script, env, achieved, desired):
    with open_loop(script, *env, *HER, "replay_buffer.n_step=1") as loop:
        for _ in range(30):
            loop.collect()
        batch = draw(loop)
    after = batch["next", "observation"]
    reached = (after[:, achieved] == after[:, desired]).all(1)
    assert torch.equal(reached, batch["next", "reward"][:, 0] == 0)
    assert torch.equal(batch["observation"][:, desired], after[:, desired])
    assert 0.15 < reached[:160].float().mean() < 0.9
