"""A quadruped follows a commanded velocity, in `mujoco.batch`. Copy this file and its XML for your own robot.

    sotarl train ppo preset=ppo/quadruped

Each episode has its own mass and friction, and the robot is pushed. The actor reads noisy sensors. The critic
also reads what a real robot cannot measure. Every array has one row for each robot.
"""

from pathlib import Path

import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict
from mujoco.batch import Batch

FEET = ("front_left", "front_right", "rear_left", "rear_right")
SUBSTEPS = 2
ACTION_SCALE = 0.25  # Radians, for an action of 1.

# Forwards and sideways in m/s, and turning in rad/s. The speed over the ground is at most TOP_SPEED.
LARGEST_COMMAND = np.array([1.1, 0.6, 1.0])
TOP_SPEED = 1.0
SECONDS_BETWEEN_COMMANDS = 5

ADDED_MASS = (-1.0, 3.0)  # kg
FRICTION = (0.4, 1.2)
LARGEST_PUSH = 0.5  # m/s along each horizontal axis.
SECONDS_BETWEEN_PUSHES = 4
# The largest error of each sensor: velocity, turning rates, gravity's direction, joint angles, joint speeds.
NOISE = np.repeat([0.1, 0.2, 0.05, 0.01, 1.5], [3, 3, 3, 12, 12])

# The servos' targets step in place, diagonal legs together. The policy adds strides and balance to that.
STRIDES_A_SECOND = 3
FOOT_PHASES = np.array([0, np.pi, np.pi, 0])
LIFTED_LEG = np.array([0, 0, -0.45])  # Radians from the standing pose, for each of a leg's joints.
FOOT_LIFT = 0.06  # m
FOOT_RADIUS = 0.022
HEIGHT = 0.28

REWARD_WEIGHTS = {
    "standing": 0.15,
    "velocity": 0.3,
    "turning": 0.05,
    "trot": 0.05,
    "bouncing": -0.05,
    "rocking": -0.002,
    "tilt": -1.0,
    "height": -3.0,
    "pose": -0.005,
    "effort": -0.001,
}


