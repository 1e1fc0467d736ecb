"""Whole updates of Dreamer and DreamerV3, against plain statements that take only the agents' weights.

The references draw their noise in the agents' order. They loop over time, and use torch's distributions.
"""

import math

import pytest
import torch
from helpers import compose
from tensordict import TensorDict
from torch import distributions
from torch.nn import functional

from sotarl.common.spec import ActionSpec, ObservationSpec, Part, Spec
from sotarl.scripts import Script

STEPS = 6
SEQUENCES = 4
ROWS = STEPS * SEQUENCES
STATE = 5
IMAGE = (2, 6, 7)
ACTIONS = 3
MEMORY = 16
HORIZON = 4
GAMMA = 0.9
LAMBDA = 0.8
LR = 1e-2


def make_agent(name, discrete, *overrides):
    action = ActionSpec(kind="continuous", shape=(3,), dtype="float32", low=(-1,) * 3, high=(1,) * 3)
    if discrete:
        action = ActionSpec(kind="discrete", shape=(), dtype="int64", low=(0,), high=(ACTIONS - 1,))
    parts = [Part(path=("x",), kind="values", shape=(STATE,))]
    parts += [Part(path=("camera",), kind="image_chw", shape=IMAGE)]
    keys = [f"optim.lr={LR}", f"optim.gamma={GAMMA}", f"loss.lmbda={LAMBDA}", f"loss.horizon={HORIZON}"]
    keys += ["env.name=Own-v0", "network.hidden_sizes=[12]", "network.conv_channels=[3]"]
    torch.manual_seed(0)
    spec = Spec(observation=ObservationSpec(parts=parts), action=action)
    agent = Script(name).load()(compose(name, *keys, *overrides), spec)
    with torch.no_grad():  # Or heads that start at zero, and a slow copy, would hide mistakes.
        for parameter in agent.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return agent


def make_batch(agent):
    """One sequence has a termination, another a truncation, and a third ends on a termination."""
    first = torch.zeros(STEPS, SEQUENCES, 1, dtype=torch.bool)
    terminated = first.clone()
    first[0] = first[3, 0] = first[2, 1] = True
    terminated[2, 0] = terminated[-1, 2] = True
    pixels = torch.randint(256, (STEPS, SEQUENCES, math.prod(IMAGE)))
    columns = {
        "observation": torch.cat([3 * torch.randn(STEPS, SEQUENCES, STATE), pixels], -1),
        "action": agent.spec.action.random(ROWS).unflatten(0, (STEPS, SEQUENCES)) * ~first,
        "reward": 3 * torch.randn(STEPS, SEQUENCES, 1) * ~first,
    }
    return TensorDict(columns | {"first": first, "terminated": terminated}, [STEPS, SEQUENCES])


def gumbel(uniform):
    return -(-uniform.log()).log()


