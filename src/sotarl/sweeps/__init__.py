"""Many jobs from one command: their folders, processes and results."""
