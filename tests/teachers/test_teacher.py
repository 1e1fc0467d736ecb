"""`teacher=`: its loss, its schedule, what it refuses, and the runs that have one."""

import contextlib
import sys
import types

import numpy as np
import pytest
import taught_envs
import torch
from helpers import ROOT, checkpoint, compose, metrics, open_loop, refusal, train
from torch import distributions

import sotarl
from sotarl.algos.dagger.dagger import DAgger
from sotarl.algos.ppo.ppo import PPO
from sotarl.common.envs.steps import Episode
from sotarl.common.nn.distributions import Categorical, Gaussian
from sotarl.common.nn.imitation import imitation_loss
from sotarl.common.run.assembly import assemble
from sotarl.common.run.request import RunRequest
from sotarl.policy.controllers import open_controller

SMOKE = {"budget": "smoke", "device": "cpu", "env.name": "taught_envs:Echo"}
ECHO = ["env.name=taught_envs:Echo", "teacher=taught_envs:echo"]
HEATER = ["env.name=heater:Heater-v0", "teacher=heater:rule", "compile.compile=false"]


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def test_the_loss_is_a_divergence_from_the_noisy_teacher():
    mean, action, logits = torch.randn(3, 6, 4)
    student, teacher = (distributions.Normal(centre, 0.2) for centre in (mean, action))
    expected = distributions.kl_divergence(teacher, student).sum(-1).mean()
    assert imitation_loss(Gaussian(mean, torch.tensor(0.2).log()), action, 0.2) == pytest.approx(expected)

    policy = Categorical(logits, [4], torch.tensor([True, False, True, True]))
    expected = torch.nn.functional.cross_entropy(
        logits[:, [0, 2, 3]], torch.ones(6).long(), label_smoothing=0.1
    )
    assert imitation_loss(policy, torch.full((6, 1), 2), 0.2) == pytest.approx(expected)


def test_daggers_update_is_a_step_on_the_teachers_labels():
    with open_loop("dagger", *ECHO, "imitation.teacher_share=0", "env.normalize_observation=false") as loop:
        while not loop.finished:
            loop.iterate()
        rows = loop.replay.buffer.sample(200)
        assert torch.allclose(rows["teacher_action"], rows["observation"] / 5 - 1, atol=1e-6)
        # Half of the frames came before the policy acted.
        assert 0.3 < (rows["action"] == rows["teacher_action"]).float().mean() < 0.7
        error = loop.agent.act(rows["observation"]) - rows["teacher_action"]
        expected = 12.5 * error.square().mean() + (loop.agent.model.log_std - np.log(0.2)) ** 2
        assert loop.agent.update(rows)["imitation_loss"].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_the_reward_moves_the_actor_only_after_the_critic_is_fitted(name):
    def actor_after_training(sign, *keys):
        wrapper = f"env.wrappers=[{{gymnasium.wrappers.ClipReward:{{min_reward:{sign},max_reward:{sign}}}}}]"
        with open_loop(name, *ECHO, wrapper, "optim.max_grad_norm=null", *keys) as loop:
            while not loop.finished:
                loop.iterate()
            return loop.agent.act(torch.linspace(0, 10, 5)[:, None])

    assert torch.equal(*(actor_after_training(sign, "imitation.critic_share=1") for sign in (1, -1)))
    assert not torch.equal(*(actor_after_training(sign) for sign in (1, -1)))


