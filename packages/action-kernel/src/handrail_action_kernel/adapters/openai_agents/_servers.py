"""Making the SDK's MCP client send a call once, and say how it ended."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents import UserError
from agents.exceptions import MCPToolCancellationError

from ..._base.errors import OutcomeUnknown

# The SDK rewords these, and drops their cause if it could hold a credential.
_CUT_OFF = re.compile(r"Failed to call tool .*: (Connection (lost|timeout)|Request failed|HTTP error 50[24])")
_errors: ContextVar[list[bool]] = ContextVar("handrail_mcp_errors")


@dataclass(frozen=True)
class _NotesErrors:
    """A server's ``custom_data_extractor``, which is the only hook that learns of an error in a result."""

    own: Any

    async def __call__(self, result: Any) -> Any:
        _errors.get([]).append(bool(result.is_error))
        data = self.own(result) if self.own else None
        return await data if inspect.isawaitable(data) else data


def watch(server: Any) -> None:
    """Prepare a server for gated calls."""
    if getattr(server, "max_retry_attempts", 0):
        server.max_retry_attempts = 0  # It would send a call again that timed out, under the same action.
    extractor = getattr(server, "custom_data_extractor", None)
    if not isinstance(extractor, _NotesErrors):
        server.custom_data_extractor = _NotesErrors(extractor)


async def outcome_of(call: Awaitable[Any]) -> tuple[Any, bool]:
    """What a tool returns, and whether a server marked that as an error."""
    errors: list[bool] = []
    token = _errors.set(errors)
    try:
        return await call, any(errors)
    except (MCPToolCancellationError, UserError) as error:
        if isinstance(error, MCPToolCancellationError) or _CUT_OFF.match(str(error)):
            raise OutcomeUnknown(str(error)) from error
        raise
    finally:
        _errors.reset(token)
