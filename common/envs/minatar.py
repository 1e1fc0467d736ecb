"""MinAtar's five games (Young and Tian, 2019), under the ids that its package gives them.

The package's own Gymnasium env carries the last action into the next episode, where a sticky action may
repeat it. A resume could not replay that from the episode's seed.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sotarl.common.errors import require_extra

GAMES = {
    "Asterix": "asterix",
    "Breakout": "breakout",
    "Freeway": "freeway",
    "Seaquest": "seaquest",
    "SpaceInvaders": "space_invaders",
}
PIXELS_IN_A_CELL = 24


def register_games() -> None:
    """v0 has all six actions, and v1 those that the game uses. An id that is registered already stays."""
    for title, game in GAMES.items():
        for version in (0, 1):
            name = f"MinAtar/{title}-v{version}"
            if name not in gymnasium.registry:
                kwargs = {"game": game, "use_minimal_action_set": version == 1}
                gymnasium.register(name, f"{__name__}:MinAtarEnv", kwargs=kwargs)


class MinAtarEnv(gymnasium.Env):
    """An observation is a bool grid [10, 10, channels], with a channel for each kind of object."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        use_minimal_action_set: bool = False,
        sticky_action_prob: float = 0.1,
        difficulty_ramping: bool = True,
        render_mode: str | None = None,
    ) -> None:
        require_extra("minatar", "minatar", "A MinAtar game")
        from minatar import Environment

        self.game = Environment(game, sticky_action_prob, difficulty_ramping)
        # This makes the game and its sticky actions share one generator.
        self.game.seed(int(np.random.default_rng().integers(2**32)))
        self.actions = range(self.game.num_actions())
        if use_minimal_action_set:
            self.actions = self.game.minimal_action_set()
        self.action_space = spaces.Discrete(len(self.actions))
        self.observation_space = spaces.Box(0, 1, self.game.state_shape(), bool)
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self.game.random.seed(seed)  # `game.seed` builds a new generator, which takes far longer.
        self.game.last_action = 0
        self.game.reset()
        return self.game.state(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, terminated = self.game.act(self.actions[action])
        return self.game.state(), float(reward), terminated, False, {}

    def render(self) -> Any:
        """Each cell has the colour of its last channel that is set."""
        from matplotlib import colormaps

        grid = self.game.state()
        shades = (grid * np.arange(1, grid.shape[-1] + 1)).max(-1) / grid.shape[-1]
        cells = colormaps["inferno"](shades, bytes=True)[..., :3]
        return cells.repeat(PIXELS_IN_A_CELL, 0).repeat(PIXELS_IN_A_CELL, 1)
