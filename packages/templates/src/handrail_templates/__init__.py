"""Instruction templates with static and dynamic commands, and no dependencies."""
