"""What an error says about a tool's effect when only its words are left. No I/O."""

from __future__ import annotations

import re

from .._base.errors import ToolError
from .._tools.failures import PartlyFailed

CUT_OFF = re.compile(
    r"timed?[ -]?out|deadline exceeded|connection (closed|reset|lost|aborted)|disconnected|broken pipe"
    r"|socket hang up|ECONNRESET|fetch failed|SSE stream|bad gateway|(HTTP|status|code)\W+50[24]\b",
    re.IGNORECASE,
)
# What the Python MCP SDK and FastMCP say of an exception that the tool did not mean to raise.
_CRASH = re.compile(r"Error executing tool \S+\s*$|Error calling tool ")


def reported_error(text: str) -> ToolError:
    """What a tool's error result means. Servers and hosts give one for any exception, a time-out included."""
    return PartlyFailed(text) if CUT_OFF.search(text) or _CRASH.match(text) else ToolError(text)
