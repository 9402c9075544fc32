"""Reads a JSON Schema document: its keywords, references and alternatives."""
