"""Envs written in torch, with their state in tensors. Importing this package does not import torch."""

from sotarl.common.envs.tensor.protocol import TensorEnv

__all__ = ["TensorEnv"]
