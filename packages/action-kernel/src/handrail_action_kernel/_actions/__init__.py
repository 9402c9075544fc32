"""What an action is, and how its events add up. No I/O."""
