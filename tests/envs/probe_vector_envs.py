"""A vector env whose every transition can be checked from its numbers alone."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

MODES = [mode.value for mode in AutoresetMode]


class Countdown(VectorEnv):
    """It shows [row, episode, step, length], and pays the step's number. Odd rows are truncated.

    Like Gymnasium's vector CartPole, it reuses its arrays, and ignores `reset_mask` unless it has to obey.
    """

    single_observation_space = spaces.Box(0, np.inf, (4,))

    def __init__(self, num_envs, mode="NextStep", declared=None, discrete=False, endless_row=None):
        self.num_envs = num_envs
        self.mode = AutoresetMode(mode)
        self.metadata = {} if declared == "nothing" else {"autoreset_mode": declared or self.mode}
        self.single_action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        self.endless_row = endless_row
        self.state = np.zeros((num_envs, 4), np.float32)
        self.state[:, 0] = np.arange(num_envs)
        self.ended = np.zeros(num_envs, bool)

    def draw_lengths(self, count):
        return self.np_random.integers(2, 7, count)

    def begin(self, rows):
        self.state[rows, 1] += 1
        self.state[rows, 2] = 0
        self.state[rows, 3] = self.draw_lengths(rows.sum())
        self.state[self.state[:, 0] == self.endless_row, 3] = 1e6
        self.ended = self.ended & ~rows

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.state[:, 1] = 0
        is_partial = options and self.mode is AutoresetMode.DISABLED
        self.begin(options["reset_mask"] if is_partial else np.ones(self.num_envs, bool))
        return self.state, {}

    def step(self, actions):
        assert len(actions) == self.num_envs and self.single_action_space.contains(actions[0])
        assert self.mode is AutoresetMode.NEXT_STEP or not self.ended.any()
        played = ~self.ended
        self.state[:, 2] += 1
        self.begin(~played)
        reward = self.state[:, 2].copy()
        ended = self.state[:, 2] == self.state[:, 3]
        odd = np.arange(self.num_envs) % 2 == 1
        info = {"step": reward.copy(), "_step": played, "is_success": ~odd, "_is_success": ended}
        self.ended = ended
        if self.mode is AutoresetMode.SAME_STEP and ended.any():
            final = {"final_obs": self.state.copy(), "_final_obs": ended, "final_info": info}
            self.begin(ended)
            info = final | {"_final_info": ended, "step": self.state[:, 2].copy(), "_step": ~ended}
        return self.state, reward, ended & ~odd, ended & odd, info


class SavedCountdown(Countdown):
    def state_dict(self):
        return {"state": self.state, "ended": self.ended}

    def load_state_dict(self, state):
        self.state = state["state"]
        self.ended = state["ended"]


class GlobalCountdown(SavedCountdown):
    def draw_lengths(self, count):
        return np.random.randint(2, 7, count)


class HalfSavedCountdown(Countdown):
    level = 0

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


def three_countdowns():
    return Countdown(3)


gymnasium.register("ProbeCountdown-v0", vector_entry_point=Countdown)
