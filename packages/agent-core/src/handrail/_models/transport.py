"""The connections under an SDK's client: llhttp directly on asyncio's streams.

The SDKs' usual transport takes several locks, cancel scopes and turns of the event loop for each request,
which adds a fifth to the cost of a step. Errors, redirects and decoding stay theirs.
"""

from __future__ import annotations

import asyncio
import re
import socket
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import httptools
import httpx2

CONNECT_SECONDS = 20  # The SDKs' 5 pass too soon in a process that starts a thousand calls at once.
_IDLE_SECONDS = 4  # Many servers close a connection that has been idle for 5.
_PROBE_SECONDS = 60  # Keeps a router from dropping a connection on which a model thinks for minutes.
_READ_BYTES = 256 * 1024
_LARGEST_HEAD = 100 * 1024
_HEADER = re.compile(rb"[\w!#$%&'*+.^`|~-]+: [^\x00-\x08\x0a-\x1f\x7f]*")


class BuildsOnce:
    """A base to put before an SDK's client. Our calls to one address differ only in their body.

    So the SDK works out the headers for the first call alone. One that lacked this hook would only be slower.
    """

    _first: tuple[str, httpx2.Request] | None = None

    def _build_request(self, options: Any, **more: Any) -> httpx2.Request:
        if self._first is None or self._first[0] != options.url:
            built = super()._build_request(options, **more)  # type: ignore[misc]
            bare = httpx2.Request(built.method, built.url, headers=built.headers, extensions=built.extensions)
            self._first = options.url, bare
        first, body = self._first[1], httpx2.ByteStream(options.content)
        request = httpx2.Request(
            first.method, first.url, headers=first.headers, stream=body, extensions=first.extensions
        )
        request.headers["Content-Length"] = str(len(options.content))
        return request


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
            head = await connection.head()
        except BaseException:
            connection.close()
            raise
        return httpx2.Response(head.status, headers=head.headers, stream=body)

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


class _Response:
    """One response, as far as it has come. The parser calls the ``on_`` methods."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.pieces: deque[bytes] = deque()
        self.is_whole = False
        self.keeps_alive = False

    @property
    def ends_with_its_connection(self) -> bool:
        framing = (b"content-length", b"transfer-encoding")
        return bool(self.status) and not any(name.lower() in framing for name, _ in self.headers)

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ValueError("No request asked for this.")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Else it is a trailer.
            self.headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status = status
        else:
            self.headers.clear()

    def on_body(self, piece: bytes) -> None:
        if piece:
            self.pieces.append(piece)

    def on_message_complete(self) -> None:
        self.is_whole, self.keeps_alive = bool(self.status), self.parser.should_keep_alive()


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._response = _Response()
        self._idle_since = 0.0

    def is_usable(self) -> bool:
        closed = self._reader.at_eof() or self._writer.is_closing()
        return not closed and time.monotonic() - self._idle_since < _IDLE_SECONDS

    def send(self, request: httpx2.Request, body: bytes) -> None:
        lines = [name + b": " + value for name, value in request.headers.raw]
        if not all(map(_HEADER.fullmatch, lines)):
            raise httpx2.LocalProtocolError("a header is not valid")  # Not quoted, as it may be a key.
        start = b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)
        self._response = _Response()
        self._writer.write(b"\r\n".join([start, *lines, b"", body]))

    async def head(self) -> _Response:
        size = 0
        while not self._response.status:
            if size > _LARGEST_HEAD:
                raise httpx2.RemoteProtocolError("the response's headers are too long")
            size += await self._receive()
        return self._response

    async def piece(self) -> bytes:
        """Return the next part of the body, which is empty at its end."""
        response = self._response
        while not (response.pieces or response.is_whole):
            await self._receive()
        return response.pieces.popleft() if response.pieces else b""

    async def _receive(self) -> int:
        response = self._response
        try:
            data = await self._reader.read(_READ_BYTES)
            response.parser.feed_data(data)
        except OSError as error:
            raise httpx2.ReadError(str(error)) from error
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            response.keeps_alive = False
            if not response.is_whole:
                raise httpx2.RemoteProtocolError(str(error)) from error
        if not data:
            if not response.ends_with_its_connection:
                when = "in the middle of its answer" if response.status else "without an answer"
                raise httpx2.RemoteProtocolError(f"the server hung up {when}")
            response.is_whole, response.keeps_alive = True, False
        return len(data)

    def release(self, idle: list[_Connection]) -> None:
        """Keep the connection if its response came to the very end."""
        if self._response.is_whole and self._response.keeps_alive:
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
        while piece := await self._connection.piece():
            yield piece

    async def aclose(self) -> None:
        self._release, release = lambda: None, self._release
        release()
