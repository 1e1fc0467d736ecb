"""A user's own agent class: its optimisers, extras, sampler, hooks and code."""

import subprocess
import sys

import pytest
import torch
from helpers import assert_same_training, checkpoint, environment, metrics, open_loop, summary
from python_envs import SMOKE, make_walk
from tensordict import TensorDict
from torch import nn

import sotarl
from sotarl.algos.ppo.ppo import PPO
from sotarl.algos.sac.sac import SAC
from sotarl.common.agent import OffPolicyAgent
from sotarl.common.batches.base import Batches
from sotarl.common.config import OfflineConfig
from sotarl.common.nn.optim import Adam

HALF = {"collector.total_frames": 192}


class TorchAdamW(SAC):
    def build_networks(self):
        super().build_networks()
        self.own_optim = torch.optim.AdamW(self.actor.parameters())
        self.schedulers = [torch.optim.lr_scheduler.StepLR(self.own_optim, 50)]

    def update_actor(self, batch):
        loss, metrics = self.actor_loss(batch)
        self.own_optim.zero_grad()
        loss.backward()
        self.own_optim.step()
        self.schedulers[0].step()
        return metrics


def test_a_torch_optimiser_runs_eager_and_resumes_exactly(tmp_path):
    with pytest.raises(sotarl.UserError, match=r"torch\.optim"):
        sotarl.train(
            TorchAdamW, SMOKE | {"compile.compile": True}, env=make_walk, folder=tmp_path / "refused"
        )
    for name, config in (("whole", {}), ("split", HALF), ("split", {})):
        sotarl.train(TorchAdamW, SMOKE | config, env=make_walk, folder=tmp_path / name)
    assert_same_training(tmp_path / "whole", tmp_path / "split")
    saved = checkpoint(tmp_path / "split")["loop"]["torch_optimizers"]
    assert saved["self.own_optim[0]"]["state"][0]["step"] == 128


class Remembering(PPO):
    """Its carry counts the episode's steps, as Walk's observation does."""

    carry_size = 1

    def recur(self, observation, reward, carry, exploring):
        return super().recur(observation, reward, carry, exploring)[0], carry + 1


def test_a_memory_that_on_policy_updates_would_not_see_is_refused(tmp_path):
    with pytest.raises(sotarl.UserError, match="acts with a memory"):
        sotarl.train(Remembering, SMOKE, env=make_walk, folder=tmp_path)


@pytest.mark.parametrize(("parent", "mode"), [(PPO, "inline"), (SAC, "inline"), (SAC, "async")])
def test_extras_reach_the_batch_in_their_own_rows(parent, mode, tmp_path):
    class WithExtras(parent):
        env_extras = {"cost": (1,)}  # noqa: RUF012
        carry_size = 1

        def recur(self, observation, reward, carry, exploring):
            return super().recur(observation, reward, carry, exploring)[0], carry + 1

        def acting_extras(self, observation, action, carry):
            return {"carry": carry, "sum": observation + action}

        def update(self, batch):
            time = batch["observation"]
            errors = [
                batch["next", "cost"] - time - 1,
                batch["carry"] - time,
                batch["sum"] - time - batch["action"],
            ]
            return super().update(batch) | {"error": torch.cat(errors).abs().max(), "time": time.max()}

    few_updates = {"collector.init_random_frames": 0, "optim.utd_ratio": 0.0625}
    config = SMOKE | {"collector.mode": mode} | (few_updates if parent is SAC else {})
    row = sotarl.train(WithExtras, config, env=make_walk, folder=tmp_path).metrics[-1]
    assert row["train/error"] < 1e-5 and row["train/time"] > 5


class FirstRows(Batches):
    def __init__(self, cfg, agent, dataset):
        self.actions = torch.from_numpy(dataset.action[:3])

    def sample(self):
        return TensorDict({"action": self.actions}, [3])


class MeanAction(OffPolicyAgent):
    config_type = OfflineConfig
    action_kinds = ("continuous",)
    learns_from = FirstRows
    policy_modules = ("mean",)

    def __init__(self, cfg, spec):
        super().__init__(cfg, spec)
        self.mean = nn.Parameter(torch.zeros(1))
        self.optim = Adam([self.mean], cfg.optim)

    def act(self, observation):
        return self.mean.expand(len(observation), 1)

    def update(self, batch):
        self.optim.minimize((batch["action"] - self.mean).square().mean())
        return {}


