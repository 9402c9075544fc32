"""JSON-RPC messages as plain data, in both eras of the protocol."""

from __future__ import annotations

import uuid
from typing import Any

from mcp import types
from mcp.shared import inbound

Json = dict[str, Any]

OURS = "handrail-"
TOOLS_CHANGED = "notifications/tools/list_changed"


def new_id() -> str:
    return OURS + uuid.uuid4().hex


def new_request(method: str, params: Json) -> Json:
    return {"id": new_id(), "method": method, "params": params}


def cancelled_id(notification: Json) -> str | int | None:
    """The request that a notification cancels, if it cancels one."""
    request_id = (notification.get("params") or {}).get("requestId")
    cancels = notification["method"] == "notifications/cancelled" and isinstance(request_id, str | int)
    return request_id if cancels else None


def error(code: int, text: str) -> Json:
    return {"error": {"code": code, "message": text}}


def meta(params: Json) -> Json:
    found = params.get("_meta")
    return found if isinstance(found, dict) else {}


def is_stateless(params: Json) -> bool:
    """From 2026-07-28, each request carries its version, and a server asks by answering "input_required"."""
    return types.PROTOCOL_VERSION_META_KEY in meta(params)


def http_headers(body: Json, agreed_version: str | None, schema: Any) -> dict[str, str]:
    """What an HTTP server expects beside a message. ``schema`` is that of the tool that it calls, if any."""
    params = body.get("params") or {}
    version = meta(params).get(types.PROTOCOL_VERSION_META_KEY)
    if not isinstance(version, str):
        return {inbound.MCP_PROTOCOL_VERSION_HEADER: agreed_version} if agreed_version else {}
    headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: body["method"]}
    name = params.get(inbound.NAME_BEARING_METHODS.get(body["method"]))
    if isinstance(name, str):
        headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
    if schema is not None:
        headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params.get("arguments") or {})
    return headers


def named_tools(listing: Json) -> list[Json]:
    """The tools on a page of ``tools/list``, without entries that could not be called."""
    listed = listing.get("tools") or ()
    return [tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
