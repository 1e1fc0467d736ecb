"""`sotarl train auto`: looks at an env, races a few settings, and trains the best, all within a time."""
