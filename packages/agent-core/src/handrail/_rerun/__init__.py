"""Running recorded conversations again, with the present agent and none of its tools."""
