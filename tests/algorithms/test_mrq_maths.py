"""MR.Q's whole updates against a second, plain statement of the paper, and its batches."""

import numpy as np
import pytest
import torch
from helpers import TESTS, compose, open_loop
from tensordict import TensorDict
from torch.nn import functional

from sotarl.algos.mrq.mrq import MRQ
from sotarl.common.nn.augmentation import random_shift
from sotarl.common.spec import ActionSpec, ObservationSpec, Part, Spec

ROWS = 8
ACTIONS = 3
HORIZON = 3
PERIOD = 2
LR = 1e-3
DECAY = 0.5
CLIP = 0.5
PREACTIVATION = 0.1
SHIFT = 2
SETTINGS = [
    *(f"loss.horizon={HORIZON}", f"optim.target_update_interval={PERIOD}", f"optim.lr={LR}"),
    *(f"optim.weight_decay={DECAY}", f"optim.critic_max_grad_norm={CLIP}", "network.conv_channels=[4,4,4,4]"),
    f"loss.preactivation_coeff={PREACTIVATION}",
]
SHAPES = {"states": (5,), "pixels": (2, 40, 44)}
POINTS = np.linspace(-10, 10, 65)
BINS = np.sign(POINTS) * np.expm1(np.abs(POINTS))
# The agent's logits are those of the positive bins, then of the negative ones, then of zero.
LOGIT_OF_BIN = [*range(63, 31, -1), 64, *range(32)]


def shift_by_padding(images, most):
    down, right = (torch.rand(2, len(images)) * (2 * most + 1)).long()
    padded = functional.pad(images.float(), [most] * 4, mode="replicate")
    height, width = images.shape[2:]
    corners = zip(padded, 2 * most - down, 2 * most - right, strict=True)
    return torch.stack([image[:, top : top + height, left : left + width] for image, top, left in corners])


def two_hot(rewards):
    """A bin's weight is the value of a tent that peaks at that bin."""
    tents = [np.interp(rewards[:, 0], BINS, peak) for peak in np.eye(len(BINS))]
    return torch.tensor(np.stack(tents, 1), dtype=torch.float32)