class Quadruped:
    observation_space = Dict(policy=Box(-np.inf, np.inf, (44,)), critic=Box(-np.inf, np.inf, (47,)))
    action_space = Box(-np.inf, np.inf, (12,))
    max_episode_steps = 500

    def __init__(self, num_envs, threads=0):
        """With `threads=0`, MuJoCo uses every core."""
        model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_suffix(".xml")))
        self.batch = Batch(model, num_envs, threads)
        self.dt = SUBSTEPS * model.opt.timestep
        self.standing = model.key("standing").qpos[7:].copy()
        self.torso = model.body("torso").id
        self.feet = [model.geom(name).id for name in FEET]
        self.places = self.batch.bind("geom_xpos")
        self.command = np.zeros((num_envs, 3))
        self.added_mass = np.zeros(num_envs)
        self.friction = np.zeros(num_envs)
        # The sum of the episode's velocity errors, times dt.
        self.drift = np.zeros(num_envs)

    def reset(self, rows, random):
        """Starts new episodes where `rows` is true."""
        batch, count = self.batch, rows.sum()
        self.added_mass[rows] = random.uniform(*ADDED_MASS, count)
        self.friction[rows] = random.uniform(*FRICTION, count)
        batch.expand("body_mass")[:, self.torso] = batch.model.body_mass[self.torso] + self.added_mass
        batch.expand("geom_friction")[:, self.feet, 0] = self.friction[:, None]
        batch.set_const(rows)

        batch.reset(rows, keyframe=0)
        batch.qpos[rows, 7:] += random.uniform(-0.1, 0.1, (count, 12))
        batch.qvel[rows, :6] = random.uniform(-0.3, 0.3, (count, 6))
        self.drift[rows] = 0
        self.draw_commands(rows, random)

    def step(self, action, random):
        """Gives the reward, whether the robot fell, and an info."""
        batch = self.batch
        batch.ctrl = self.standing + np.kron(self.swing, LIFTED_LEG) + ACTION_SCALE * action
        batch.step(nstep=SUBSTEPS)

        velocity, gravity = self.velocity_and_gravity()
        error = np.linalg.norm(velocity[:, :2] - self.command[:, :2], axis=1)
        terms = self.reward_terms(action, velocity, gravity, error)
        reward = sum(weight * terms[name] for name, weight in REWARD_WEIGHTS.items())
        fell = (batch.qpos[:, 2] < 0.16) | (gravity[:, 2] > -0.5)
        self.drift += error * self.dt

        pushed = random.random(batch.nsim) < self.dt / SECONDS_BETWEEN_PUSHES
        batch.qvel[pushed, :2] += random.uniform(-LARGEST_PUSH, LARGEST_PUSH, (pushed.sum(), 2))
        self.draw_commands(random.random(batch.nsim) < self.dt / SECONDS_BETWEEN_COMMANDS, random)
        # With no negative rewards, a fall is never a way out.
        return reward.clip(min=0), fell, {"fell": fell, "velocity_error": self.drift / batch.time}

    def observe(self, random):
        qpos, qvel = self.batch.qpos, self.batch.qvel
        velocity, gravity = self.velocity_and_gravity()
        sensors = np.column_stack([velocity, qvel[:, 3:6], gravity, qpos[:, 7:] - self.standing, qvel[:, 6:]])
        noise = NOISE * random.uniform(-1, 1, sensors.shape)
        clock = np.column_stack([np.sin(self.phase), np.cos(self.phase)])
        # A stride grows with the command, so these products let a small network learn it quickly.
        known = [self.command, clock, self.command * clock[:, :1], self.command * clock[:, 1:]]
        hidden = [qpos[:, 2], self.added_mass, self.friction]
        return {
            "policy": np.column_stack([sensors + noise, *known]),
            "critic": np.column_stack([sensors, *known, *hidden]),
        }

    def reward_terms(self, action, velocity, gravity, error):
        qpos, qvel = self.batch.qpos, self.batch.qvel
        lift = self.places[:, self.feet, 2] - FOOT_RADIUS
        return {
            "standing": 1,
            "velocity": 1 - error,
            "turning": 1 - abs(qvel[:, 5] - self.command[:, 2]),
            "trot": 1 - abs(lift / FOOT_LIFT - self.swing).mean(1),
            "bouncing": velocity[:, 2] ** 2,
            "rocking": squared(qvel[:, 3:5]),
            "tilt": squared(gravity[:, :2]),
            "height": (qpos[:, 2] - HEIGHT) ** 2,
            "pose": squared(qpos[:, 7:] - self.standing),
            "effort": squared(action),
        }

    def draw_commands(self, rows, random):
        command = LARGEST_COMMAND * random.uniform(-1, 1, (rows.sum(), 3))
        speed = np.linalg.norm(command[:, :2], axis=1, keepdims=True)
        command[:, :2] /= np.maximum(speed / TOP_SPEED, 1)
        self.command[rows] = command

    @property
    def phase(self):
        return 2 * np.pi * STRIDES_A_SECOND * self.batch.time

    @property
    def swing(self):
        """How high each foot should be, from 0 to 1."""
        return np.sin(self.phase[:, None] + FOOT_PHASES).clip(min=0)

    def velocity_and_gravity(self):
        """The torso's velocity and the direction of gravity, in the torso's own axes."""
        w, x, y, z = self.batch.qpos[:, 3:7].T
        # Its rows are the world's axes, as the torso sees them.
        axes = 2 * np.array(
            [
                [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
                [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
                [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
            ]
        )
        return np.einsum("ijn,ni->nj", axes, self.batch.qvel[:, :3]), -axes[2].T


def squared(vectors):
    return np.square(vectors).sum(1)
