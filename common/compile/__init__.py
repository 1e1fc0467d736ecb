"""Turns a step of training into one compiled graph."""