class PlainMRQ:
    """Starts from an agent's weights, and uses none of its code."""

    def __init__(self, agent, discrete):
        self.weights = {
            key: value.detach().clone().requires_grad_() for key, value in agent.named_parameters()
        }
        self.discrete = discrete
        self.scale = 0.0
        self.target_scale = 0.0
        self.terminal_weight = 0.0
        rates = {"encoders": 0.33333 * LR, "critics": LR, "actor": LR}
        prefixes = {"encoders": ("state_encoder", "action_encoder"), "critics": "critics", "actor": "actor"}
        self.optimizers = {
            name: torch.optim.AdamW(self.starting_with(prefixes[name]), rate, weight_decay=DECAY)
            for name, rate in rates.items()
        }

    def starting_with(self, prefix):
        return [value for key, value in self.weights.items() if key.startswith(prefix)]

    def descend(self, name, loss):
        self.optimizers[name].zero_grad()
        loss.backward()
        if name == "critics":
            torch.nn.utils.clip_grad_norm_(self.starting_with(name), CLIP)
        self.optimizers[name].step()

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def mlp(self, name, x, activation=functional.elu):
        for number in range(len(self.starting_with(f"{name}.hidden")) // 2):
            x = self.linear(f"{name}.hidden.{number}", x)
            x = activation(functional.layer_norm(x, x.shape[1:]))
        return self.linear(f"{name}.head", x)

    def zs(self, x, copy=""):
        if x.dim() == 4:
            x = shift_by_padding(x, SHIFT) / 255 - 0.5
            for number, stride in enumerate([2, 2, 2, 1]):
                weight, bias = self.starting_with(f"{copy}state_encoder.encoder.layers.{number}")
                x = functional.elu(functional.conv2d(x, weight, bias, stride))
            x = x.permute(0, 2, 3, 1).flatten(1)
        x = self.mlp(f"{copy}state_encoder.body", x)
        return functional.elu(functional.layer_norm(x, x.shape[1:]))

    def zsa(self, zs, action, copy=""):
        if action.dtype == torch.int64:
            action = torch.eye(ACTIONS)[action[:, 0]]
        za = functional.elu(self.linear(f"{copy}action_encoder.action_layer", action))
        return self.mlp(f"{copy}action_encoder.body", torch.cat([zs, za], 1))

    def q(self, zsa, copy=""):
        return torch.cat([self.mlp(f"{copy}critics.{number}", zsa) for number in (0, 1)], 1)

    def policy(self, zs, copy=""):
        outputs = self.mlp(f"{copy}actor", zs, functional.relu)
        if not self.discrete:
            return outputs.tanh(), outputs
        gumbel = -torch.log(-torch.log(torch.rand(ROWS, ACTIONS)))
        return torch.softmax((outputs + gumbel) / 10, 1), outputs

    def encoder_step(self, batch):
        self.scale = batch["mean_abs_reward"][0].item()
        after = batch["next"]
        if after["terminated"].any():
            self.terminal_weight = 0.1
        targets = (
            self.zs(after["observation"].flatten(0, 1), "target_").detach().unflatten(0, (ROWS, HORIZON))
        )
        zs = self.zs(batch["observation"])
        dynamics_loss = reward_loss = terminal_loss = 0
        for step in range(HORIZON):
            kept = batch["valid"][:, step, 0]
            zsa = self.zsa(zs, batch["action"][:, step])
            zs = self.linear("action_encoder.next_state", zsa)
            outcome = self.linear("action_encoder.outcome", zsa)[kept]
            labels = two_hot(after["reward"][kept, step])
            reward_loss += functional.cross_entropy(outcome[:, LOGIT_OF_BIN], labels, reduction="sum") / ROWS
            dynamics_loss += ((zs - targets[:, step])[kept] ** 2).mean(1).sum() / ROWS
            terminal_loss += ((outcome[:, 65:] - after["terminated"][kept, step].float()) ** 2).sum() / ROWS
        self.descend("encoders", dynamics_loss + 0.1 * reward_loss + self.terminal_weight * terminal_loss)
        return {"dynamics_loss": dynamics_loss, "reward_loss": reward_loss}

    def td3_step(self, batch):
        with torch.no_grad():
            zs = self.zs(batch["observation"])
            next_zs = self.zs(batch["next", "observation"], "target_")
            action, _ = self.policy(next_zs, "target_")
            if self.discrete:
                action = (action + (0.1 * torch.randn(ROWS, ACTIONS)).clip(-0.15, 0.15)).argmax(1, True)
            else:
                action = (action + (0.2 * torch.randn(ROWS, ACTIONS)).clip(-0.3, 0.3)).clip(-1, 1)
            next_q = self.q(self.zsa(next_zs, action, "target_"), "target_").min(1, True).values
            target = (batch["next", "reward"] + batch["discount"] * self.target_scale * next_q) / self.scale
            zsa = self.zsa(zs, batch["action"])
        error = (self.q(zsa) - target).abs()
        q_loss = torch.where(error < 1, error**2 / 2, error - 0.5).mean()
        self.descend("critics", q_loss)
        action, outputs = self.policy(zs)
        actor_loss = -self.q(self.zsa(zs, action)).mean() + PREACTIVATION * (outputs**2).mean()
        self.descend("actor", actor_loss)
        return {"q_loss": q_loss, "actor_loss": actor_loss, "td_error": error.max(1).values.clip(min=1)}

    def copy_targets(self):
        self.target_scale = self.scale
        for key in self.weights:
            if key.startswith("target_"):
                self.weights[key] = self.weights[key.removeprefix("target_")].detach().clone()


def make_agent(kind, discrete):
    action = ActionSpec(kind="continuous", shape=(3,), dtype="float32", low=(-1,) * 3, high=(1,) * 3)
    if discrete:
        action = ActionSpec(kind="discrete", shape=(), dtype="int64", low=(0,), high=(ACTIONS - 1,))
    part = Part(kind="image_chw" if kind == "pixels" else "values", shape=SHAPES[kind])
    torch.manual_seed(0)
    return MRQ(compose("mrq", *SETTINGS), Spec(observation=ObservationSpec(parts=[part]), action=action))


def observations(kind, *rows):
    shape = (*rows, *SHAPES[kind])
    return torch.randint(256, shape, dtype=torch.uint8) if kind == "pixels" else torch.randn(shape)


def sequences(agent, kind, mean_abs_reward, with_ends):
    last = torch.randint(HORIZON, (ROWS, 1, 1))
    steps = torch.arange(HORIZON)[:, None]
    after = {
        "observation": observations(kind, ROWS, HORIZON),
        "reward": 30 * torch.randn(ROWS, HORIZON, 1) ** 3,
        "terminated": (steps >= last) & (torch.rand(ROWS, 1, 1) < 0.5 * with_ends),
    }
    columns = {
        "observation": observations(kind, ROWS),
        "action": agent.spec.action.random(ROWS * HORIZON).unflatten(0, (ROWS, HORIZON)),
        "valid": steps <= last,
        "mean_abs_reward": torch.full((ROWS, 1), mean_abs_reward),
    }
    return TensorDict(columns | {"next": after}, [ROWS])


def transitions(agent, kind):
    columns = {
        "observation": observations(kind, ROWS),
        "action": agent.spec.action.random(ROWS),
        "discount": 0.9 * (torch.rand(ROWS, 1) > 0.3),
        "next": {"observation": observations(kind, ROWS), "reward": 3 * torch.randn(ROWS, 1)},
    }
    return TensorDict(columns, [ROWS])


def assert_same_step(step, plain_step, batch):
    with torch.random.fork_rng():
        found = step(batch) | {"td_error": batch.get("td_error", None)}
    for key, value in plain_step(batch).items():
        torch.testing.assert_close(found[key], value, rtol=1e-4, atol=1e-4, msg=key)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("kind", SHAPES)
def test_whole_updates(kind, discrete):
    agent = make_agent(kind, discrete)
    plain = PlainMRQ(agent, discrete)
    updates = 0
    for mean_abs_reward, with_ends in [(2.0, False), (5.0, True), (1.5, False)]:
        for _ in range(PERIOD):
            batch = sequences(agent, kind, mean_abs_reward, with_ends)
            assert_same_step(agent.periodic_update, plain.encoder_step, batch)
        for _ in range(PERIOD):
            assert_same_step(agent.update, plain.td3_step, transitions(agent, kind))
            updates += 1
            agent.after_update(updates)
        plain.copy_targets()
    torch.testing.assert_close(dict(agent.named_parameters()), plain.weights, rtol=0, atol=LR / 20)


def test_the_critics_target_is_zero_until_a_step_has_paid():
    agent = make_agent("states", discrete=False)
    agent.periodic_update(sequences(agent, "states", 0.0, with_ends=False))
    agent.after_update(PERIOD)
    batch = transitions(agent, "states")
    batch["next", "reward"].zero_()
    q = agent.critics(agent.action_encoder(agent.state_encoder(batch["observation"]), batch["action"]))
    torch.testing.assert_close(agent.update(batch)["q_loss"], functional.huber_loss(q, 0 * q))


def test_the_targets_action_is_legal(monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "tasks")
    task = ["env.name=task_envs:Strict", "env.action_mask=true", "loss.policy_noise=5", "loss.noise_clip=5"]
    with open_loop("mrq", *task) as loop:
        while not loop.updates:
            loop.iterate()
        actions = []
        loop.agent.target_action_encoder.register_forward_pre_hook(
            lambda _, inputs: actions.append(inputs[1])
        )
        observation = loop.replay.sample()["observation"]
        loop.agent.next_value(observation)
    legal = loop.agent.spec.observation.legal_actions(observation)
    assert not legal.all() and legal[actions[0].bool()].all()


def test_each_image_has_its_own_shift_and_every_shift_occurs():
    images = torch.zeros(500, 3, 9, 11, dtype=torch.uint8)
    images[:, :, 4, 5] = 255
    lit = random_shift(images, 2).nonzero()[:, 2:].view(500, 3, 2) - torch.tensor([4, 5])
    assert (lit == lit[:, :1]).all()
    assert lit[:, 0].unique(dim=0).tolist() == [
        [down, right] for down in range(-2, 3) for right in range(-2, 3)
    ]


def test_the_encoders_take_all_their_steps_before_each_run_of_updates():
    with open_loop("mrq", "env.name=tiny_envs:Steady-v0", "optim.target_update_interval=3") as loop:
        encoder_steps = {}
        while loop.updates < 7:
            loop.iterate()
            encoder_steps[loop.updates] = loop.agent.encoder_optim.steps.item()
    assert list(encoder_steps.values()) == [0, 3, 3, 3, 6, 6, 6, 9]


def test_batches_count_rewards_up_to_and_including_the_end():
    """Reach pays only as it ends, at its second step."""
    task = [
        "env.name=tiny_envs:Reach-v0",
        "collector.env_per_collector=2",
        "loss.horizon=3",
        "optim.gamma=0.5",
    ]
    with open_loop("mrq", *task) as loop:
        rewards = [loop.collect()["next", "reward"].copy() for _ in range(10)]
        steps = loop.replay.sample_periodic()
        batch = loop.replay.sample()
    is_first = steps["observation"][:, 0] == 0
    assert steps["valid"][:, :, 0].tolist() == [[True, first, False] for first in is_first.tolist()]
    assert torch.equal((steps["next", "terminated"] & steps["valid"]).sum((1, 2)), torch.ones(32).long())
    assert torch.equal(steps["next", "reward"][is_first, 1, 0], -steps["next", "observation"][is_first, 0, 1])
    assert steps["mean_abs_reward"][0].item() == pytest.approx(np.abs(rewards).mean())
    assert (batch["next", "reward"] < 0).all() and (batch["discount"] == 0).all()
