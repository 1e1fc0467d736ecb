"""Files that survive a kill: atomic writes, checkpoints and the version of their format."""
