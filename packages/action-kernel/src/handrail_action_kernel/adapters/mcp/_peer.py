"""One end of a JSON-RPC connection, and the requests that we wait for it to answer."""

from __future__ import annotations

import json
import logging
from dataclasses import dataclass, field
from typing import Any

import anyio
from mcp import types
from mcp.shared.message import ClientMessageMetadata, SessionMessage

from ._messages import Json, http_headers
from ._replies import Reply

log = logging.getLogger(__name__)

_NEVER_CANCELLED = ("initialize", "server/discover")


@dataclass
class _Waiter:
    done: anyio.Event = field(default_factory=anyio.Event)
    reply: Reply = field(default_factory=lambda: Reply.failure("lost", "the connection closed"))


class Peer:
    def __init__(self, streams: Any = (None, None)) -> None:
        self._read, self._write = streams
        self._waiting: dict[Any, _Waiter] = {}
        self._version: str | None = None
        self.closed = False

    async def receive(self) -> Json | None:
        """The next request or notification, or None once the peer has gone. Responses go to who waits."""
        while True:
            try:
                item = await self._read.receive()
            except (anyio.EndOfStream, anyio.ClosedResourceError):
                self.close()
                return None
            if isinstance(item, Exception):
                log.warning("Dropped a line that is not JSON-RPC (%s).", type(item).__name__)
                continue
            found: Json = item.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
            if "method" in found:
                return found
            body: Json = {key: found[key] for key in ("result", "error") if key in found}
            # Only a transport sets an error type, for a request whose response cannot come.
            is_lost = hasattr(item.metadata, "error_type")
            self.settle(found.get("id"), Reply(body, "lost" if is_lost else "answered"))

    async def send(self, body: Json, schema: Any = None) -> bool:
        """False if the peer has gone, and so has not got the message."""
        parsed = types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **body})
        headers = http_headers(body, self._version, schema)
        try:
            await self._write.send(SessionMessage(parsed, ClientMessageMetadata(headers=headers)))
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            return False
        return True

    async def request(self, body: Json, schema: Any = None) -> Reply:
        """What came of a request. If the caller is cancelled, the peer is told."""
        try:
            json.dumps(body, ensure_ascii=False).encode()
        except UnicodeError:  # In the transport, this would end the connection for every call.
            return Reply.failure("refused", "its text holds half of a surrogate pair")
        waiter = self._waiting[body["id"]] = _Waiter()
        try:
            if self.closed or not await self.send(body, schema):
                return Reply.failure("stale", "the connection had closed")
            await waiter.done.wait()
        except anyio.get_cancelled_exc_class():
            if body["method"] not in _NEVER_CANCELLED:
                with anyio.move_on_after(1, shield=True):
                    await self._abandon(body)
            raise
        finally:
            self._waiting.pop(body["id"], None)
        if body["method"] == "initialize" and waiter.reply.result:
            self._version = waiter.reply.result.get("protocolVersion")
        return waiter.reply

    def settle(self, request_id: Any, reply: Reply) -> None:
        """Give a request its reply. The first one holds."""
        waiter = self._waiting.get(request_id)
        if waiter and not waiter.done.is_set():
            waiter.reply = reply
            waiter.done.set()

    def close(self) -> None:
        self.closed = True
        for waiter in self._waiting.values():
            waiter.done.set()

    async def _abandon(self, body: Json) -> None:
        await self.send({"method": "notifications/cancelled", "params": {"requestId": body["id"]}})
