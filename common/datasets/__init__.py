"""Logged episodes: reading them, checking them and recording them."""
