"""Runs on many machines. Temporal queues and wakes them; the store says where each one stands."""
