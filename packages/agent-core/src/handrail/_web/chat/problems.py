"""What a person is told when a request fails."""

from __future__ import annotations

import logging

from starlette.exceptions import HTTPException

from handrail._base.errors import RunError
from handrail._web.chat.thread import NoSuchThread
from handrail_action_kernel import ConflictError, DamagedError, StoreError

log = logging.getLogger("handrail")


def problem_of(error: Exception) -> tuple[int, str]:
    """Return the status and the message for an HTTP error or one of Handrail's."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, NoSuchThread):
        return 404, str(error)
    if isinstance(error, RunError | ConflictError):
        return 409, str(error)
    if isinstance(error, DamagedError):
        log.warning("A conversation cannot be read. %s", error)
        return 409, "This conversation is damaged, and cannot go on. Start a new one."
    if isinstance(error, StoreError):
        log.warning("The chat cannot reach its store. %s", error)
        return 503, "The conversation cannot be reached just now. Try again in a moment."
    return 400, str(error)
