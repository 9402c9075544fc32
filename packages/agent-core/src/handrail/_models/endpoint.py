"""A provider's address, reached through its official SDK's raw request path."""

from __future__ import annotations

import asyncio
import functools
import importlib
import inspect
import json
import os
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import anyio

from handrail._base.errors import ConfigurationError, ProviderError
from handrail._connectors.auth import ApiKey
from handrail._connectors.connector import Connector
from handrail._models.apis import sdk_of
from handrail._models.clients import Clients
from handrail._models.failures import Failure
from handrail._models.retries import LONGEST_WAIT
from handrail._models.settings import Settings
from handrail._models.vendors import VENDORS
from handrail._tracing.exchanges import SECRETS
from handrail_action_kernel.internal import redact

if TYPE_CHECKING:
    import ssl

    from handrail._models.formats.base import Reader, Turn

_LARGEST_EVENT = 64 * 1024 * 1024
_LONGEST_MESSAGE = 600
_TIMEOUT = 600
_LINGER = 1  # Seconds for a server to end its response after the last event.
_RETRIES = 2
_API_PATH = re.compile(r"/(chat/completions|responses|v1/messages)$")
_CREDENTIAL = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)
# The SDKs describe the machine in these headers, and each one adds to the cost of every request.
_TELEMETRY = [
    f"X-Stainless-{name}"
    for name in (
        "Lang",
        "Package-Version",
        "OS",
        "Arch",
        "Runtime",
        "Runtime-Version",
        "Async",
        "Retry-Count",
        "Read-Timeout",
    )
]
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


@functools.cache
def _certificates(*_environment: str | None) -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


@functools.cache
def _building_once(client: type) -> type:
    from handrail._models.transport import BuildsOnce

    return type(client.__name__, (BuildsOnce, client), {})  # The SDK names its class in the User-Agent.


