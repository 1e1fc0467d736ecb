"""Fast, faithful, resumable reinforcement learning in PyTorch."""