class Reference:
    def __init__(self, agent):
        self.discrete = agent.spec.action.kind == "discrete"
        self.weights = {
            name.removeprefix("world_model."): weight.detach().clone().requires_grad_(weight.requires_grad)
            for name, weight in agent.named_parameters()
        }

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"][0]

    def filters(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def read(self, batch):
        """Vectors [T, B, size], images [T * B, C, H, W], and the actions as the model takes them."""
        vectors = batch["observation"][..., :STATE]
        images = batch["observation"][..., STATE:].reshape(ROWS, *IMAGE) / 255 - 0.5
        action = batch["action"]
        return vectors, images, functional.one_hot(action[..., 0], ACTIONS) if self.discrete else action

    def action_noise(self, rows=ROWS):
        shape = (HORIZON, rows, ACTIONS)
        return gumbel(torch.rand(shape)) if self.discrete else torch.randn(shape)

    def check(self, agent, update):
        before = {name: weight.detach().clone() for name, weight in self.weights.items()}
        for _ in range(4):
            batch = make_batch(agent)
            with torch.random.fork_rng():
                found = {key: value.item() for key, value in update(batch).items()}
            expected = {key: value.item() for key, value in self.update(batch).items()}
            assert found == pytest.approx(expected, rel=1e-3, abs=1e-4)
        for name, weight in agent.named_parameters():
            name = name.removeprefix("world_model.")
            moved = (self.weights[name] - before[name]).norm()
            assert (weight - self.weights[name]).norm() < 0.01 * moved, name


class PlainDreamer(Reference):
    def __init__(self, agent):
        super().__init__(agent)
        groups = {"model": [], "actor": [], "critic": []}
        for name, weight in self.weights.items():
            groups.get(name.partition(".")[0], groups["model"]).append(weight)
        self.groups = groups
        rates = {"model": LR, "actor": LR / 2, "critic": LR / 4}
        self.optimizers = {name: torch.optim.Adam(groups[name], rates[name], eps=1e-7) for name in groups}

    def descend(self, name, loss):
        self.optimizers[name].zero_grad()
        loss.backward(inputs=self.groups[name])
        torch.nn.utils.clip_grad_norm_(self.groups[name], 10)
        self.optimizers[name].step()

    def mlp(self, name, x):
        return self.linear(f"{name}.head", functional.elu(self.linear(f"{name}.hidden.0", x)))

    def advance(self, memory, latent, action):
        x = functional.elu(self.linear("recurrence.dense", torch.cat([latent, action], -1)))
        inputs = self.linear("recurrence.from_input", x).split(MEMORY, -1)
        recalled = self.linear("recurrence.from_memory", memory).split(MEMORY, -1)
        reset = torch.sigmoid(inputs[0] + recalled[0])
        keep = torch.sigmoid(inputs[1] + recalled[1])
        return torch.lerp(torch.tanh(inputs[2] + reset * recalled[2]), memory, keep)

    def normal(self, outputs):
        return distributions.Normal(outputs[:, :4], functional.softplus(outputs[:, 4:]) + 0.1)

    def act(self, state, noise):
        outputs = self.mlp("actor", state.detach())
        if self.discrete:
            chances = outputs.softmax(-1)
            return functional.one_hot((outputs + noise).argmax(-1), ACTIONS) + chances - chances.detach()
        std = functional.softplus(outputs[:, ACTIONS:] + math.log(math.e**5 - 1)) + 1e-4
        return torch.tanh(5 * torch.tanh(outputs[:, :ACTIONS] / 5) + std * noise)

    def learn_model(self, batch):
        vectors, images, actions = self.read(batch)
        seen = functional.conv2d(images, *self.filters("image_encoder.layers.0"), stride=2).relu()
        seen = seen.permute(0, 2, 3, 1).reshape(STEPS, SEQUENCES, -1)
        features = torch.cat([functional.elu(self.linear("vector_encoder.head", vectors)), seen], -1)
        noise = torch.randn(STEPS, SEQUENCES, 4)
        memory = torch.zeros(SEQUENCES, MEMORY)
        latent = torch.zeros(SEQUENCES, 4)
        states = []
        kls = []
        for t in range(STEPS):
            kept = 1.0 * ~batch["first"][t]
            memory = self.advance(kept * memory, kept * latent, kept * actions[t])
            hidden = self.linear("from_memory", memory) + self.linear("from_observation", features[t])
            posterior = self.normal(self.linear("posterior_head", functional.elu(hidden)))
            latent = posterior.mean + posterior.stddev * noise[t]
            kls.append(distributions.kl_divergence(posterior, self.normal(self.mlp("prior", memory))).sum(-1))
            states.append(torch.cat([memory, latent], -1))
        states = torch.cat(states)
        seed = self.linear("image_decoder.seed", states).reshape(ROWS, 1, 2, -1).permute(0, 3, 1, 2)
        drawn = functional.conv_transpose2d(seed, *self.filters("image_decoder.layers.0"), stride=2)
        errors = [drawn - images, self.mlp("vector_decoder", states) - vectors.flatten(0, 1)]
        rows = batch.flatten()
        losses = {
            "kl": torch.cat(kls).mean(),
            "reconstruction_loss": sum((error**2).sum() for error in errors) / 2 / ROWS,
            "reward_loss": ((self.mlp("reward", states) - rows["reward"])[~rows["first"]] ** 2).sum()
            / 2
            / ROWS,
            "continue_loss": functional.binary_cross_entropy_with_logits(
                self.mlp("discount", states), torch.where(rows["terminated"], 0, GAMMA)
            ),
        }
        loss = losses["reconstruction_loss"] + 3 * losses["reward_loss"] + 10 * losses["continue_loss"]
        self.descend("model", loss + 2 * max(losses["kl"], 1))
        return states.detach(), losses

    def update(self, batch):
        state, metrics = self.learn_model(batch)
        action_noise = self.action_noise()
        noise = torch.randn(HORIZON, ROWS, 4)
        states = []
        for t in range(HORIZON):
            memory = self.advance(state[:, :MEMORY], state[:, MEMORY:], self.act(state, action_noise[t]))
            prior = self.normal(self.mlp("prior", memory))
            state = torch.cat([memory, prior.mean + prior.stddev * noise[t]], -1)
            states.append(state)
        states = torch.stack(states)
        reward = self.mlp("reward", states)
        discount = self.mlp("discount", states).sigmoid()
        value = self.mlp("critic", states)
        returns = [value[-1]]
        for t in reversed(range(HORIZON - 1)):
            returns.insert(0, reward[t] + discount[t] * ((1 - LAMBDA) * value[t + 1] + LAMBDA * returns[0]))
        returns = torch.stack(returns[:-1])
        alive = ~batch["terminated"].reshape(ROWS, 1)
        weights = torch.stack([alive * discount[:t].detach().prod(0) for t in range(HORIZON - 1)])
        actor_loss = -(weights * returns).mean()
        self.descend("actor", actor_loss)
        value_loss = (weights * (self.mlp("critic", states[:-1].detach()) - returns.detach()) ** 2).mean() / 2
        self.descend("critic", value_loss)
        return metrics | {
            "actor_loss": actor_loss,
            "value_loss": value_loss,
            "imagined_return": returns.mean(),
        }


@pytest.mark.parametrize("discrete", [False, True])
def test_dreamer(discrete):
    keys = ["optim.actor_lr_ratio=0.5", "optim.critic_lr_ratio=0.25", "optim.max_grad_norm=10"]
    keys += ["loss.free_nats=1", "loss.kl_coeff=2", "loss.reward_coeff=3"]
    agent = make_agent("dreamer", discrete, *keys)
    PlainDreamer(agent).check(
        agent, lambda batch: agent.update(batch) | agent.update_actor() | agent.update_critic()
    )


class PlainDreamerV3(Reference):
    """At the smoke budget's sizes: 4 latents of 4 classes, 2 blocks, and 21 bins up to the symexp of 5."""

    free_nats = 0.9
    positive_bins = torch.linspace(0.5, 5, 10).exp() - 1
    bins = torch.cat([positive_bins, -positive_bins, torch.zeros(1)])

    def __init__(self, agent, last_steps):
        super().__init__(agent)
        self.last_steps = last_steps
        self.trained = {name: weight for name, weight in self.weights.items() if weight.requires_grad}
        self.moments = dict.fromkeys(self.trained, (0, 0))
        self.steps = 0
        self.quantiles = torch.tensor([0, agent.return_range.item()])

    def activate(self, name, x):
        return functional.silu(functional.rms_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], 1e-4))

    def dense(self, name, x):
        return self.activate(f"{name}.norm", self.linear(f"{name}.linear", x))

    def mlp(self, name, x, layers=1):
        for layer in range(layers):
            x = self.dense(f"{name}.{layer}", x)
        return self.linear(f"{name}.{layers}", x)

    def blockwise(self, name, x):
        return x @ torch.block_diag(*self.weights[f"{name}.weight"]) + self.weights[f"{name}.bias"].flatten()

    def advance(self, state, action):
        memory = state[:, :MEMORY]
        inputs = enumerate([memory, state[:, MEMORY:], action.float().clamp(-1, 1)])
        summary = torch.cat([self.dense(f"recurrence.summaries.{index}", x) for index, x in inputs], -1)
        x = self.linear("recurrence.from_summary", summary) + self.blockwise("recurrence.from_block", memory)
        gates = self.blockwise("recurrence.gates", self.activate("recurrence.norm", x)).reshape(-1, 2, 3, 8)
        reset, candidate, update = (gates[:, :, index].flatten(1) for index in range(3))
        return torch.lerp(memory, torch.tanh(torch.sigmoid(reset) * candidate), torch.sigmoid(update - 1))

    def latents(self, logits):
        return distributions.Categorical(0.95 * logits.reshape(-1, 4, 4).mT.softmax(-1) + 0.05 / 4)

    def with_latents(self, memory, logits, uniform):
        latents = self.latents(logits)
        codes = functional.one_hot((latents.logits + gumbel(uniform.mT)).argmax(-1), 4)
        return torch.cat([memory, (codes + latents.probs - latents.probs.detach()).mT.flatten(1)], -1)

    def predict(self, name, states):
        return (self.mlp(name, states).softmax(-1) @ self.bins).detach()

    def two_hot_loss(self, name, states, target):
        bins, order = self.bins.sort()
        log_probs = self.mlp(name, states).log_softmax(-1)[..., order]
        above = torch.searchsorted(bins, target.contiguous())
        share = (target - bins[above - 1]) / (bins[above] - bins[above - 1])
        lower, upper = (log_probs.gather(-1, index[..., None])[..., 0] for index in (above - 1, above))
        return -(1 - share) * lower - share * upper

    def critic_loss(self, states, returns):
        targets = (returns, self.predict("target_critic", states))
        return sum(self.two_hot_loss("critic", states, target) for target in targets)

    def policy(self, states):
        outputs = self.mlp("actor", states)
        if self.discrete:
            return distributions.Categorical(0.99 * outputs.softmax(-1) + 0.01 / ACTIONS)
        std = 0.1 + 0.9 * torch.sigmoid(outputs[..., ACTIONS:] + 2)
        return distributions.Independent(distributions.Normal(outputs[..., :ACTIONS].tanh(), std), 1)

    def model_losses(self, batch):
        vectors, images, actions = self.read(batch)
        vectors = vectors.sign() * (1 + vectors.abs()).log()
        seen = functional.conv2d(images, *self.filters("image_encoder.layers.0"), stride=2, padding=2)
        seen = self.activate("image_encoder.layers.1.norm", seen.permute(0, 2, 3, 1))
        features = torch.cat(
            [self.dense("vector_encoder.0", vectors), seen.reshape(STEPS, SEQUENCES, -1)], -1
        )
        noise = torch.rand(STEPS, SEQUENCES, 4, 4)
        states = [torch.zeros(SEQUENCES, MEMORY + 16)]
        posteriors = []
        for t in range(STEPS):
            kept = 1.0 * ~batch["first"][t]
            memory = self.advance(kept * states[-1], kept * actions[t])
            hidden = self.linear("from_memory", memory) + self.linear("from_observation", features[t])
            posteriors.append(self.linear("posterior_head", self.activate("posterior_norm", hidden)))
            states.append(self.with_latents(memory, posteriors[-1], noise[t]))
        states = torch.cat(states[1:])
        posterior = torch.cat(posteriors)
        prior = self.mlp("prior", states[:, :MEMORY], layers=2)
        dynamics = distributions.kl_divergence(self.latents(posterior.detach()), self.latents(prior)).sum(-1)
        drift = distributions.kl_divergence(self.latents(posterior), self.latents(prior.detach())).sum(-1)
        assert self.steps or dynamics.min() < self.free_nats < dynamics.max()
        seed = self.linear("image_decoder.seed.1", self.dense("image_decoder.seed.0", states))
        seed = self.activate("image_decoder.layers.0.norm", seed.reshape(ROWS, 3, 4, 3)).permute(0, 3, 1, 2)
        drawn = functional.conv_transpose2d(seed, *self.filters("image_decoder.layers.1"), 2, 2, (1, 0))
        errors = [drawn - images, self.mlp("vector_decoder", states) - vectors.flatten(0, 1)]
        rows = batch.flatten()
        reward_loss = self.two_hot_loss("reward_logits", states, rows["reward"][:, 0])
        return states, {
            "kl": dynamics.mean(),
            "dynamics_loss": torch.where(dynamics > self.free_nats, dynamics, self.free_nats).mean(),
            "representation_loss": torch.where(drift > self.free_nats, drift, self.free_nats).mean(),
            "reconstruction_loss": sum((error**2).sum() for error in errors) / ROWS,
            "reward_loss": reward_loss[~rows["first"][:, 0]].sum() / ROWS,
            "continue_loss": functional.binary_cross_entropy_with_logits(
                self.mlp("continue_logit", states), torch.where(rows["terminated"], 0, GAMMA)
            ),
        }

    @torch.no_grad()
    def dream(self, starts):
        action_noise = self.action_noise(len(starts))
        noise = torch.rand(HORIZON, len(starts), 4, 4)
        states = [starts]
        actions = []
        for t in range(HORIZON):
            policy = self.policy(states[-1])
            if self.discrete:
                actions.append((policy.logits + action_noise[t]).argmax(-1))
                memory = self.advance(states[-1], functional.one_hot(actions[-1], ACTIONS))
            else:
                actions.append(policy.mean + policy.stddev * action_noise[t])
                memory = self.advance(states[-1], actions[-1])
            states.append(self.with_latents(memory, self.mlp("prior", memory, layers=2), noise[t]))
        return torch.stack(states), torch.stack(actions)

    def behaviour_losses(self, starts):
        states, actions = self.dream(starts)
        reward = self.predict("reward_logits", states)
        value = self.predict("critic", states)
        discount = self.mlp("continue_logit", states)[..., 0].sigmoid().detach()
        returns = [value[-1]]
        for t in range(HORIZON, 0, -1):
            returns.insert(0, reward[t] + discount[t] * ((1 - LAMBDA) * value[t] + LAMBDA * returns[0]))
        returns = torch.stack(returns[:-1])
        weights = torch.stack([discount[: t + 1].prod(0) for t in range(HORIZON)])
        self.quantiles = 0.99 * self.quantiles + 0.01 * returns.quantile(torch.tensor([0.05, 0.95]))
        spread = self.quantiles[1] - self.quantiles[0]
        policy = self.policy(states[:-1])
        objective = (
            policy.log_prob(actions) * (returns - value[:-1]) / max(1, spread) + 0.2 * policy.entropy()
        )
        return returns[0], {
            "actor_loss": -(weights * objective).mean(),
            "value_loss": (weights * self.critic_loss(states[:-1], returns)).mean(),
            "entropy": policy.entropy().mean(),
            "imagined_return": returns.mean(),
            "return_range": spread,
        }

    def replay_value_loss(self, batch, states, imagined):
        total = 0
        for row in range(SEQUENCES):
            first, terminated, reward = (batch[key][:, row, 0] for key in ("first", "terminated", "reward"))
            later = imagined[-1, row]
            for t in range(self.last_steps - 2, -1, -1):
                if first[t + 1]:  # Step t is the last of its episode.
                    later = imagined[t, row]
                    continue
                future = 0 if terminated[t + 1] else (1 - LAMBDA) * imagined[t + 1, row] + LAMBDA * later
                later = reward[t + 1] + GAMMA * future
                total += self.critic_loss(states[t, row], later)
        return total / (self.last_steps - 1) / SEQUENCES

    @torch.no_grad()
    def descend(self, grads):
        self.steps += 1
        for (name, weight), grad in zip(self.trained.items(), grads, strict=True):
            grad = grad / max(1, grad.norm() / (0.3 * max(1e-3, weight.norm())))
            mean, square = self.moments[name]
            square = 0.999 * square + 0.001 * grad**2
            mean = 0.9 * mean + 0.1 * grad / ((square / (1 - 0.999**self.steps)).sqrt() + 1e-20)
            self.moments[name] = (mean, square)
            lr = LR * min(1, self.steps / 2) * (0.5 if name.startswith("actor") else 1)
            weight -= lr * mean / (1 - 0.9**self.steps)
            if name.startswith("critic"):
                self.weights[f"target_{name}"].lerp_(weight, 0.02)

    def update(self, batch):
        states, losses = self.model_losses(batch)
        skipped = STEPS - self.last_steps
        states = states[skipped * SEQUENCES :]
        imagined, more = self.behaviour_losses(states.detach())
        losses |= more
        shape = (self.last_steps, SEQUENCES)
        losses["replay_value_loss"] = self.replay_value_loss(
            batch[skipped:], states.unflatten(0, shape), imagined.unflatten(0, shape)
        )
        scales = {"reconstruction_loss": 2, "reward_loss": 3}
        scales |= {"representation_loss": 0.1, "replay_value_loss": 0.3}
        total = sum(scales.get(key, 1) * loss for key, loss in losses.items() if key.endswith("_loss"))
        self.descend(torch.autograd.grad(total, list(self.trained.values())))
        return losses


@pytest.mark.parametrize(
    ("discrete", "return_range", "last_steps"), [(False, 3, None), (True, 0, STEPS + 3), (False, 3, 4)]
)
def test_dreamer_v3(discrete, return_range, last_steps):
    keys = [
        f"loss.last_steps={last_steps or 'null'}",
        "optim.actor_lr_ratio=0.5",
        "loss.entropy_coeff=0.2",
        "loss.reconstruction_coeff=2",
        "loss.reward_coeff=3",
        "network.uniform_share=0.05",
        f"loss.free_nats={PlainDreamerV3.free_nats}",
    ]
    agent = make_agent("dreamer_v3", discrete, *keys)
    agent.return_range.fill_(return_range)  # On either side of its floor.
    PlainDreamerV3(agent, min(last_steps or STEPS, STEPS)).check(agent, agent.update)
