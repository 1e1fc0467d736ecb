"""A graph that differs from the eager code is found, and nothing that it trained is saved."""

import pytest
import torch
from graph_helpers import Learner, assert_trains_as_eager, compiler_for, losses_of, regularised
from gymnasium.spaces import Box
from helpers import assert_same_training, checkpoint, open_loop, train

import sotarl
from sotarl.algos.sac.sac import SAC
from sotarl.common.compile.compiler import Compiler
from sotarl.common.envs.tensor import TensorEnv
from sotarl.common.envs.tensor.classic import Pendulum
from sotarl.common.errors import UserError


def losing_the_write_to(monkeypatch, find_tensor, after_calls=0):
    """Every graph is right, but for one tensor that it leaves as it was."""

    def compile_wrongly(compiler, graph, inputs):
        lost = find_tensor(compiler.agent)
        calls = 0

        @torch.no_grad()
        def run(*tensors):
            nonlocal calls
            calls += 1
            before = lost.clone()
            result = graph(*tensors)
            if calls > after_calls:
                lost.copy_(before)
            return result

        return run

    monkeypatch.setattr(Compiler, "_compile_graph", compile_wrongly)


@pytest.mark.parametrize(
    "name", ["network.3.weight", "network.1.running_var", "network.1.num_batches_tracked"]
)
def test_a_lost_write_is_found_before_the_first_step(name, monkeypatch, capsys):
    losing_the_write_to(monkeypatch, lambda agent: agent.state_dict()[name])
    assert_trains_as_eager(Learner(regularised), "auto")
    assert f"Fell back to eager: a graph and the eager code differ in '{name}'" in capsys.readouterr().out
    with pytest.raises(UserError, match=f"compile.compile=true, but .* differ in '{name}'"):
        assert_trains_as_eager(Learner(regularised))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_target_network_that_never_moves_is_found(precision, monkeypatch):
    losing_the_write_to(monkeypatch, lambda agent: next(agent.target_critics.parameters()))
    with (
        pytest.raises(UserError, match=r"differ in 'target_critics\."),
        open_loop("sac", "compile.compile=true", f"precision={precision}") as loop,
    ):
        while not loop.finished:
            loop.iterate()
            loop.updates % 64 or not (reason := loop.compiler.check()) or loop.compiler.refuse_training(
                reason
            )


