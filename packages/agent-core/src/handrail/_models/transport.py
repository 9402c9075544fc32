"""The connections under an SDK's client: h11 directly on asyncio's streams.

The SDKs' usual transport takes several locks, cancel scopes and turns of the event loop for each request,
which adds a fifth to the cost of a step. Errors, redirects and decoding stay theirs.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import h11
import httpx2

CONNECT_SECONDS = 20  # The SDKs' 5 pass too soon in a process that starts a thousand calls at once.
_IDLE_SECONDS = 4  # Many servers close a connection that has been idle for 5.
_PROBE_SECONDS = 60  # Keeps a router from dropping a connection on which a model thinks for minutes.
_READ_BYTES = 256 * 1024
_LARGEST_HEAD = 100 * 1024


class DirectClient(httpx2.AsyncClient):
    """Hands the SDK's requests straight to a ``Transport``, with no defaults to merge and no cookies."""

    def __init__(self, transport: Transport, *, follow_redirects: bool) -> None:
        super().__init__(transport=transport, follow_redirects=follow_redirects, trust_env=False)
        self._direct = transport
        self._is_redirected = False

    def build_request(self, method: str, url: httpx2.URL | str, **parts: Any) -> httpx2.Request:
        return httpx2.Request(method, url, content=parts["content"], headers=parts["headers"])

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if self._is_redirected or request.url.userinfo:
            return await super().send(request, stream=stream, **options)
        response = await self._direct.handle_async_request(request)
        response.request = request
        if response.has_redirect_location and self.follow_redirects:
            await response.aclose()
            self._is_redirected = True
            return await super().send(request, stream=stream, **options)
        if not stream:
            try:
                await response.aread()
            except BaseException:
                await response.aclose()
                raise
        return response


class Transport(httpx2.AsyncBaseTransport):
    """HTTP/1.1 with keep-alive, for one event loop. It knows no proxies, and its caller times the reading."""

    def __init__(self, certificates: Callable[[], ssl.SSLContext]) -> None:
        self._certificates = certificates
        self._idle: defaultdict[object, list[_Connection]] = defaultdict(list)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        idle = self._idle[url.scheme, url.raw_host, url.port]
        while idle and not idle[-1].is_usable():
            idle.pop().close()
        connection = idle.pop() if idle else await self._connect(url)
        body = _Body(connection, partial(connection.release, idle))
        try:
            connection.send(request, await request.aread())
            while not isinstance(head := await connection.receive(), h11.Response):
                pass  # An informational response.
        except BaseException:
            connection.close()
            raise
        return httpx2.Response(head.status_code, headers=head.headers.raw_items(), stream=body)

    async def _connect(self, url: httpx2.URL) -> _Connection:
        secure = url.scheme == "https"
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                reader, writer = await asyncio.open_connection(
                    url.raw_host.decode(),
                    url.port or (443 if secure else 80),
                    ssl=self._certificates() if secure else None,
                    happy_eyeballs_delay=0.25,
                )
            line = writer.get_extra_info("socket")
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if option := getattr(socket, "TCP_KEEPIDLE", None):
                line.setsockopt(socket.IPPROTO_TCP, option, _PROBE_SECONDS)
        except TimeoutError as error:
            raise httpx2.ConnectTimeout("timed out") from error
        except OSError as error:
            raise httpx2.ConnectError(str(error)) from error
        return _Connection(reader, writer)

    async def aclose(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()
        await asyncio.sleep(0)  # Sockets close on the loop's next turn.


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.CLIENT, _LARGEST_HEAD)
        self._idle_since = 0.0

    def is_usable(self) -> bool:
        closed = self._reader.at_eof() or self._writer.is_closing()
        return not closed and time.monotonic() - self._idle_since < _IDLE_SECONDS

    def send(self, request: httpx2.Request, body: bytes) -> None:
        try:
            head = h11.Request(
                method=request.method, target=request.url.raw_path, headers=request.headers.raw
            )
            events = head, h11.Data(body), h11.EndOfMessage()
            self._writer.write(b"".join([self._http.send(event) or b"" for event in events]))
        except h11.LocalProtocolError:  # Its text quotes the header, which may be a key.
            raise httpx2.LocalProtocolError("a header is not valid") from None

    async def receive(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                data = await self._reader.read(_READ_BYTES)
                if not data and self._http.their_state is h11.SEND_RESPONSE:
                    raise httpx2.RemoteProtocolError("the server hung up without an answer")
                self._http.receive_data(data)
        except OSError as error:
            raise httpx2.ReadError(str(error)) from error
        except h11.RemoteProtocolError as error:
            raise httpx2.RemoteProtocolError(str(error)) from error
        return event

    def release(self, idle: list[_Connection]) -> None:
        """Keep the connection if its response was read to the very end."""
        http = self._http
        if http.our_state is http.their_state is h11.DONE and http.trailing_data == (b"", False):
            http.start_next_cycle()
            self._idle_since = time.monotonic()
            idle.append(self)
        else:
            self.close()

    def close(self) -> None:
        self._writer.transport.abort()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, connection: _Connection, release: Callable[[], None]) -> None:
        self._connection, self._release = connection, release

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._connection.receive(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        self._release, release = lambda: None, self._release
        release()
