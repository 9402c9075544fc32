"""The ready tools for files and commands."""
