"""Checks a payload, and words what is wrong with it."""
