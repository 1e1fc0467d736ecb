"""Envs that are natively a batch: Gymnasium's `VectorEnv`, and EnvPool."""
