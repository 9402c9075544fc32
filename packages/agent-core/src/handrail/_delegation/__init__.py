"""Agents as other agents' tools."""
