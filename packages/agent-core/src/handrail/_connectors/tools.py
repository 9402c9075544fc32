"""The tools that a view's identities give an agent."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from handrail._base.files import StorageError
from handrail._base.results import keep
from handrail._connectors.errors import ConnectorError
from handrail._connectors.identity import Identity
from handrail._connectors.operation import Caller, Operation
from handrail._connectors.view import READ_METHODS, WRITE_METHODS, ConnectorInfo, ConnectorView
from handrail_action_kernel import StoreError

if TYPE_CHECKING:
    from handrail._connectors.http import Response
    from handrail_action_kernel import Tool

MAX_INLINE_BYTES = 200_000
_SHOWN_HEADERS = ("content-type", "etag", "last-modified", "location", "retry-after", "x-total-count")


async def connector_tools(view: ConnectorView) -> list[Tool]:
    """Return the tools of every visible identity."""
    view._registry._warn_of_unknown(view._layers)
    return [
        tool
        for identity in await view.identities()
        for tool in _tools(view.get(identity.connector), identity)
    ]


async def api_tool(view: ConnectorView, connector: str, account_id: str | None, method: str) -> Tool:
    """Return the generic tool that sends ``method`` for a visible identity, or raise `ConnectorError`."""
    identity = Identity(connector, (await view._credential(connector, account_id)).slot.account_id)
    if not (tools := _tools(view.get(connector), identity)):
        raise ConnectorError(f"Connector {connector!r} takes no requests. Give it a base_url.")
    return tools[0] if method.upper() in READ_METHODS else tools[1]


@functools.lru_cache(maxsize=1024)
def _tools(connector: ConnectorInfo, identity: Identity) -> tuple[Tool, ...]:
    # A tool holds no user and no credential: those come from its context. So all runs can share it.
    if connector.base_url is None:
        return ()
    operations = [_READ, _WRITE]
    if connector.vendor == "github":
        from handrail._connectors.github import OPERATIONS

        operations += OPERATIONS
    return tuple(operation.tool(connector, identity) for operation in operations)


async def _send(call: Caller, inputs: dict[str, Any]) -> dict[str, Any]:
    method = inputs.get("method") or "GET"
    reply = await call.request(
        method,
        inputs["path"],
        query=inputs.get("query"),
        json=inputs.get("json"),
        form=inputs.get("form"),
        headers={"idempotency-key": call.ctx.action_id} if method in WRITE_METHODS else None,
    )
    if reply.status >= 400:
        raise call.refusal(reply)
    result: dict[str, Any] = {"status": reply.status}
    result["headers"] = {name: reply.headers[name] for name in _SHOWN_HEADERS if name in reply.headers}
    if reply.next_page:
        result["next_page"] = reply.next_page
    try:
        return result | await _body(call, reply)
    except (StorageError, StoreError) as error:
        if method in READ_METHODS:
            raise
        return result | {"body": None, "note": f"It was carried out, but its body was not stored: {error}"}


async def _body(call: Caller, reply: Response) -> dict[str, Any]:
    media_type = reply.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
    is_text = media_type.startswith("text/") or media_type.endswith(("json", "xml", "yaml", "urlencoded"))
    if not reply.content:
        return {"body": None}
    if is_text and len(reply.content) <= MAX_INLINE_BYTES:
        try:
            return {"body": reply.json() if media_type.endswith("json") else reply.text}
        except (ValueError, RecursionError):
            return {"body": reply.text}
    stored = await keep(call.ctx.storage, reply.content, media_type)
    if not is_text:
        return {"body": None, "stored": stored}
    note = "This is only the start of the body. The stored file has all of it."
    return {"body": reply.text[: MAX_INLINE_BYTES // 10], "stored": stored, "note": note}


_SCALAR = {"type": ["string", "number", "boolean"]}
_FIELDS = {
    "type": "object",
    "additionalProperties": {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]},
}
_TARGET = {
    "path": {"type": "string", "description": "What follows the base URL, starting with '/'."},
    "query": {**_FIELDS, "description": "Query parameters."},
}
_READ = Operation(
    "read",
    "Read from the HTTP API at {base_url}. If the result has next_page, pass that as path for more. {about}",
    {**_TARGET, "method": {"type": "string", "enum": list(READ_METHODS), "description": "GET if left out."}},
    ("path",),
    _send,
)
_WRITE = Operation(
    "write",
    "Create, change or delete something through the HTTP API at {base_url}. {about}",
    {
        "method": {"type": "string", "enum": list(WRITE_METHODS)},
        **_TARGET,
        "json": {"type": ["object", "array"], "description": "A JSON body."},
        "form": {**_FIELDS, "description": "A form-encoded body, in place of json."},
    },
    ("method", "path"),
    _send,
    changes=("world_state_change",),
)
