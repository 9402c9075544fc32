"""Talking to models: one file a wire format."""
