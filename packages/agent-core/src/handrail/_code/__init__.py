"""Model-written Python, run in the kernel's sandbox."""

from handrail._code.execute import execute_python

__all__ = ["execute_python"]
