"""What each provider takes, and how the rest is put into words."""
