"""Whole runs with `replay_buffer.her=true`, and the ones that are refused."""

import goal_envs
import numpy as np
import pytest
import torch
from helpers import (
    ALGORITHMS,
    assert_same_training,
    checkpoint,
    constant_rates,
    is_continuous,
    metrics,
    replays_transitions,
    train,
)

import sotarl
from sotarl.algos.sac.sac import SAC

HER = ["replay_buffer.her=true", "replay_buffer.n_step=1", "replay_buffer.prb=false"]
REACH = "env.name=goal_envs:Reach"


def task(name):
    return [REACH if is_continuous(name) else "env.name=goal_envs:Bits", *HER]


def resumed_runs():
    yield pytest.param("sac", ["env.name=goal_envs:Tolled", "replay_buffer.her_info=[toll,{push:[2]}]"])
    yield pytest.param("dqn", [])
    yield pytest.param("sac", ["collector.mode=parallel"], marks=pytest.mark.slow)
    yield pytest.param("sac", ["compile.compile=true"], marks=pytest.mark.slow)
    for name in filter(replays_transitions, ALGORITHMS):
        if name not in ("sac", "dqn"):
            yield pytest.param(name, [], marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "more"), list(resumed_runs()))
def test_a_resume_is_exact(name, more, tmp_path):
    settings = [
        *task(name),
        "collector.env_per_collector=2",
        "replay_buffer.size=75",
        *constant_rates(name),
    ]
    settings += ["env.normalize_observation=true", "env.normalize_reward=true", "optim.utd_ratio=0.25", *more]
    train(name, tmp_path / "whole", *settings)
    train(name, tmp_path / "split", *settings, "collector.total_frames=172")
    train(name, tmp_path / "split", *settings)
    assert_same_training(tmp_path / "whole", tmp_path / "split")


def test_an_env_object_trains_and_its_saved_policy_and_export_take_its_observations(tmp_path):
    env = goal_envs.Reach()
    config = {"budget": "smoke", "replay_buffer.her": True, "env.normalize_observation": True}
    run = sotarl.train("sac", config | {"device": "cpu", "optim.utd_ratio": 0.25}, env=env, folder=tmp_path)
    assert "history" in checkpoint(tmp_path)["loop"]["replay"]
    policy = sotarl.load_policy(tmp_path)
    assert sotarl.evaluate(policy, env)["eval/reward"] == pytest.approx(run.objective)

    observation, _ = env.reset(seed=0)
    run.export(tmp_path / "policy.pt2")
    exported = torch.export.load(tmp_path / "policy.pt2").module()
    inputs = {f"observation_{key}": torch.tensor(value[None]).float() for key, value in observation.items()}
    assert exported(inputs)["action"][0].numpy() == pytest.approx(policy(observation), abs=1e-5)
    assert not np.allclose(policy(observation), policy(observation | {"desired_goal": np.ones(2)}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "learns"), [([], True), (["replay_buffer.her=false"], False), (["optim.lr=0"], False)]
)
def test_bit_flipping_is_learnt_only_with_relabelling(changes, learns, tmp_path):
    settings = ["budget=full", "+env.kwargs.bits=12", "collector.total_frames=12000", "optim.utd_ratio=0.25"]
    settings += ["collector.init_random_frames=500", "loss.annealing_frames=4000", "optim.gamma=0.9"]
    settings += ["optim.lr=2e-3", "optim.batch_size=64", "optim.target_update_interval=50"]
    settings += ["network.hidden_sizes=[128]", "logger.num_test_episodes=50", "compile.compile=false"]
    train("dqn", tmp_path, *task("dqn"), *settings, *changes)
    success = metrics(tmp_path)[-1]["eval/success"]
    assert success >= 0.8 if learns else success <= 0.2


REFUSED = [
    ("sac", ["env.name=Pendulum-v1"], "needs a Dict observation.*has only observation"),
    ("sac", ["env.wrappers=[gymnasium.wrappers.FlattenObservation]"], "wrappers that flatten"),
    ("sac", ["env.name=goal_envs:NoReward"], "has no compute_reward"),
    ("sac", ["env.name=goal_envs:UnlikeGoals"], "Give both the same space"),
    ("sac", ["env.name=goal_envs:ImageGoals"], "not an image"),
    ("sac", ["env.name=goal_envs:Tolled"], r"reads info\['toll'\].*her_info=\[toll\]"),
    ("sac", ["env.name=goal_envs:QuietlyTolled"], "a step paid.*her_info"),
    ("sac", ["env.name=goal_envs:IgnoresTheGoal"], "a step paid"),
    ("sac", ["env.name=goal_envs:InfiniteAtTheGoal"], "non-finite reward"),
    ("sac", ["env.frame_skip=2"], "a step paid.*env.frame_skip"),
    ("sac", ["env.wrappers=[goal_envs.LateBonus]"], "a step paid.*wrapper"),
    ("sac", ["env.wrappers=[{gymnasium.wrappers.FrameStackObservation:{stack_size:2}}]"], "one number"),
    ("sac", ["replay_buffer.her_info=[tol]"], r"info\['tol'\].*toll"),
    ("sac", ["replay_buffer.her_info=[reward]"], "a step's own key"),
    ("sac", ["replay_buffer.n_step=3"], "needs replay_buffer.n_step=1"),
    ("sac", ["replay_buffer.prb=true"], "needs replay_buffer.prb=false"),
    ("sac", ["env.frame_stack=2"], "needs env.frame_stack=1"),
    ("sac", ["collector.mode=async"], "needs collector.mode=inline"),
    ("sac", ["env.library=vector", "env.name=goal_envs:Batched"], "a single Gymnasium env"),
    ("iql_online", ["replay_buffer.dataset=some.hdf5"], "needs replay_buffer.dataset=null"),
    ("ppo", [], "has no replay buffer"),
    *((name, [], "relabelling needs an algorithm that") for name in ("dreamer", "online_dt", "td3_bc")),
]


@pytest.mark.parametrize(("name", "changes", "message"), REFUSED)
def test_what_would_be_wrong_is_refused(name, changes, message, tmp_path):
    with pytest.raises(sotarl.UserError, match=message):
        train(name, tmp_path, REACH, "replay_buffer.her=true", *changes)


class StoresValues(SAC):
    def acting_extras(self, observation, action, carry):
        return {"value": self.policy_q(observation, action)}


class TakesSequences(SAC):
    learns_from = "sequences"


@pytest.mark.parametrize(("agent", "message"), [(StoresValues, "acting_extras"), (TakesSequences, "single")])
def test_an_algorithm_that_would_see_the_old_goal_is_refused(agent, message, tmp_path):
    with pytest.raises(sotarl.UserError, match=message):
        sotarl.train(
            agent, {"budget": "smoke", "replay_buffer.her": True}, env=goal_envs.Reach, folder=tmp_path
        )
