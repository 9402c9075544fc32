"""Ways to read a run. Each reads the same events and the ledger."""
