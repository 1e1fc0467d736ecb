"""The training loops that the algorithms share."""
