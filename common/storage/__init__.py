"""Files that survive a kill: atomic writes, checkpoints and the migration of older formats."""