def test_the_hand_over_goes_back_while_the_returns_are_worse():
    with open_loop("sac", *ECHO, "collector.total_frames=228") as loop:
        teacher = loop.collector.teacher

        def weight_after(steps, episode_return, length=1):
            flags = np.ones((1, 1), bool)
            episodes = [Episode(0, episode_return, length)]
            step = types.SimpleNamespace(reward=flags, done=flags, episodes=episodes)
            for _ in range(steps):
                teacher.advise(np.ones((1, 1), np.float32), {"action": np.zeros((1, 1, 1))}, False)
                teacher.observe(step)
            teacher.set_weights()
            return loop.agent.imitation.weight.item()

        assert weight_after(19, 5) == 1 and not loop.agent.imitation.improves
        assert weight_after(11, 5) == pytest.approx(0.1) and loop.agent.imitation.improves
        assert weight_after(21, 6) == 0
        assert weight_after(11, 4) == pytest.approx(0.01)
        assert weight_after(50, 4) == 1 and loop.agent.imitation.improves
        # Long episodes slow it down: the weight only halves in each.
        assert weight_after(101, 6, length=100) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("td3", [], "cannot learn from a teacher. Use ppo, sac or dagger"),
        ("tqc", [], "TQC cannot learn from a teacher. Use ppo, sac or dagger"),
        ("dagger", ["teacher=null"], "needs a controller"),
        ("ppo", ["teacher=null", "imitation.noise=0.1"], "imitation.noise needs a teacher"),
        ("sac", ["collector.mode=async"], "Use inline or parallel"),
        ("ppo", ["teacher=taught_envs:last_door"], "teacher=taught_envs:last_door raised TypeError"),
        ("sac", ["env.name=Pendulum-v1"], "teacher=taught_envs:echo raised AssertionError"),
        ("ppo", ["teacher=nowhere"], "nowhere does not exist"),
    ],
)
def test_refusals(name, keys, message, capsys, tmp_path):
    words = dict(word.split("=") for word in [*ECHO, *keys, f"hydra.run.dir={tmp_path}", "device=cpu"])
    assert message in refusal(capsys, name, *map("=".join, words.items()))


def test_a_presets_keys_for_a_teacher_need_one_and_yield_to_typed_keys():
    typed = [[], ["teacher=random"], ["teacher=random", "optim.gamma=0.9"]]
    assert [compose("ppo", "preset=ppo/small", *keys).optim.gamma for keys in typed] == [0.99, 0.999, 0.9]


def test_a_presets_keys_for_a_teacher_yield_to_a_budget():
    keys = ["preset=ppo/small", "teacher=random"]
    full, smoke = compose("ppo", *keys, "budget=full"), compose("ppo", *keys, "budget=smoke")
    assert (full.collector.total_frames, full.optim.batch_size, full.imitation.noise) == (1_200_000, 512, 0.3)
    assert (smoke.collector.total_frames, smoke.optim.batch_size) == (256, 32)


def test_a_pretrained_run_does_not_undo_a_presets_keys_for_a_teacher(tmp_path):
    train("ppo", tmp_path, "env.name=CartPole-v1", "optim.gamma=0.9", "network.log_std_init=-0.5")
    keys = ["preset=ppo/small", f"pretrained={tmp_path}"]
    assert [compose("ppo", *keys, *more).optim.gamma for more in ([], ["teacher=random"])] == [0.9, 0.999]


def test_an_update_that_ignores_the_teacher_is_refused(tmp_path):
    class Deaf(PPO):
        def update(self, batch):
            return {}

    with pytest.raises(sotarl.UserError, match="Deaf has its own update"):
        sotarl.train(Deaf, SMOKE | {"teacher": taught_envs.echo}, folder=tmp_path)


def test_a_run_with_a_memory_teaches_one_that_stacks_frames(tmp_path):
    source = sotarl.train("ppo", SMOKE | {"network.recurrent": "gru"}, folder=tmp_path / "source")
    keys = ["env.name=taught_envs:Echo", f"teacher={source.folder}", "env.frame_stack=2"]
    with contextlib.ExitStack() as cleanup:
        request = RunRequest(open_controller=open_controller)
        loop = assemble(DAgger, compose("dagger", *keys), cleanup, request).loop
        steps = [loop.collect() for _ in range(15)]
    for step in steps:
        expected = source.policy(step["observation"][0, 0, -1:])
        assert 5 + 5 * step["teacher_action"].clip(-1, 1).item() == pytest.approx(expected.item(), abs=1e-5)
        if step["next", "done"].item():
            source.policy.reset()

    keys = SMOKE | {"teacher": source.policy}
    sotarl.train("dagger", keys, folder=tmp_path / "student")
    sotarl.train("dagger", keys | {"teacher": source.folder}, folder=tmp_path / "student")
    longer = sotarl.train(
        "ppo", {"resume": source.folder, "env.name": "taught_envs:Echo", "collector.total_frames": 1024}
    )
    with pytest.raises(sotarl.UserError, match="the teacher's weights have changed"):
        sotarl.train("dagger", keys | {"teacher": longer.policy}, folder=tmp_path / "student")
    with pytest.raises(sotarl.UserError, match="trained on other spaces"):
        sotarl.train("dagger", keys | {"env.name": "Pendulum-v1"}, folder=tmp_path / "other")


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_resume_is_exact_with_a_teacher_that_has_a_state(name, tmp_path, capsys):
    keys = SMOKE | {"env.name": "taught_envs:Count", "teacher": taught_envs.Counter, "logger.log_iter": 10}
    sotarl.train(name, keys, folder=tmp_path / "whole")
    sotarl.train(name, keys, folder=tmp_path / "parts", on_log=lambda row: row["step"] >= 190)
    sotarl.train(name, keys, folder=tmp_path / "parts")
    whole, parts = (checkpoint(tmp_path / each)["loop"] for each in ("whole", "parts"))
    torch.testing.assert_close(whole["agent"], parts["agent"], rtol=0, atol=0)
    assert "Resuming from" in capsys.readouterr().out


