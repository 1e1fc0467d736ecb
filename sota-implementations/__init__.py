"""One script per algorithm, importable as `sotarl.algos`."""
