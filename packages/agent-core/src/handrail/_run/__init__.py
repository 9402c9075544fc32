"""A run: its events, its state and the one loop."""
