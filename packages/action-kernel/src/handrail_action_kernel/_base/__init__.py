"""What every layer uses: errors, JSON, threads and safe text."""
