"""Agents whose tool calls never skip the gate, run twice or go unrecorded."""
