"""The replay buffer. See docs/replay-buffer.md."""

from sotarl.common.replay.buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
