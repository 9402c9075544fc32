"""Asking gates and precondition checkers, and combining their answers."""
