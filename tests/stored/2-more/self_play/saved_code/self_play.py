"""Self-play by magnetic mirror descent, as in Rudolph et al., 2025, https://arxiv.org/abs/2502.08938

It is PPO with a large entropy bonus and a KL penalty, and one network plays both seats. Departures: each
player's return is estimated from its own observations, some moves are random, a board has layers and an
optimiser of its own, and the policy that is saved averages the recent weights.
"""

import re
from collections.abc import Mapping
from typing import Any, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.algos.ppo.ppo import clipped_surrogate
from sotarl.algos.self_play.board import Board, find_board
from sotarl.algos.self_play.soap import Soap
from sotarl.common.agent import Metrics, OnPolicyAgent
from sotarl.common.config import Config, Fraction, NetworkConfig, OnPolicyConfig, OptimConfig, Section
from sotarl.common.errors import UserError
from sotarl.common.gae import td_lambda_return_estimate
from sotarl.common.nn.actor_critic import POLICY_GAIN, check_minibatches
from sotarl.common.nn.distributions import Categorical
from sotarl.common.nn.initialization import orthogonal_init
from sotarl.common.nn.networks import Linear, Network, frozen_copy
from sotarl.common.spec import Spec


class SelfPlayOptim(OptimConfig):
    batch_size: PositiveInt = Field(
        le=20_000_000,
        description="The moves in a minibatch. collector.frames_per_batch must be a multiple of it.",
    )
    epochs: PositiveInt = Field(le=1_000, description="The passes over each rollout.")
    averaged_share: Fraction = Field(
        description="The saved policy averages the weights of about this last share of the run so far."
    )
    board_lr_ratio: PositiveFloat = Field(description="The rate of a board's layers, in units of optim.lr.")


class SelfPlayNetworkConfig(NetworkConfig):
    board_channels: tuple[PositiveInt, PositiveInt, PositiveInt] | None = Field(
        description="For a board: the hidden units and the features of a line, and the hidden units of a "
        "cell. With null, only the MLP reads it."
    )


class SelfPlayLossConfig(Section):
    gae_lambda: Fraction = Field(description="GAE's lambda, from one move of a player to its next.")
    clip_epsilon: PositiveFloat = Field(description="The clip range of the probability ratio.")
    kl_coeff: NonNegativeFloat = Field(
        description="The weight of the KL divergence from the policy that acted."
    )
    critic_coeff: NonNegativeFloat = Field(description="The weight of the value loss.")
    entropy_coeff: NonNegativeFloat = Field(description="The first weight of the entropy bonus.")
    final_entropy_coeff: NonNegativeFloat = Field(description="That weight at the end of the budget.")
    random_moves: Fraction = Field(
        description="The first chance that a move in training is random. It falls to 0 over the budget."
    )


class SelfPlayConfig(OnPolicyConfig):
    optim: SelfPlayOptim
    network: SelfPlayNetworkConfig
    loss: SelfPlayLossConfig

    @property
    def passes(self) -> tuple[int, int]:
        return self.optim.epochs, self.collector.frames_per_batch // self.optim.batch_size

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        check_minibatches(self.collector.frames_per_batch, self.optim.batch_size)
        if self.collector.mode == "parallel" and self.evaluates_on_training_envs:
            raise ValueError("With collector.mode=parallel, a game needs logger.num_test_envs of 1 or more")
        return self


