"""Read a ``SKILL.md``."""
