"""Declaring tools, and turning a caller's words into their inputs."""