def test_a_graph_that_goes_wrong_later_saves_nothing_wrong(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sotarl.common.compile.machine.UPDATES_TO_REPAY_COMPILING", 0)
    settings = ["env.name=Pendulum-v1", "checkpoint.interval=128"]
    train("sac", tmp_path / "eager", *settings, "compile.compile=false")
    losing_the_write_to(monkeypatch, lambda agent: next(agent.actor.parameters()), after_calls=20)

    with pytest.raises(UserError, match=r"compile\.compile=true, but .* differ in 'actor\."):
        train("sac", tmp_path / "true", *settings, "compile.compile=true")
    assert checkpoint(tmp_path / "true")["loop"]["updates"] < 20

    train("sac", tmp_path / "auto", *settings, "compile.compile=auto")
    assert "goes back to its last checkpoint" in capsys.readouterr().out
    assert_same_training(tmp_path / "eager", tmp_path / "auto")


class Scaled(Learner):
    scale = 1.0

    def loss(self):
        return self.scale * super().loss()


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_graph_that_was_given_up_is_still_checked(is_wrong, monkeypatch):
    losing_the_write_to(monkeypatch, lambda agent: agent.network.bias, after_calls=2 if is_wrong else 99)
    agent = Scaled()
    compiler = compiler_for(agent, "auto")
    step = compiler(agent.update)
    losses_of(step)
    agent.scale = 3.0
    compiler.follow_changes()
    assert not compiler.uses_graphs
    losses_of(step)
    reason = compiler.check()
    assert "differ in 'network.bias'" in reason if is_wrong else reason is None


class InTurns(Learner):
    """After one step for each row, it cannot take another until `row` is reset."""

    def __init__(self):
        super().__init__()
        self.register_buffer("row", torch.zeros(1, dtype=torch.long))

    def loss(self):
        return self.network(self.batch[self.row]).square().mean()

    def extra(self, loss):
        self.row += 1


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_step_that_cannot_run_out_of_turn_is_checked_on_its_next_call(is_wrong, monkeypatch, capsys):
    losing_the_write_to(monkeypatch, lambda agent: agent.network.bias, after_calls=2 if is_wrong else 99)
    agent = InTurns()
    compiler = compiler_for(agent, "auto")
    step = compiler(agent.update)
    losses_of(step, len(agent.batch))
    assert compiler.check() is None
    assert "cannot run out of its turn" in capsys.readouterr().out
    agent.row.zero_()
    step()
    reason = compiler.check()
    assert "differ in 'network.bias'" in reason if is_wrong else reason is None


def test_an_index_error_of_the_graph_alone_is_a_fault(replayed):
    agent = Learner()
    compiler = compiler_for(agent)
    step = compiler(agent.update)
    step()
    step.run = lambda: agent.batch[99]
    assert "a graph failed where the eager code does not (IndexError" in compiler.check()


@pytest.mark.parametrize(("name", "envs"), [("sac", "gymnasium"), ("sac", "tensor"), ("ppo", "tensor")])
def test_checks_leave_the_numbers_as_they_would_be(name, envs, tmp_path, replayed, monkeypatch):
    settings = ["env.name=Pendulum-v1", f"env.library={envs}", "logger.eval_iter=64", "compile.compile=true"]
    settings += ["replay_buffer.prb=true", "replay_buffer.size=100"] * (name == "sac")
    train(name, tmp_path / "checked", *settings)
    monkeypatch.setattr(Compiler, "_mismatch", lambda *_: None)
    train(name, tmp_path / "unchecked", *settings)
    assert_same_training(tmp_path / "checked", tmp_path / "unchecked")


class Shrinking(SAC):
    def after_update(self, updates):
        if updates == 1:
            for weight in self.actor.parameters():
                weight.data = 0.8 * weight.data


def test_changes_by_after_update_and_on_log_reach_training(tmp_path, replayed, monkeypatch):
    monkeypatch.setattr("sotarl.common.compile.machine.UPDATES_TO_REPAY_COMPILING", 0)

    def weights(agent, compile, change_gravity):
        env = Pendulum()
        settings = {"budget": "smoke", "device": "cpu", "compile.compile": compile, "logger.log_iter": 64}
        folder = tmp_path / f"{agent.__name__}-{compile}-{change_gravity}"
        on_log = (lambda row: setattr(env, "gravity", 2.0)) if change_gravity else None
        sotarl.train(agent, settings, env=env, folder=folder, on_log=on_log)
        return dict(checkpoint(folder)["loop"]["agent"])

    for agent, change_gravity, cause in [
        (Shrinking, False, r"self\.actor\..*data"),
        (SAC, True, r"env\.gravity"),
    ]:
        expected = weights(agent, False, change_gravity)
        torch.testing.assert_close(weights(agent, "auto", change_gravity), expected, rtol=1e-2, atol=1e-4)
        with pytest.raises(UserError, match=f"compile.compile=true, but '{cause}"):
            weights(agent, True, change_gravity)


class LargeMaps(TensorEnv):
    """Its state is as large as a replay buffer. Step n of an episode pays n."""

    observation_space = Box(0, 10, (1,))
    action_space = Box(-1, 1, (1,))
    max_episode_steps = 10

    def reset(self, count, device):
        return torch.zeros(count, 2**20 + 1, device=device)

    def observe(self, state):
        return state[:, :1]

    def step(self, state, action):
        return state + 1, state[:, 0] + 1, state[:, 0] < 0


def test_a_check_does_not_advance_a_large_env(tmp_path, replayed):
    settings = {"budget": "smoke", "device": "cpu", "compile.compile": True, "logger.num_test_episodes": 0}
    sizes = {"collector.env_per_collector": 4, "collector.total_frames": 64}
    run = sotarl.train("ppo", settings | sizes, env=LargeMaps, folder=tmp_path)
    assert run.metrics[-1]["train/reward"] == 55


def test_noise_is_the_same_where_the_compiler_would_transpose_a_tensor():
    class Noisy(Learner):
        def __init__(self):
            super().__init__(lambda: torch.nn.Linear(256, 6))
            self.batch = torch.randn(256, 256)

        def loss(self):
            action = self.network(self.batch).tanh()
            return ((torch.nn.functional.dropout(action) + torch.randn_like(action)) * action).mean()

    assert_trains_as_eager(Noisy())


@pytest.mark.slow
def test_a_draw_reads_the_right_slice():
    means = torch.randn(3, 4, 8)
    torch.testing.assert_close(compiler_for(Learner())(lambda: torch.normal(means[2], 0.0))(), means[2])