def test_the_teacher_is_an_input_of_the_run_but_not_of_its_policy(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module = tmp_path / "my_rule.py"
    module.write_text("def rule(observation):\n    return 1\n")
    keys = SMOKE | {"env.name": "Pendulum-v1", "teacher": "my_rule:rule"}
    folder = sotarl.train("dagger", keys, folder=tmp_path / "run").folder
    with pytest.raises(sotarl.UserError, match="teacher would import 'my_rule:rule'"):
        sotarl.train("dagger", {"resume": folder})
    module.write_text("def rule(observation):\n    return 2\n")
    with pytest.raises(sotarl.UserError, match="the teacher's code in my_rule has changed"):
        sotarl.train("dagger", keys | {"collector.total_frames": 300}, folder=folder)
    module.unlink()
    del sys.modules["my_rule"]
    assert sotarl.evaluate(folder)["eval/reward"] == metrics(folder)[-1]["eval/reward"]


def test_another_value_in_a_lambda_is_another_teacher(tmp_path):
    def scaled(gain):
        return SMOKE | {"teacher": lambda observation: gain * observation}

    assert sotarl.train("dagger", scaled(0.5), folder=tmp_path) and sotarl.train(
        "dagger", scaled(0.5), folder=tmp_path
    )
    with pytest.raises(sotarl.UserError, match="the teacher in your script or notebook has changed"):
        sotarl.train("dagger", scaled(0.6), folder=tmp_path)


@pytest.mark.parametrize(
    "lr", [1e-2, pytest.param(0, marks=pytest.mark.slow)], ids=["learns", "not_at_a_rate_of_zero"]
)
@pytest.mark.parametrize(
    ("env", "teacher", "least"),
    [
        ("taught_envs:Echo", "taught_envs:echo", -1),
        ("taught_envs:Doors", "taught_envs:last_door", 0.99),
        ("heater:Heater-v0", "heater:rule", 13),
    ],
)
def test_dagger_matches_its_teacher(env, teacher, least, lr, tmp_path):
    keys = [f"env.name={env}", f"teacher={teacher}", f"optim.lr={lr}", "logger.num_test_episodes=30"]
    score = train("dagger", tmp_path, *keys, "collector.total_frames=500")
    assert (score > least) == (lr > 0)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "frames"), [("ppo", 41_000), ("sac", 5_000)])
def test_it_starts_at_the_teachers_level_and_ends_above_it(name, frames, tmp_path):
    size = [f"collector.total_frames={frames}", f"logger.eval_iter={frames // 4}"]
    size += ["collector.init_random_frames=500"] * (name == "sac")
    train(name, tmp_path, f"preset={name}/small", "budget=full", *HEATER, *size)
    first, *_ = scores = [row["eval/reward"] for row in metrics(tmp_path) if "eval/reward" in row]
    assert min(scores) > 13 and first < scores[-1]
    comparison = sotarl.evaluate(tmp_path, "heater:Heater-v0", 50, baseline="heater:rule")
    assert comparison["difference/low"] > 1