class Endpoint:
    def __init__(self, connector: Connector, sdk: str, settings: Settings) -> None:
        self._connector = connector
        self._vendor = VENDORS[connector.vendor]
        self._settings = settings
        self._sdk_name = sdk
        self._clients = Clients(self._make_client, owned=connector.client is None)
        self._options: dict[str, Any] = {}
        self._key = ""
        self.url = ""
        """The address without a format's path. It is known from the first request on."""
        self._timeout = settings.timeout or _timeout_of(connector.client)
        self.max_retries: int = getattr(connector.client, "max_retries", _RETRIES)
        if settings.max_retries is not None:
            self.max_retries = settings.max_retries
        if connector.client is not None:
            post = inspect.unwrap(getattr(connector.client, "post", None))  # type: ignore[arg-type]
            if sdk_of(connector.client) != self._sdk_name or not inspect.iscoroutinefunction(post):
                raise ConfigurationError(
                    f"client= must be an async client of the {self._sdk_name} package (its name starts "
                    f"with Async), not {type(connector.client).__name__}."
                )
        elif not (connector.base_url or self._vendor.base_url):
            raise ConfigurationError(
                "An OpenAI-compatible connector needs the server's address. Set base_url= or --base-url."
            )

    async def post(self, path: str, body: bytes, reader: Reader, *, stream: bool) -> Turn:
        """Send one request, once, and return what ``reader`` makes of the response."""
        pool = await self._clients.pool()
        client = await pool.borrow()
        try:
            # Bytes that only keep the connection alive do not move this deadline.
            async with asyncio.timeout(self._timeout) as deadline:
                response = await self._send(client, path, body, stream)
                try:
                    return await self._read(response, client, reader, deadline)
                except Failure as failure:
                    failure.headers = response.headers
                    raise
                finally:
                    if not response.is_closed:
                        with anyio.CancelScope(shield=True):
                            await response.aclose()
        except self._sdk.APIStatusError as error:
            refusal = Failure(error.body, error.status_code if error.status_code != 200 else None)
            refusal.headers = error.response.headers
            raise refusal from None
        except (TimeoutError, self._sdk.APITimeoutError, self._http.TimeoutException):
            if reader.is_telling:
                raise
            problem = "no answer came in time. Try again, or raise the timeout setting."
        except (self._sdk.APIError, self._http.HTTPError) as error:
            cause = error.__cause__ or error
            problem = (
                f"the connection failed ({str(cause) or type(cause).__name__}). "
                "Check the address, and that the server is running."
            )
        finally:
            pool.give_back(client)
        if reader.is_done:
            return reader.finish()
        raise Failure(problem, passing=True)

    async def _send(self, client: Any, path: str, body: bytes, stream: bool) -> Any:
        options = {"cast_to": self._http.Response, "options": self._options, "stream": stream}
        if self._connector.client is not None:
            # Azure's, Bedrock's and Vertex's clients read the body to choose the URL.
            return await client.post(path, body=json.loads(body), **options)
        # A whole URL spares the SDK from joining it anew for each request.
        address, mark, query = self.url.partition("?")
        return await client.post(address + path + mark + query, content=body, **options)

    async def _read(self, response: Any, client: Any, reader: Reader, deadline: asyncio.Timeout) -> Turn:
        kind = response.headers.get("content-type", "")
        now = asyncio.get_running_loop().time
        try:
            if "stream" not in kind:
                return reader.whole(_checked(json.loads(await response.aread())))
            async with aclosing(self._events(response, client, kind)) as events:
                async for event in events:
                    if reader.is_done:
                        continue
                    moved_on = reader.feed(_checked(event))
                    if (moved_on or reader.is_done) and not deadline.expired():
                        deadline.reschedule(now() + (_LINGER if reader.is_done else self._timeout))
            return reader.finish()
        except _WRONG_SHAPE:
            if reader.is_telling:
                raise
            problem = (
                f"the response ({kind or 'no content type'}) is not of the expected kind. Check base_url."
            )
            # An overloaded provider may send keep-alives and then nothing, with status 200.
            raise Failure(problem, passing="json" in kind or "stream" in kind) from None

    async def _events(self, response: Any, client: Any, kind: str) -> AsyncGenerator[Any, None]:
        if "text/event-stream" not in kind.lower():  # Bedrock's framing, which its client decodes.
            async for item in self._sdk.AsyncStream(cast_to=object, response=response, client=client):
                yield item
            return
        # The SDK's own stream hides [DONE], which is what tells a whole reply from a dropped one.
        source = aiter(self._http.EventSource(response, _LARGEST_EVENT))
        async with aclosing(source):
            async for event in source:
                if event.data.startswith("[DONE]"):
                    yield {"type": "[DONE]"}
                elif event.event == "error" and not event.data.startswith("{"):
                    raise Failure(event.data)
                elif event.data and event.event not in ("ping", "keepalive", "keep-alive"):
                    item = json.loads(event.data)
                    yield {"type": "error", **item} if event.event == "error" else item

    def error(self, failure: Failure) -> ProviderError:
        """Return the failure as an error that is safe to show and to store."""
        address = urlsplit(self.url)
        said = redact(failure.message, SECRETS.get())
        named = [*self._connector.headers.items(), *(p.partition("=")[::2] for p in address.query.split("&"))]
        credentials = [value.rpartition(" ")[2] for name, value in named if _CREDENTIAL.search(name)]
        credentials.append(address.password or "")
        for secret in filter(None, (self._key, *credentials, *map(unquote, credentials))):
            # A stand-in such as "x" or "ollama" is no secret, and is part of many words.
            said = re.sub(re.escape(secret) if len(secret) > 7 else rf"\b{re.escape(secret)}\b", "***", said)
        said = " ".join("".join(c if c.isprintable() else " " for c in said).split())[:_LONGEST_MESSAGE]
        who = "The local model" if self._connector.vendor == "local" else address.netloc.rpartition("@")[2]
        message = f"{who} answered {failure.status}: {said}" if failure.status else f"{who}: {said}"
        if failure.status == 401:
            message += f" ({self._key_advice()})"
        if (delay := failure.stated_delay) and delay > LONGEST_WAIT:
            message += f" (It asks for a wait of {delay:.0f} s. Continue the run then.)"
        return failure.as_error(message)

    def _key_advice(self) -> str:
        if self._uses_environment and not self._connector.api_key:
            return f"Check {self._vendor.key_variables[0]}."
        if self._key or self._connector.client is not None:
            return "Check the connector's key."
        prefix = self._sdk_name.upper()
        return (
            f"No key was sent. Pass api_key=, or set {prefix}_BASE_URL and {prefix}_API_KEY "
            f"and use the connector {self._sdk_name!r}."
        )

    @property
    def _uses_environment(self) -> bool:
        """A vendor's key in the environment is never sent to an address that came from elsewhere."""
        return self._connector.client is None and self._connector.base_url in (None, self._vendor.base_url)

    def _find_key(self) -> str:
        variables = self._vendor.key_variables if self._uses_environment else ()
        key = (self._connector.api_key or next(filter(None, map(os.environ.get, variables)), "")).strip()
        if not key and variables and self._vendor.needs_key:
            raise ConfigurationError(
                f"There is no API key for {self._connector.vendor}. Set {variables[0]}, "
                "or use the connector 'local', which needs none."
            )
        if not (key.isascii() and key.isprintable()):
            raise ConfigurationError(
                f"The API key for {self._connector.vendor} holds a character that no key has. Copy it again."
            )
        return key

    def _find_url(self) -> str:
        from_environment = os.environ.get(self._vendor.url_variable or "")
        url = (self._connector.base_url or from_environment or self._vendor.base_url or "").strip()
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or not url.isprintable():
            raise ConfigurationError("base_url must be a whole address, such as http://localhost:8000/v1.")
        path = _API_PATH.sub("", parts.path.rstrip("/"))
        path = path.removesuffix("/v1") if self._sdk_name == "anthropic" else path
        return parts._replace(path=path, fragment="").geturl()

    def _make_client(self) -> Any:
        given = self._connector.client
        self._key = self._find_key() if given is None else getattr(given, "api_key", None) or ""
        self.url = self._find_url() if given is None else str(given.base_url)
        self._sdk: Any = importlib.import_module(self._sdk_name)
        self._http: Any = importlib.import_module("httpx2")
        # The SDKs would retry neither an error inside a stream nor after a delay that the body states.
        self._options = {"max_retries": 0, "headers": dict(self._connector.headers)}
        if given is not None:
            if self._settings.timeout is not None:
                self._options["timeout"] = self._settings.timeout
            return given
        http = self._http_client()
        # The SDK makes a deep copy of its default for each option that is left out.
        self._options |= {"params": {}, "extra_json": None, "idempotency_key": "", "follow_redirects": None}
        self._options |= {"post_parser": self._sdk.NOT_GIVEN, "security": {"bearer_auth": True}}
        self._options |= {"headers": self._headers(), "timeout": http.timeout}
        options = {"api_key": self._key or "none", "base_url": self.url, "http_client": http}
        if self._sdk_name == "openai":
            return _building_once(self._sdk.AsyncOpenAI)(**options)
        # Its own spans would count each call a second time, and quote the provider's errors.
        return _building_once(self._sdk.AsyncAnthropic)(**options, open_telemetry=False)

    def _http_client(self) -> Any:
        from urllib.request import getproxies

        from handrail._models.transport import CONNECT_SECONDS, DirectClient, Transport

        # A redirect would carry along a key that is in any header but Authorization.
        own = [name for name in self._connector.headers if name.lower() != "authorization"]
        carries_key = isinstance(self._connector.auth, ApiKey) or any(map(_CREDENTIAL.search, own))
        follows = self._sdk_name == "openai" and not carries_key
        certificates = functools.partial(_certificates, *map(os.getenv, ("SSL_CERT_FILE", "SSL_CERT_DIR")))
        if self._connector.vendor == "local" or not getproxies():
            return DirectClient(Transport(certificates), follow_redirects=follows)
        timeout = self._http.Timeout(None, connect=CONNECT_SECONDS)
        return self._sdk.DefaultAsyncHttpxClient(
            follow_redirects=follows, verify=certificates(), timeout=timeout
        )

    def _headers(self) -> dict[str, Any]:
        headers: dict[str, Any] = dict.fromkeys(_TELEMETRY, self._sdk.omit)
        headers["Accept-Encoding"] = "gzip"
        if not (self._uses_environment and self._connector.vendor == self._sdk_name):
            # The SDK adds these from the environment, where they were set for its own vendor.
            ambient = os.environ.get(f"{self._sdk_name.upper()}_CUSTOM_HEADERS", "").splitlines()
            names = [line.partition(":")[0].strip().title() for line in ambient if ":" in line]
            headers |= dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], self._sdk.omit)
            headers["Authorization"] = f"Bearer {self._key}" if self._key else self._sdk.omit
        if self._sdk_name == "anthropic":
            headers["X-Api-Key"] = self._key or self._sdk.omit
        own, auth = dict(self._connector.headers), self._connector.auth
        if isinstance(auth, ApiKey) and not auth.query and self._key:
            own[auth.header or "X-API-Key"] = auth.prefix + self._key
        replaced = {name.lower() for name in own}
        return {name: value for name, value in headers.items() if name.lower() not in replaced} | own

    async def aclose(self) -> None:
        await self._clients.aclose()


def _timeout_of(client: object) -> float:
    timeout = getattr(client, "timeout", None)
    seconds = getattr(timeout, "read", timeout)
    return seconds if isinstance(seconds, int | float) else _TIMEOUT


def _checked(payload: Any) -> Any:
    """Raise the error that a response with status 200 may hold."""
    if payload.get("error") or payload.get("type") == "error":
        raise Failure(payload)
    return payload