def test_a_new_algorithm_brings_its_own_sampler(tmp_path):
    actions = [[0.4], [0.5], [0.6], [-1], [-1]]
    data = {"observations": [[0.0]] * 5, "actions": actions, "rewards": [0] * 5, "terminals": [1] * 5}
    run = sotarl.train(MeanAction, SMOKE | {"optim.lr": 0.02}, env=make_walk, dataset=data, folder=tmp_path)
    assert run.objective == pytest.approx(10 * 0.5, abs=0.01)
    assert sotarl.load_policy(tmp_path)([0]) == run.policy([0])


@pytest.mark.parametrize("parent", [PPO, SAC])
def test_only_updates_are_in_train_mode_and_a_hook_follows_each(parent, tmp_path):
    modes = {"update": set(), "explore": set(), "act": set()}
    counts = []

    class Watched(parent):
        def update(self, batch):
            modes["update"].add(self.training)
            return super().update(batch)

        def recur(self, observation, reward, carry, exploring):
            modes["explore" if exploring else "act"].add(self.training)
            return super().recur(observation, reward, carry, exploring)

        def after_update(self, updates):
            counts.append(updates)

    run = sotarl.train(Watched, SMOKE, env=make_walk, folder=tmp_path)
    run.policy([0])
    assert modes == {"update": {True}, "explore": {False}, "act": {False}}
    assert counts == list(range(1, run.metrics[-1]["train/updates"] + 1))


def test_on_policy_metrics_are_means_over_the_rollouts_updates(tmp_path):
    seen = []

    class Watched(PPO):
        def update(self, batch):
            metrics = super().update(batch)
            seen.append(metrics["approx_kl"].item())
            return metrics

    one_rollout = {"collector.total_frames": 64, "collector.frames_per_batch": 64, "optim.lr": 0.01}
    run = sotarl.train(Watched, SMOKE | one_rollout, env=make_walk, folder=tmp_path)
    assert run.metrics[-1]["train/approx_kl"] == pytest.approx(sum(seen) / len(seen), rel=1e-4)
    assert seen[-1] > 1.5 * run.metrics[-1]["train/approx_kl"]


def test_an_n_step_batch_counts_its_discounted_steps():
    settings = ["env.name=tiny_envs:Steady-v0", "replay_buffer.n_step=3", "optim.batch_size=256"]
    with open_loop("sac", *settings) as loop:
        for _ in range(20):
            loop.iterate()
        batch = loop.replay.sample()
    torch.testing.assert_close(batch["discounted_steps"], batch["next", "reward"])  # Steady pays 1 a step.
    assert batch["discounted_steps"].unique().tolist() == pytest.approx([1, 1.99, 2.9701])


VARIANT = """
import torch
from sotarl import main
from sotarl.algos.ppo.ppo import PPO

class Variant(PPO):
    bonus = 0

    def act(self, observation):
        return torch.full_like(super().act(observation), self.bonus / 10)

    def update(self, batch):
        return super().update(batch) | {"bonus": torch.tensor(self.bonus)}

if __name__ == "__main__":
    Variant.bonus = 5
    main(Variant, "ppo")
"""


@pytest.mark.slow
def test_the_given_class_trains_and_a_change_to_its_script_is_noticed(tmp_path):
    script = tmp_path / "variant.py"
    run = tmp_path / "run"

    def launch(*arguments):
        command = [sys.executable, script, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment(), check=True, capture_output=True, text=True
        )

    script.write_text(VARIANT)
    launch("budget=smoke", "env.name=Pendulum-v1", "hydra.run.dir=run")
    assert metrics(run)[-1]["train/bonus"] == 5
    assert sotarl.load_policy(run, script)([1, 0, 0]).item() == 1
    first_hash = summary(run)["script_hash"]

    script.write_text(VARIANT.replace("/ 10", "/ 20"))
    assert "has changed since" in launch("resume=run", "collector.total_frames=512").stdout
    assert summary(run)["script_hash"].startswith(f"{first_hash}+")
    assert {file.read_text() for file in (run / "saved_code").iterdir()} == {VARIANT, script.read_text()}
