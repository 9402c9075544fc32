"""The gate as a Claude Code hook. That host runs its tools itself, so here we decide and record."""

from ._hook import handle

__all__ = ["handle"]
