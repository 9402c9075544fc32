"""What the store holds for each user."""
