"""Running statistics of observations and returns, which are saved with the policy."""

import numpy as np
import torch
from torch import Tensor, nn

from sotarl.common.config import Config
from sotarl.common.config.sections import BUILT_IN_ENCODERS
from sotarl.common.nn.parts import category_columns
from sotarl.common.ranks import Ranks
from sotarl.common.spec import ObservationSpec

CLIP = 10.0
# In grey levels. Without it, the faintest flicker in a still part of an image would reach the clip.
LEAST_PIXEL_SPREAD = 10.0
# A spread below this share of the mean is float32's rounding.
ROUNDING = 1e-7


class RunningMoments(nn.Module):
    """A running mean and variance. Until it has observed something, it divides by `first_spread`.

    A column is divided by its own spread, so its unit makes no difference. For a column that has not varied,
    that is `least_spread` times its size. Where `has_floor` is true, no spread is below `least_spread`.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    centre: Tensor
    gain: Tensor
    has_floor: Tensor
    # True for the columns that `scale` and `standardize` pass through as they are.
    is_raw: Tensor | None
    ranks = Ranks()

    def __init__(self, *shape: int, least_spread: float = 1e-4, first_spread: float = 1.0) -> None:
        super().__init__()
        self.least_variance = least_spread**2
        self.register_buffer("is_raw", None, persistent=False)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        # Float32 forms of the mean and of 1 / spread, so that the graphs need no float64.
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("gain", torch.full(shape, 1 / first_spread))
        self.register_buffer("has_floor", torch.zeros(shape, dtype=torch.bool))

    def keep_raw(self, columns: list[int]) -> None:
        if columns:
            self.is_raw = torch.zeros(self.mean.shape, dtype=torch.bool)
            self.is_raw[columns] = True

    def observe(self, values: np.ndarray | Tensor) -> None:
        """With a tensor, it may be part of a graph."""
        rows = values.reshape(-1, *self.mean.shape)
        if isinstance(rows, Tensor):
            mean = rows.double().mean(0)
            variance = (rows - mean).square().mean(0)
        else:
            rows = rows.astype(np.float64)
            mean = torch.from_numpy(rows.mean(0)).to(self.mean.device)
            variance = torch.from_numpy(rows.var(0)).to(self.mean.device)
        if self.ranks.count > 1:  # Each rank observes as many rows.
            mean, mean_square = self.ranks.mean(torch.stack([mean, variance + mean.square()]))
            variance = (mean_square - mean.square()).clamp(min=0)
        count = len(rows) * self.ranks.count
        self.count.add_(count)
        share = count / self.count
        shift = mean - self.mean
        self.mean.add_(share * shift)
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)
        self.centre.copy_(self.mean)
        self.gain.copy_(self.fitting_gain())
        if self.is_raw is not None:
            self.centre.masked_fill_(self.is_raw, 0)
            self.gain.masked_fill_(self.is_raw, 1)

    def fitting_gain(self) -> Tensor:
        size = self.mean.square()
        if_constant = self.least_variance * torch.where(size > 0, size, 1)
        variance = torch.where(self.variance > ROUNDING**2 * size, self.variance, if_constant)
        variance = torch.where(self.has_floor, self.variance + self.least_variance, variance)
        return variance.clamp(min=1e-60).rsqrt()  # So that it fits in a float32.

    def scale(self, values: Tensor) -> Tensor:
        return (values * self.gain).clamp(-CLIP, CLIP)

    def standardize(self, values: Tensor) -> Tensor:
        return self.scale(values - self.centre)


class Normalizer(nn.Module):
    """Turns stored observations and rewards into what the networks see.

    The loops store raw values and apply this when they use them. Only `observe_*` moves the statistics.
    """

    running_return: Tensor
    largest_return: Tensor

    def __init__(self, cfg: Config, spec: ObservationSpec) -> None:
        super().__init__()
        self.spec = spec
        self.gamma = cfg.optim.gamma
        self.states = None
        self.pixels = None
        if cfg.env.normalize_observation and spec.state_size:
            # A state that a dataset never varies may still move in the env.
            least_spread = 1e-3 if cfg.takes_dataset else 1e-4
            self.states = RunningMoments(spec.state_size, least_spread=least_spread)
            if cfg.network.encoder not in BUILT_IN_ENCODERS:
                # A user's encoder gets each category as its number, which is read from the one-hot code.
                self.states.keep_raw(category_columns(spec))
        elif cfg.env.normalize_observation and spec.image_shape:
            channels, *size = spec.image_shape
            self.pixels = RunningMoments(*size, channels, least_spread=LEAST_PIXEL_SPREAD, first_spread=255)
            self.pixels.has_floor.fill_(True)
        self.returns = RunningMoments(1) if cfg.env.normalize_reward else None
        self.register_buffer("running_return", torch.zeros(cfg.env_count, 1))
        self.return_bound: float | None = None

    def bound_returns(self, bound: float) -> None:
        """Scales rewards further where that is needed to keep every discounted sum so far within `bound`."""
        self.return_bound = bound
        self.register_buffer("largest_return", torch.zeros(()))

    def forward(self, observation: Tensor) -> Tensor:
        normalized = self._normalize(self.spec.without_mask(observation))
        return _add_mask(normalized, self.spec.legal_actions(observation))

    def _normalize(self, observation: Tensor) -> Tensor:
        if self.pixels is not None:
            images = observation.flatten(0, -4).to(torch.float32, memory_format=torch.channels_last)
            standardized = self.pixels.standardize(images.movedim(1, -1)).movedim(-1, 1)
            images = 255 * standardized  # Encoders divide by 255.
            return images.unflatten(0, observation.shape[:-3])
        if self.spec.image_shape is None or not self.spec.state_size:
            return self._standardize(observation)
        pixels = observation[..., 4 * self.spec.state_size :]
        return torch.cat([self._standardize(self.state_of(observation)), pixels.float()], -1)

    def state_of(self, observation: Tensor) -> Tensor:
        """The float part of stored observations. Images alone come back as they are."""
        if self.spec.image_shape is None or not self.spec.state_size:
            return observation
        state_bytes = observation[..., : 4 * self.spec.state_size]
        return state_bytes.clone(memory_format=torch.contiguous_format).view(torch.float32)

    def from_parts(self, state: Tensor | None, images: Tensor | None, legal: Tensor | None = None) -> Tensor:
        """`forward`, for a batch whose states and images are not packed into bytes, which ONNX cannot do."""
        if state is None or images is None:
            return _add_mask(self._normalize(images if state is None else state), legal)  # type: ignore[arg-type]
        return _add_mask(torch.cat([self._standardize(state), images.flatten(1).float()], -1), legal)

    def restore_images(self, images: Tensor) -> Tensor:
        """Images as the networks see them, back in grey levels."""
        if self.pixels is None:
            return images
        standardized = images.movedim(1, -1) / 255
        return (standardized / self.pixels.gain + self.pixels.centre).movedim(-1, 1)

    def _standardize(self, state: Tensor) -> Tensor:
        return state if self.states is None else self.states.standardize(state)

    def reward(self, reward: Tensor) -> Tensor:
        if self.returns is None:
            return reward
        if self.return_bound is None:
            return self.returns.scale(reward)
        return reward * torch.minimum(self.returns.gain, self.return_bound / self.largest_return)

    def observe_observations(self, observations: np.ndarray | Tensor) -> None:
        if isinstance(observations, Tensor):
            plain = self.spec.without_mask(observations)
            if self.states is not None:
                self.states.observe(self.state_of(plain))
            if self.pixels is not None:
                self.pixels.observe(plain.movedim(-3, -1))
            return
        if self.states is not None:
            self.states.observe(self.spec.state(observations))
        if self.pixels is not None:
            self.pixels.observe(np.moveaxis(self.spec.without_mask(observations), -3, -1))

    def observe_dataset(self, observations: np.ndarray, rewards: np.ndarray, done: np.ndarray) -> None:
        # In chunks, as the statistics take float64 copies.
        chunk_count = min(1 + observations.size // 2**20, len(observations))
        for chunk in np.array_split(observations, chunk_count):
            self.observe_observations(chunk)
        self.observe_rewards(rewards[None, :, None], done[None, :, None])

    def discounted_returns(self, rewards: Tensor, done: Tensor) -> Tensor:
        """Continues each env's discounted sum of rewards. All three are [envs, steps, 1]."""
        returns = []
        for reward, ended in zip(rewards.unbind(1), done.unbind(1), strict=True):
            returns.append(self.running_return + reward)
            self.running_return.copy_((self.gamma * returns[-1]).masked_fill(ended, 0))
        return torch.stack(returns, 1)

    def observe_rewards(self, rewards: np.ndarray | Tensor, done: np.ndarray | Tensor) -> None:
        """Both are [envs, steps, 1]. Rewards are scaled by the spread of their discounted sum."""
        if self.returns is None:
            return
        if isinstance(rewards, Tensor):
            self._observe_returns(self.returns, self.discounted_returns(rewards, torch.as_tensor(done)))
            return
        returns = np.empty_like(rewards)
        running = self.running_return[: len(rewards)].cpu().numpy()
        carried = np.where(done, 0, self.gamma).astype(np.float32)
        for step in range(rewards.shape[1]):
            returns[:, step] = running + rewards[:, step]
            running = returns[:, step] * carried[:, step]
        self.running_return.copy_(torch.from_numpy(running))
        self._observe_returns(self.returns, returns)

    def _observe_returns(self, moments: RunningMoments, returns: np.ndarray | Tensor) -> None:
        moments.observe(returns)
        if self.return_bound is not None:
            largest = torch.as_tensor(returns, device=self.largest_return.device).abs().max()
            self.largest_return.clamp_(min=moments.ranks.largest(largest))


def _add_mask(normalized: Tensor, legal: Tensor | None) -> Tensor:
    if legal is None:
        return normalized
    return torch.cat([normalized.flatten(legal.dim() - 1).float(), legal.float()], -1)
