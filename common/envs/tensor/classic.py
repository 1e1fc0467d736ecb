"""Three classic control tasks, with the constants, spaces and time limits of Gymnasium's."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from sotarl.common.envs.tensor.protocol import TensorEnv


class CartPole(TensorEnv):
    """Barto, Sutton and Anderson, 1983. The state is the cart's place and speed, then the pole's."""

    max_episode_steps = 500
    gravity = 9.8
    cart_mass = 1.0
    pole_mass = 0.1
    half_length = 0.5
    force = 10.0
    seconds_per_step = 0.02
    position_limit = 2.4
    angle_limit = math.radians(12)

    def __init__(self, sutton_barto_reward: bool = False) -> None:
        self.sutton_barto_reward = sutton_barto_reward
        self.observation_space = _symmetric_box(2 * self.position_limit, np.inf, 2 * self.angle_limit, np.inf)
        self.action_space = Discrete(2)

    def reset(self, count: int, device: torch.device) -> Tensor:
        return 0.05 * _uniform(count, 4, device)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        _, speed, angle, angular_speed = state.unbind(1)
        sin = angle.sin()
        cos = angle.cos()
        mass = self.cart_mass + self.pole_mass
        pole_moment = self.pole_mass * self.half_length
        push = (self.force * (2 * action - 1) + pole_moment * angular_speed.square() * sin) / mass
        effective_length = self.half_length * (4 / 3 - self.pole_mass * cos.square() / mass)
        angular_acceleration = (self.gravity * sin - cos * push) / effective_length
        acceleration = push - pole_moment * angular_acceleration * cos / mass
        rates = torch.stack([speed, acceleration, angular_speed, angular_acceleration], 1)
        state = state + self.seconds_per_step * rates
        terminated = (state[:, 0].abs() > self.position_limit) | (state[:, 2].abs() > self.angle_limit)
        reward = -terminated.to(state.dtype) if self.sutton_barto_reward else torch.ones_like(speed)
        return state, reward, terminated


class Pendulum(TensorEnv):
    """A rod of unit mass and length. The state is its angle from upright, and its angular speed."""

    max_episode_steps = 200
    max_speed = 8.0
    max_torque = 2.0
    seconds_per_step = 0.05

    def __init__(self, g: float = 10.0) -> None:
        self.gravity = g
        self.observation_space = _symmetric_box(1, 1, self.max_speed)
        self.action_space = _symmetric_box(self.max_torque)

    def reset(self, count: int, device: torch.device) -> Tensor:
        angle, speed = _uniform(count, 2, device).unbind(1)
        return torch.stack([math.pi * angle, speed], 1)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        angle, speed = state.unbind(1)
        torque = action[:, 0].clamp(-self.max_torque, self.max_torque)
        cost = angle.square() + 0.1 * speed.square() + 0.001 * torque.square()
        acceleration = 1.5 * self.gravity * angle.sin() + 3 * torque
        speed = (speed + self.seconds_per_step * acceleration).clamp(-self.max_speed, self.max_speed)
        angle = _wrap(angle + self.seconds_per_step * speed)
        return torch.stack([angle, speed], 1), -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: Tensor) -> Tensor:
        angle, speed = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), speed], 1)


class Acrobot(TensorEnv):
    """Sutton and Barto's, 1998. The state is the two joints' angles, then their speeds.

    Each link has a mass, length and moment of inertia of 1, and its centre of mass in the middle.
    """

    max_episode_steps = 500
    gravity = 9.8
    max_speeds = (4 * math.pi, 9 * math.pi)
    seconds_per_step = 0.2

    def __init__(self) -> None:
        self.observation_space = _symmetric_box(1, 1, 1, 1, *self.max_speeds)
        self.action_space = Discrete(3)

    def reset(self, count: int, device: torch.device) -> Tensor:
        return 0.1 * _uniform(count, 4, device)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        torque = (action - 1).to(state.dtype)
        # One step of the classic Runge-Kutta method.
        seconds = self.seconds_per_step
        k1 = self._rates(state, torque)
        k2 = self._rates(state + seconds / 2 * k1, torque)
        k3 = self._rates(state + seconds / 2 * k2, torque)
        k4 = self._rates(state + seconds * k3, torque)
        angle1, angle2, speed1, speed2 = (state + seconds / 6 * (k1 + 2 * k2 + 2 * k3 + k4)).unbind(1)
        speed1 = speed1.clamp(-self.max_speeds[0], self.max_speeds[0])
        speed2 = speed2.clamp(-self.max_speeds[1], self.max_speeds[1])
        tip_height = -angle1.cos() - (angle1 + angle2).cos()
        terminated = tip_height > 1
        state = torch.stack([_wrap(angle1), _wrap(angle2), speed1, speed2], 1)
        return state, terminated.to(state.dtype) - 1, terminated

    def _rates(self, state: Tensor, torque: Tensor) -> Tensor:
        angle1, angle2, speed1, speed2 = state.unbind(1)
        sin2 = angle2.sin()
        cos2 = angle2.cos()
        # The entries of the mass matrix.
        inertia1 = 3.5 + cos2
        coupling = 1.25 + 0.5 * cos2
        inertia2 = 1.25
        # What gravity and the links' own motion do to each joint.
        weight2 = 0.5 * self.gravity * (angle1 + angle2).sin()
        load1 = 1.5 * self.gravity * angle1.sin() + weight2 - sin2 * speed2 * (0.5 * speed2 + speed1)
        load2 = weight2 + 0.5 * speed1.square() * sin2
        acceleration2 = (torque + coupling / inertia1 * load1 - load2) / (
            inertia2 - coupling.square() / inertia1
        )
        acceleration1 = -(coupling * acceleration2 + load1) / inertia1
        return torch.stack([speed1, speed2, acceleration1, acceleration2], 1)

    def observe(self, state: Tensor) -> Tensor:
        angle1, angle2, speed1, speed2 = state.unbind(1)
        return torch.stack([angle1.cos(), angle1.sin(), angle2.cos(), angle2.sin(), speed1, speed2], 1)


BY_ID: dict[str, type[TensorEnv]] = {"CartPole-v1": CartPole, "Pendulum-v1": Pendulum, "Acrobot-v1": Acrobot}


def _symmetric_box(*limits: float) -> Box:
    high = np.array(limits, np.float32)
    return Box(-high, high)


def _uniform(count: int, size: int, device: torch.device) -> Tensor:
    """From -1 to 1."""
    return 2 * torch.rand(count, size, device=device) - 1


def _wrap(angle: Tensor) -> Tensor:
    """The same angle, from -pi to pi."""
    return angle - math.tau * (angle / math.tau).round()
