"""What came of a request, and what that says about whether a tool ran. No I/O."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Literal

from mcp import types

from ... import KernelError, OutcomeUnknown, PartlyFailed, ToolError
from .._errors import CUT_OFF
from ._messages import Json, error

Delivery = Literal["answered", "refused", "stale", "lost"]

_BEFORE_THE_TOOL = (
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
# The SDK reports a response that it cannot read as a parse error. A server's own would carry no id.
_NO_RESPONSE = (types.PARSE_ERROR, types.REQUEST_TIMEOUT)
# The TypeScript SDK checks a result after the tool has run, and reports a bad one as invalid parameters.
_BAD_RESULT = re.compile(
    r"output validation error|structured content|invalid tools/call result", re.IGNORECASE
)


class NotSent(KernelError):
    """The server could not be started, reached or listed, so no call went to it."""


@dataclass(frozen=True)
class Reply:
    """A response's ``result`` or ``error``, and how far the request got.

    It was ``answered`` by the server, ``refused`` before any tool could see it, refused because the
    connection is ``stale`` and a new one may take it, or ``lost`` after it was sent.
    """

    body: Json
    delivery: Delivery = "answered"

    @classmethod
    def failure(cls, delivery: Delivery, cause: str) -> Reply:
        return cls(error(types.CONNECTION_CLOSED, cause), delivery)

    @property
    def result(self) -> Json | None:
        return self.body.get("result")

    @property
    def code(self) -> int | None:
        code: int | None = self.body.get("error", {}).get("code")
        return code

    @property
    def problem(self) -> str:
        """The error in words, with the details that came with it."""
        found = self.body["error"]
        if found.get("data") in (None, "", {}):
            return str(found["message"])
        return f"{found['message']} {json.dumps(found['data'], ensure_ascii=False)}"

    @property
    def needs_handshake(self) -> bool:
        """Whether a tool on the Python SDK broke off as it asked in a way that only the older era has."""
        return self.code == types.INVALID_REQUEST and "no back-channel" in self.problem

    def tool_result(self) -> Json:
        """The result of a ``tools/call``. Without one, it raises what tells a kernel whether the tool ran."""
        if self.result is not None:
            return self.result
        if self.delivery in ("refused", "stale"):
            raise ToolError(f"The call did not reach the tool: {self.problem}")
        if self.delivery == "lost" or self.code in _NO_RESPONSE or _BAD_RESULT.search(self.problem):
            raise OutcomeUnknown(f"The server gave no result: {self.problem}")
        if self.code in _BEFORE_THE_TOOL and not self.needs_handshake:
            raise ToolError(self.problem)
        if CUT_OFF.search(self.problem):  # Servers use -32000 for anything.
            raise OutcomeUnknown(f"The server gave no result: {self.problem}")
        raise PartlyFailed(self.problem)
