"""A skill's Python: run it, or read it without running it."""
