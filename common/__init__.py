"""What the algorithms share, importable as `sotarl.common`."""
