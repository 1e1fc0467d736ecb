"""A step that keeps state in Python runs eager under `auto`, and is refused under `true`."""

import copy
import logging
import random
import types

import numpy as np
import pytest
import torch
from graph_helpers import Learner, assert_trains_as_eager, compiler_for, losses_of, regularised
from torch import nn

from sotarl.common.errors import UserError

pytestmark = pytest.mark.usefixtures("replayed")


CALLS = []


class Stateful(Learner):
    total = 0

    def __init__(self, action):
        super().__init__()
        self.action = action
        self.calls = 0
        self.history = []
        self.counts = {"updates": 0}
        self.schedule = types.SimpleNamespace(rate=1.0)
        self.visits = np.zeros(2)
        self.generator = np.random.default_rng(0)

    def extra(self, loss):
        self.action(self, loss)

    def python_state(self):
        rate = self.schedule.rate
        return self.calls, len(self.history), self.counts, rate, self.visits.tolist(), self.generator.random()


ACTIONS = {
    "self.calls": lambda self, loss: setattr(self, "calls", self.calls + 1),
    "self.latest": lambda self, loss: setattr(self, "latest", loss),
    "self.batch": lambda self, loss: setattr(self, "batch", self.batch * 0.9),
    "self.history[": lambda self, loss: self.history.append(loss),
    "self.counts['updates']": lambda self, loss: self.counts.update(updates=self.counts["updates"] + 1),
    "self.schedule.rate": lambda self, loss: setattr(self.schedule, "rate", self.schedule.rate / 2),
    "self.visits": lambda self, loss: np.add(self.visits, 1, out=self.visits),
    "self.generator": lambda self, loss: self.generator.random(),
    "'CALLS": lambda self, loss: CALLS.append(1),
    "Stateful.total": lambda self, loss: setattr(Stateful, "total", Stateful.total + 1),
    "'random'": lambda self, loss: random.random(),
    "'numpy.random'": lambda self, loss: np.random.rand(),
    ".grad": lambda self, loss: self.loss().backward(),
    "use torch.where": lambda self, loss: self.batch.mul_(0.5) if loss > 0.1 else None,
    "a shape that depends": lambda self, loss: self.batch.add_(self.batch[self.batch > 0].mean()),
    "Keep it a tensor": lambda self, loss: self.batch.mul_(self.network.bias.tolist()[0]),
}


@pytest.mark.parametrize("cause", ACTIONS)
def test_auto_runs_it_eager_and_says_why_in_one_line(cause, capsys):
    agent = Stateful(ACTIONS[cause])
    twin = copy.deepcopy(agent)
    compiler = assert_trains_as_eager(agent, "auto")

    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("Fell back to eager: ") and cause in line
    assert compiler.cfg.compile.compile is False
    losses_of(twin.update)
    assert agent.python_state() == twin.python_state()
    torch.testing.assert_close(agent.network.weight.grad, twin.network.weight.grad)


@pytest.mark.parametrize("table", [np.zeros(100_000), [0] * 1_000, dict.fromkeys(range(1_000), 0)])
def test_a_step_that_writes_to_a_large_table_is_noticed(table):
    def count(self, loss):
        self.visits[0] += 1

    agent = Stateful(count)
    agent.visits = table
    with pytest.raises(UserError, match=r"'self\.visits.* changes during a step"):
        compiler_for(agent)(agent.update)
    assert table[0] == 0


def test_true_refuses_it():
    agent = Stateful(ACTIONS["self.calls"])
    with pytest.raises(UserError, match=r"compile\.compile=true, but 'self\.calls'.*register_buffer"):
        compiler_for(agent)(agent.update)


def test_a_torch_optimiser_that_the_agent_does_not_hold_takes_every_step(capsys):
    agent = Learner()
    optimizer = torch.optim.AdamW(agent.parameters())

    def update():
        loss = agent.loss()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    losses_of(compiler_for(agent, "auto")(update), 5)
    assert optimizer.state[agent.network.weight]["step"] == 5
    assert "Fell back to eager: torch.optim.AdamW" in capsys.readouterr().out


GAIN = [1.0]


class Scaled(Learner):
    scale = 1.0

    def __init__(self):
        super().__init__(regularised)
        self.weights = {"loss": 1.0}
        self.updates = 0
        self.log = logging.getLogger("scaled")

    def note(self):
        CALLS.append(1)

    def trained(self):
        return [weight for weight in self.parameters() if weight.requires_grad]

    def loss(self):
        self.log.debug("a loss")
        return (self.updates < 100) * GAIN[0] * self.scale * self.weights["loss"] * super().loss()


# Some are far too small for a comparison of numbers to see.
CHANGES = {
    "self.scale": lambda self, patch: setattr(self, "scale", 1.0001),
    "Scaled.scale": lambda self, patch: patch.setattr(Scaled, "scale", 1.0001),
    "self.updates": lambda self, patch: setattr(self, "updates", 1),  # It matters only later.
    "GAIN": lambda self, patch: patch.setitem(globals(), "GAIN", [1.0001]),
    "self.weights['loss']": lambda self, patch: self.weights.update(loss=1.0001),
    "self.network": lambda self, patch: setattr(self, "network", nn.Linear(3, 2)),
    "self.network.2.p": lambda self, patch: setattr(self.network[2], "p", 0.31),
    "self.network.0.weight.requires_grad": lambda self, patch: self.network[0].requires_grad_(False),
    "self.network.0.weight.data": lambda self, patch: setattr(
        self.network[0].weight, "data", self.network[0].weight.data.clone()
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_steps_is_obeyed_at_once(name, capsys, monkeypatch):
    agent = Scaled()
    compiler = compiler_for(agent, "auto")
    step = compiler(agent.update)
    for count in range(4):
        step()
        agent.unread_counter = count
        agent.note()
        agent.weights["loss"] = 1.0
        compiler.follow_changes()
    assert "Fell back to eager" not in capsys.readouterr().out

    CHANGES[name](agent, monkeypatch)
    twin = copy.deepcopy(agent)
    compiler.follow_changes()
    assert losses_of(step) == losses_of(twin.update)
    assert f"Fell back to eager: '{name}'" in capsys.readouterr().out


def test_dropout_and_batch_norm_replay_as_they_train():
    agent = Learner(regularised).eval()
    assert_trains_as_eager(agent)
    assert agent.network[1].num_batches_tracked == 4
