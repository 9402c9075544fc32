"""A policy gate, ledger and sandbox for agent tool calls."""
