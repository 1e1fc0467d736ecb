"""Showing a policy and handing it over: videos, and exports that run without sotarl."""
