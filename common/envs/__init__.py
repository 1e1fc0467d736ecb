"""Environments. A backend (base.py) steps one library's envs, and episodes.py does the rest."""
