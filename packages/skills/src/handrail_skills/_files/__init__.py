"""Find skills, and the files that each one holds."""