class GameNetwork(nn.Module):
    """From what the mover sees: its policy, and the values [B, 2] of the mover and of the other player."""

    def __init__(self, spec: Spec, cfg: SelfPlayNetworkConfig) -> None:
        super().__init__()
        self.spec = spec
        part = find_board(spec.observation)
        self.board = Board(spec, part, cfg.board_channels) if part and cfg.board_channels else None
        # The board's features join the MLP's input, as an action joins a critic's.
        more_inputs = self.board.size if self.board else 0
        self.network = Network(spec.observation, sum(spec.action.counts) + 2, cfg, action_size=more_inputs)
        orthogonal_init(self.network)
        nn.init.orthogonal_(self.network.layers[-1].weight, POLICY_GAIN)

    def forward(self, observation: Tensor) -> tuple[Categorical, Tensor]:
        features, from_cells = self.board(observation) if self.board else (None, 0)
        outputs = self.network(observation, features) + from_cells
        legal = self.spec.observation.legal_actions(observation)
        return Categorical(outputs[:, :-2], self.spec.action.counts, legal), outputs[:, -2:]


def swapped(pairs: Tensor, seat: Tensor) -> Tensor:
    """Turns pairs in the order of the seats into (that seat's, the other's), and back."""
    return torch.where(seat == 0, pairs, pairs.flip(-1))


