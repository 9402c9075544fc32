"""The agent, its options, and the ways to write one."""
