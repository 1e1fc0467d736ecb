"""The replay buffer. See docs/building-blocks.md."""

from sotarl.common.replay.buffer import ReplayBuffer
from sotarl.common.replay.files import DamagedSaveError

__all__ = ["DamagedSaveError", "ReplayBuffer"]
