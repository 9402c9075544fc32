"""What every layer uses: errors, messages and users' files."""
