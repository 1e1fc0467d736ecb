"""Evaluates on tensor envs as collection steps them: acting and the envs' step are one compiled graph."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from sotarl.common.acting import Controller
from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.envs.on_device import episodes_of
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Envs, EnvStep
from sotarl.common.run.evaluation import EvaluationPlan
from sotarl.common.run.probe import act_and_record

# This graph takes some 5 s to compile, and saves some 0.6 ms a step.
STEPS_TO_REPAY_COMPILING = 4_000


def graph_player(training: Compiler, envs: Any, plan: EvaluationPlan) -> "GraphPlayer | None":
    """None if it would not repay compiling, or not play the same episodes as the eager code."""
    cfg = training.cfg
    agent: Any = training.agent
    sees_less = len(envs.spec.observation.parts) < len(agent.spec.observation.parts)
    if agent.device.type != "cpu" or agent.trained_without_env or sees_less:
        return None
    length = min(envs.step_limit or math.inf, cfg.logger.max_test_steps)
    steps = math.ceil(cfg.total_steps / cfg.logger.eval_iter) * math.ceil(plan.episodes / envs.count) * length
    if steps < STEPS_TO_REPAY_COMPILING and training.requested.compile is not True:
        return None
    # A graph has one generator, and the envs' noise must not depend on who plays.
    _, draws_noise = act_and_record(agent, torch.from_numpy(envs.reset())[None])
    if draws_noise or plan.sample or plan.epsilon:
        return None
    # A compiler of its own, as evaluation is in float32, and a fault here is no reason to train eagerly.
    return GraphPlayer(agent, envs, Compiler(cfg.model_copy(update={"precision": "fp32"}), agent))


class GraphPlayer(Controller, Envs):
    """It stands in for its own envs: `act` also steps the real ones, and `step` reads the results."""

    def __init__(self, agent: Agent, envs: Any, compiler: Compiler) -> None:
        super().__init__(self)
        self.agent = agent
        self.real = envs
        self.compiler = compiler
        self.spec, self.count, self.step_limit = envs.spec, envs.count, envs.step_limit
        self.carry = agent.first_carry(envs.count)
        self.reward = torch.zeros(envs.count, 1)
        # What a step writes, and the same memory as arrays.
        self.results: list[Tensor] = []
        self.arrays: list[np.ndarray] = []
        compiler.owners["env"] = envs.backend.env
        self.play = compiler(self._play)
        compiler.finish()

    @torch.no_grad()
    def _play(self) -> Tensor:
        action, carry = self.agent.step(self.real.observation, self.reward, self.carry)
        action = action.clone()  # It may be a view of the observation or of the carry.
        step = self.real.advance(action)
        reward, done = step.reward[:, None], step.done[:, None]
        if self.agent.carry_size:
            self.carry.copy_(carry.masked_fill(done, 0))
            self.reward.copy_(reward.masked_fill(done, 0))
        self.statistics = list(step.statistics)
        table = torch.stack([value.double() for value in step.statistics.values()], 1)
        results = action, table, step.next_observation, reward, step.terminated[:, None], done
        self.results = self.results or [self.compiler.lasting_zeros_like(value) for value in results]
        for kept, value in zip(self.results, results, strict=True):
            kept.copy_(value)
        return step.reward  # A step returns a tensor.

    def is_usable(self) -> bool:
        """Takes the graph check, which comes before each use. Once it is false, drop this player."""
        if not self.compiler.uses_graphs:
            tqdm.write("Only evaluation fell back to eager. Training is not changed by that.")
        elif reason := self.compiler.check():
            tqdm.write(f"Evaluation fell back to eager: {reason}.")
        else:
            return True
        return False

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        """The global generator takes over the envs' noise. `play` puts it back."""
        observation = self.real.reset(first_episode, seeding)
        torch.set_rng_state(self.real.call(torch.get_rng_state, swap_all=True))
        self.carry.zero_()
        self.reward.zero_()
        self.arrays = [value.numpy() for value in (*self.results, self.real.observation)]
        return observation

    def act(self, observation: np.ndarray) -> np.ndarray:
        self.play()
        return self.arrays[0].copy()

    def step(self, actions: np.ndarray) -> EnvStep:
        next_observation, reward, terminated, done, observation = [x.copy() for x in self.arrays[2:]]
        episodes = episodes_of(done.nonzero()[0].tolist(), self.statistics, self.arrays[1])
        return EnvStep(next_observation, reward, terminated, done, observation, episodes)

    def close(self) -> None:
        """The real envs are their owner's to close."""