class SelfPlay(OnPolicyAgent):
    config_type = SelfPlayConfig
    action_kinds = ("discrete", "multi_discrete")  # type: ignore[assignment]
    # Each seat's reward for a move; and the seats of its mover and of the next one.
    env_extras = {"seat_rewards": (2,), "seats": (2,)}  # noqa: RUF012
    policy_modules = ("average",)
    cfg: SelfPlayConfig
    # The sum of the squared rewards so far, and the number of games.
    reward_sums: Tensor

    def __init__(self, cfg: SelfPlayConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.model = GameNetwork(spec, cfg.network)
        # Where the best play is random, learning circles around it. The average lies near the centre.
        self.average = frozen_copy(self.model)
        board = self.model.board or nn.Module()
        matrices: list[Tensor] = [layer.weight for layer in board.modules() if isinstance(layer, Linear)]
        self.optim = Soap(self.model.parameters(), cfg.optim, matrices)
        faster = cfg.optim.model_copy(update={"lr": cfg.optim.lr * cfg.optim.board_lr_ratio})
        self.optim.set_separate_rate(board.parameters(), faster)
        self.register_buffer("reward_sums", torch.zeros(2))

    @classmethod
    def check_actions(cls, cfg: Config, spec: Spec) -> None:
        if not spec.turn_based:
            raise UserError(
                f"{cls.__name__} trains a turn-based game with PettingZoo's AEC API, but {cfg.env.name} is "
                "not one. Use ppo for one agent. For a parallel env, use mappo, or give the module's env."
            )
        if spec.action.kind not in cls.action_kinds:
            raise UserError(
                f"{cls.__name__} takes discrete moves. Divide those of {cfg.env.name} into steps."
            )

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """A policy file holds only the average, so `pretrained=` goes on learning from that."""
        start = {re.sub(r"^average\.", "model.", key): value for key, value in state_dict.items()}
        return super().load_state_dict(start | dict(state_dict), *args, **kwargs)

    def extra_evaluation(self) -> Any:
        from sotarl.algos.self_play.earlier_selves import EarlierSelves  # A loaded policy has no use for it.

        return EarlierSelves(self)

    @property
    def remaining(self) -> Tensor:
        return (1 - self.frames / self.cfg.collector.total_frames).clamp(min=0)

    def act(self, observation: Tensor) -> Tensor:
        return self.average(observation)[0].mode()

    def recur_sampled(self, observation: Tensor, reward: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        return self.average(observation)[0].sample(), carry

    def explore(self, observation: Tensor) -> Tensor:
        return self.with_random_moves(self.model(observation)[0], observation).sample()

    def with_random_moves(self, policy: Categorical, observation: Tensor) -> Categorical:
        """They lead to positions that good play avoids, but that another opponent may choose."""
        legal = self.spec.observation.legal_actions(observation)
        uniform = Categorical(torch.zeros_like(policy.log_probs), policy.counts, legal)
        chance = self.cfg.loss.random_moves * self.remaining
        mixed = torch.lerp(policy.log_probs.exp(), uniform.log_probs.exp(), chance)
        return Categorical(mixed.clamp(min=1e-30).log(), policy.counts, legal)

    @torch.no_grad()
    def after_rollout(self, rollout: TensorDict) -> Metrics:
        rollouts = self.frames / (self.cfg.collector.frames_per_batch * self.ranks.count)
        weight = 1 / (1 + self.cfg.optim.averaged_share * rollouts)
        for average, latest in zip(self.average.parameters(), self.model.parameters(), strict=True):
            average.lerp_(latest, weight)
        # Those of a user's encoder. The board's are constants.
        buffers = zip(self.average.network.buffers(), self.model.network.buffers(), strict=True)
        for average_buffer, buffer in buffers:
            average_buffer.copy_(buffer)
        after = rollout["next"]
        sums = torch.stack([after["seat_rewards"].square().sum() / 2, after["done"].float().sum()])
        self.reward_sums.add_(self.ranks.mean(sums))
        return {}

    def scaled(self, rewards: Tensor) -> Tensor:
        """In units of a typical game's result, however many moves a game has."""
        if not self.cfg.env.normalize_reward:
            return rewards
        squares, games = self.reward_sums
        return rewards * (games.clamp(min=1) / squares.clamp(min=1e-20)).sqrt()

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        after = rollout["next"]
        rows = rollout.reshape(-1)
        seat, next_seat = after["seats"].split(1, -1)
        policy, values = self.model(rows["observation"])
        _, next_values = self.model(rows["next", "observation"])
        next_values = swapped(next_values.reshape(*rollout.shape, 2), next_seat)
        # A value that rests on the opponent's view ignores a player's own cards. So a player's return passes
        # over the opponent's turns with a lambda of 1, and takes such a value only where the data is cut.
        moves_next = next_seat == torch.arange(2, device=self.device)
        returns = td_lambda_return_estimate(
            self.cfg.optim.gamma,
            torch.where(moves_next, self.cfg.loss.gae_lambda, 1.0),
            next_values,
            self.scaled(after["seat_rewards"]),
            after["done"].expand_as(next_values),
            after["terminated"].expand_as(next_values),
        )
        value_target = swapped(returns, seat)
        # It is not standardised, so the entropy bonus keeps its meaning when most games are draws.
        advantage = (value_target - values.reshape_as(value_target))[..., :1]
        log_prob = self.with_random_moves(policy, rows["observation"]).log_prob(rows["action"])
        return {
            "log_prob": log_prob.reshape_as(advantage),
            "all_log_probs": policy.log_probs.reshape(*rollout.shape, -1),
            "advantage": advantage,
            "value_target": value_target,
        }

    def value_errors(self, targets: dict[str, Tensor]) -> Tensor:
        return targets["advantage"]

    def update(self, batch: TensorDict) -> Metrics:
        cfg = self.cfg.loss
        policy, values = self.model(batch["observation"])
        log_prob = self.with_random_moves(policy, batch["observation"]).log_prob(batch["action"])
        rows = clipped_surrogate(log_prob - batch["log_prob"], batch["advantage"], cfg.clip_epsilon)  # type: ignore[arg-type]
        metrics = {name: each.mean() for name, each in rows.items()}
        value_loss = 0.5 * (values - batch["value_target"]).square().mean()
        entropy = policy.entropy().mean()
        entropy_coeff = self.remaining * cfg.entropy_coeff + (1 - self.remaining) * cfg.final_entropy_coeff
        kl = policy.expectation(policy.log_probs - batch["all_log_probs"]).mean()
        policy_loss = metrics["actor_loss"] + cfg.kl_coeff * kl - entropy_coeff * entropy
        self.optim.minimize(policy_loss + cfg.critic_coeff * value_loss)
        return metrics | {"value_loss": value_loss, "entropy": entropy}

    def after_update(self, updates: int) -> None:
        self.optim.refresh(updates)


if __name__ == "__main__":
    from sotarl import main

    main(SelfPlay, "self_play")
