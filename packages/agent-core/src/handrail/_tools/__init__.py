"""Gathering what an agent can call into kernel tools."""
