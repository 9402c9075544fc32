"""The gate as an MCP proxy, and the client through which it and agent-core reach a server."""

from .._errors import reported_error
from ._address import Address, expand_variables
from ._proxy import relay
from ._replies import NotSent, Reply
from ._session import Session

__all__ = ["Address", "NotSent", "Reply", "Session", "expand_variables", "relay", "reported_error"]
