"""Hydra reads the YAML files here as `pkg://sotarl.configs`."""
