"""Spans for runs, model calls and tool calls."""
