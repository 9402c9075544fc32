"""Load, search and validate Agent Skills, with any agent framework or none."""
