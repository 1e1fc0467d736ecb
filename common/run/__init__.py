"""A run and its folder: launch, logging, evaluation, checkpoints and saved policies."""
