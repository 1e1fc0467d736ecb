"""Running statistics of observations and returns, which are saved with the policy."""

import numpy as np
import torch
from torch import Tensor, nn

from sotarl.common.config import Config
from sotarl.common.spec import ObservationSpec

CLIP = 10.0
EPSILON = 1e-8


class RunningMoments(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def observe(self, values: np.ndarray) -> None:
        rows = torch.as_tensor(values).to(self.mean).reshape(-1, len(self.mean))
        variance, mean = torch.var_mean(rows, 0, correction=0)
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)

    def scale(self, values: Tensor) -> Tensor:
        return (values * (self.variance + EPSILON).rsqrt().float()).clamp(-CLIP, CLIP)


class Normalizer(nn.Module):
    """Turns stored observations and rewards into what the networks see.

    The loops store raw values and apply this when they use them. Only `observe_*` moves the statistics.
    """

    running_return: Tensor

    def __init__(self, cfg: Config, spec: ObservationSpec) -> None:
        super().__init__()
        self.spec, self.gamma = spec, cfg.optim.gamma
        has_state = cfg.env.normalize_observation and spec.state_size
        self.states = RunningMoments(spec.state_size) if has_state else None
        self.returns = RunningMoments(1) if cfg.env.normalize_reward else None
        self.register_buffer("running_return", torch.zeros(cfg.collector.env_per_collector, 1))

    def forward(self, observation: Tensor) -> Tensor:
        if self.spec.image_shape is None or not self.spec.state_size:
            return self._standardize(observation)
        state_bytes, pixels = observation.tensor_split([4 * self.spec.state_size], -1)
        state = state_bytes.clone(memory_format=torch.contiguous_format).view(torch.float32)
        return torch.cat([self._standardize(state), pixels.float()], -1)

    def _standardize(self, state: Tensor) -> Tensor:
        return state if self.states is None else self.states.scale(state - self.states.mean.float())

    def reward(self, reward: Tensor) -> Tensor:
        return reward if self.returns is None else self.returns.scale(reward)

    def observe_observations(self, observations: np.ndarray) -> None:
        if self.states is not None:
            self.states.observe(self.spec.state(observations))

    def observe_rewards(self, rewards: np.ndarray, done: np.ndarray) -> None:
        """Both are [envs, steps, 1]. Rewards are scaled by the spread of their discounted sum."""
        if self.returns is None:
            return
        returns, running = np.empty_like(rewards), self.running_return.cpu().numpy()
        carried = np.where(done, 0, self.gamma).astype(np.float32)
        for step in range(rewards.shape[1]):
            returns[:, step] = running + rewards[:, step]
            running = returns[:, step] * carried[:, step]
        self.running_return.copy_(torch.from_numpy(running))
        self.returns.observe(returns)
