"""What the log may say of an error in one of the host's functions."""

from __future__ import annotations

from handrail._base.errors import HandrailError
from handrail_action_kernel import KernelError


def cause_of(error: Exception) -> str:
    """Describe an error for the log. Another library's message may hold a secret, such as a webhook's URL."""
    if isinstance(error, HandrailError | KernelError):
        return str(error)
    return f"It raised {type(error).__name__}."
