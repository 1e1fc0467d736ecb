"""A task from images with two good answers: pass a wall on its left, or on its right.

From this folder, record the demonstrator and clone it:

    sotarl collect detour:demonstrator env.name=detour:Detour-v0 -o detours --episodes 200
    sotarl train flow_bc preset=flow_bc/small env.name=detour:Detour-v0 replay_buffer.dataset=detours \\
        network.chunk_length=8 network.conv_channels=[4,8,8] optim.batch_size=64 optim.gradient_steps=1500

The robot (green) starts below the wall (red), and must reach the goal (blue) above it. It sees a 32 x 32
picture and nothing else, and its action is its velocity. The goal pays 1, and the wall ends the episode.
The mean of the two ways leads straight into the wall.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

PIXELS = 32
# The room spans -1 to 1 on both axes.
SPEED = 0.1
WALL_HALF_SIZE = np.array([0.3, 0.1])
ROBOT_HALF_SIZE = 0.07
GOAL_HALF_SIZE = 0.12
CENTRES = (np.arange(PIXELS) + 0.5) * 2 / PIXELS - 1
# The demonstrator keeps to the middle until it is this far below the wall, and passes this far beside it.
TURN_BELOW = 0.45
CLEARANCE = 0.55


def draw(centre, half_size):
    """A rectangle with soft edges, which show where it is to less than a pixel."""
    outside = abs(CENTRES[:, None] - centre) - half_size
    x, y = np.clip(0.5 - outside * PIXELS / 2, 0, 1).T
    return 255 * np.outer(y[::-1], x)


def locate(channel):
    """The centre of what `draw` drew."""
    weights = channel / channel.sum()
    return np.array([weights.sum(0) @ CENTRES, weights.sum(1) @ CENTRES[::-1]])


class Detour(gymnasium.Env):
    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (PIXELS, PIXELS, 3), np.uint8)
        self.action_space = spaces.Box(-1, 1, (2,))

    def picture(self):
        shapes = (self.wall, WALL_HALF_SIZE), (self.robot, ROBOT_HALF_SIZE), (self.goal, GOAL_HALF_SIZE)
        return np.stack([draw(*shape) for shape in shapes], -1).round().astype(np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wall = self.np_random.uniform([-0.25, -0.1], [0.25, 0.1])
        self.robot = np.array([self.wall[0], self.np_random.uniform(-0.9, -0.7)])
        self.goal = self.np_random.uniform([-0.5, 0.7], [0.5, 0.8])
        return self.picture(), {}

    def step(self, action):
        self.robot = np.clip(self.robot + SPEED * np.clip(action, -1, 1), -0.93, 0.93)
        has_crashed = bool((abs(self.robot - self.wall) < WALL_HALF_SIZE + ROBOT_HALF_SIZE).all())
        has_arrived = bool((abs(self.robot - self.goal) < GOAL_HALF_SIZE).all())
        return self.picture(), float(has_arrived), has_crashed or has_arrived, False, {"success": has_arrived}


def demonstrator(picture):
    """It walks up to the wall, tosses a coin, and then keeps to the side that it is on."""
    wall, robot, goal = (locate(picture[..., channel]) for channel in range(3))
    aside, above = robot - wall
    if above > 0.15:
        heading = goal - robot if above > 0.25 else np.array([0, 1])
    elif above < -TURN_BELOW:
        heading = np.array([0, 1])
    else:
        side = np.sign(aside) if abs(aside) > 0.04 else np.random.choice([-1, 1])
        is_clear = abs(aside) > CLEARANCE - SPEED
        heading = np.array([side * CLEARANCE - aside, 0.3 if is_clear else 0.08])
    return np.float32(heading / np.linalg.norm(heading))


gymnasium.register("Detour-v0", Detour, max_episode_steps=60)
