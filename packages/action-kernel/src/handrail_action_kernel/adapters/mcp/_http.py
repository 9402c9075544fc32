"""An HTTP client that tells how far each failed request got, which the SDK's transports do not."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import httpx2
from mcp import types

from ._replies import Delivery, Reply

OnFailure = Callable[[Any, Reply], None]
"""Takes a request's id and what became of it."""

_CONNECT_SECONDS = 30
_SHOWN_CHARACTERS = 1000
_SHORTEST_SECRET = 6
_NOT_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
    httpx2.LocalProtocolError,
    httpx2.UnsupportedProtocol,
)
_KEEP_THE_METHOD = (307, 308)
_MESSAGES = ("application/json", "text/event-stream")


class ReportingClient(httpx2.AsyncClient):
    """With ``sse``, responses come on a stream of their own, as before 2025-03-26."""

    def __init__(self, url: str, headers: Mapping[str, str], on_failure: OnFailure, *, sse: bool) -> None:
        # How long a tool may take is for its caller to say.
        timeout = httpx2.Timeout(_CONNECT_SECONDS, read=None)
        super().__init__(headers=headers, timeout=timeout, limits=httpx2.Limits(max_connections=None))
        self._on_failure = on_failure
        self._sse = sse
        address = httpx2.URL(url)
        words = [word for value in headers.values() for word in value.split()[-1:]]
        words += [address.password, *address.params.values()]
        self._secrets = [url, *(word for word in words if len(word) >= _SHORTEST_SECRET)]

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except httpx2.RequestError as error:
            # Only its type is named, as its text can quote a header.
            if isinstance(error, _NOT_SENT):
                self._report(request, Reply.failure("refused", f"no connection ({type(error).__name__})"))
            else:
                self._report(request, Reply.failure("lost", f"the connection broke ({type(error).__name__})"))
            raise
        if request.method == "DELETE" and response.status_code == 404:
            response.status_code = 204  # A session that has expired is as good as ended.
        if request.method == "POST" and not self._leads_to_a_response(response):
            self._report(request, await self._failure(response))
        return response

    def _leads_to_a_response(self, response: httpx2.Response) -> bool:
        if response.status_code in _KEEP_THE_METHOD:
            return True  # The SDK follows it, or else reports an invalid request.
        if self._sse or not response.is_success:
            return response.is_success
        is_message = response.headers.get("content-type", "").lower().startswith(_MESSAGES)
        return is_message and response.status_code != 202

    async def _failure(self, response: httpx2.Response) -> Reply:
        status, text = response.status_code, ""
        if response.is_error:
            with suppress(httpx2.RequestError):
                await response.aread()
                text = response.text
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        delivery: Delivery = "lost"
        if status in (301, 302, 501) or response.is_client_error:
            delivery = "refused"
        # The protocol says 404 for a session that has ended. Many servers say 400.
        in_session = self._sse or "mcp-session-id" in response.request.headers
        if in_session and response.is_client_error and (status == 404 or "session" in text.lower()):
            delivery = "stale"
        try:
            own = types.ErrorData.model_validate(json.loads(text)["error"])
        except (LookupError, TypeError, ValueError):
            said = f"HTTP {status} {response.reason_phrase} {text[:_SHOWN_CHARACTERS]}"
            return Reply.failure(delivery, said.strip())
        return Reply({"error": own.model_dump(mode="json", exclude_unset=True)}, delivery)

    def _report(self, request: httpx2.Request, reply: Reply) -> None:
        sent = json.loads(request.content) if request.method == "POST" else {}
        if "method" in sent and "id" in sent:
            self._on_failure(sent["id"], reply)
