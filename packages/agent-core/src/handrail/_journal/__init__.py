"""A run's stored events, and what they add up to."""
