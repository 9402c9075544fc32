"""One URL of a provider, reached through its official SDK's raw request path."""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import os
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio

from handrail._base.errors import ConfigurationError, ContextOverflowError, ProviderError
from handrail._connectors.connector import Connector
from handrail._models.clients import Clients
from handrail._models.failures import Failure
from handrail._models.settings import Settings
from handrail._models.vendors import VENDORS, Api

if TYPE_CHECKING:
    import ssl

    from handrail._models.formats.base import Reader, Turn

_LARGEST_EVENT = 64 * 1024 * 1024
_LONGEST_MESSAGE = 600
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


def api_of(connector: Connector) -> Api:
    """Return the wire format that a connector speaks."""
    if connector.api is None and _sdk_of(connector.client) == "anthropic":
        return "messages"
    return connector.api or VENDORS[connector.vendor].api


def _sdk_of(client: object) -> str | None:
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    return next(iter(packages & {"openai", "anthropic"}), None)


@functools.cache
def _certificates(*_environment: str | None) -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


class Endpoint:
    def __init__(self, connector: Connector, path: str, settings: Settings) -> None:
        self._connector = connector
        self._vendor = VENDORS[connector.vendor]
        self._path = self._target = path
        self._settings = settings
        self._sdk_name = "anthropic" if api_of(connector) == "messages" else "openai"
        self._clients = Clients(self._make_client, owned=connector.client is None)
        self._options: dict[str, Any] = {}
        self._url = ""
        self._key = ""
        if connector.client is not None:
            post = inspect.unwrap(getattr(connector.client, "post", None))  # type: ignore[arg-type]
            if _sdk_of(connector.client) != self._sdk_name or not inspect.iscoroutinefunction(post):
                raise ConfigurationError(
                    f"client= must be an async client of the {self._sdk_name} package (its name starts "
                    f"with Async), not {type(connector.client).__name__}."
                )
        elif not (connector.base_url or self._vendor.base_url):
            raise ConfigurationError(
                "An OpenAI-compatible connector needs the server's address. Set base_url= or --base-url."
            )

    async def post(self, body: bytes, reader: Reader, *, stream: bool) -> Turn:
        """Send one request, with the SDK's retries, and return what ``reader`` makes of the response."""
        pool = await self._clients.pool()
        client = await pool.borrow()
        # Azure's, Bedrock's and Vertex's clients read the body to choose the URL.
        payload = {"content": body} if self._connector.client is None else {"body": json.loads(body)}
        try:
            response = await client.post(
                self._target, cast_to=self._http.Response, options=self._options, stream=stream, **payload
            )
            try:
                return await self._read(response, client, reader)
            finally:
                if not response.is_closed:
                    with anyio.CancelScope(shield=True):
                        await response.aclose()
        except self._sdk.APIStatusError as error:
            raise Failure(error.body, error.status_code if error.status_code != 200 else None) from None
        except (self._sdk.APITimeoutError, self._http.TimeoutException):
            raise Failure("no answer came in time. Try again, or raise the timeout setting.") from None
        except (self._sdk.APIError, self._http.HTTPError) as error:
            cause = error.__cause__ or error
            raise Failure(
                f"the connection failed ({str(cause) or type(cause).__name__}). "
                "Check the address, and that the server is running."
            ) from None
        finally:
            pool.give_back(client)

    async def _read(self, response: Any, client: Any, reader: Reader) -> Turn:
        kind = response.headers.get("content-type", "")
        try:
            if "stream" not in kind:
                return reader.whole(_checked(json.loads(await response.aread())))
            async with aclosing(self._events(response, client, kind)) as events:
                async for event in events:
                    reader.feed(_checked(event))
            return reader.finish()
        except _WRONG_SHAPE:
            if reader.is_telling:
                raise
            raise Failure(
                f"the response ({kind or 'no content type'}) is not one of {self._path}. Check base_url."
            ) from None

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
                elif event.data:
                    item = json.loads(event.data)
                    yield {"type": "error", **item} if event.event == "error" else item

    def error(self, failure: Failure) -> ProviderError:
        """Return the failure as an error that is safe to show and to store."""
        address = urlsplit(self._url)
        said = failure.message
        for secret in filter(None, (self._key, address.password)):
            # A stand-in such as "x" or "ollama" is no secret, and is part of many words.
            said = re.sub(re.escape(secret) if len(secret) > 7 else rf"\b{re.escape(secret)}\b", "***", said)
        said = " ".join("".join(c if c.isprintable() else " " for c in said).split())[:_LONGEST_MESSAGE]
        who = "The local model" if self._connector.vendor == "local" else address.netloc.rpartition("@")[2]
        message = f"{who} answered {failure.status}: {said}" if failure.status else f"{who}: {said}"
        if failure.status == 401:
            message += f" ({self._key_advice()})"
        return (ContextOverflowError if failure.is_overflow else ProviderError)(
            message, status=failure.status
        )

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
        path = parts.path.rstrip("/").removesuffix(self._path)
        path = path.removesuffix("/v1") if self._sdk_name == "anthropic" else path
        return parts._replace(path=path + self._path).geturl()

    def _make_client(self) -> Any:
        given = self._connector.client
        self._key = self._find_key() if given is None else getattr(given, "api_key", None) or ""
        self._url = self._find_url() if given is None else str(given.base_url)
        self._sdk: Any = importlib.import_module(self._sdk_name)
        self._http: Any = importlib.import_module("httpx2")
        chosen = {"timeout": self._settings.timeout, "max_retries": self._settings.max_retries}
        options: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
        if given is not None:
            self._options = options
            return given
        self._options = {"headers": self._headers()}
        self._target = self._url  # A whole URL spares the SDK from joining it anew for each request.
        # A redirect would carry Anthropic's X-Api-Key along.
        http = self._sdk.DefaultAsyncHttpxClient(follow_redirects=self._sdk_name == "openai", **self._route())
        # The SDK's 5 s to connect pass too soon in a process that starts a thousand calls at once.
        options.setdefault("timeout", self._http.Timeout(600, connect=20))
        kind = self._sdk.AsyncOpenAI if self._sdk_name == "openai" else self._sdk.AsyncAnthropic
        return kind(api_key=self._key or "none", base_url=self._url, http_client=http, **options)

    def _route(self) -> dict[str, Any]:
        from urllib.request import getproxies

        from handrail._models.transport import Transport

        certificates = functools.partial(_certificates, *map(os.getenv, ("SSL_CERT_FILE", "SSL_CERT_DIR")))
        if self._connector.vendor != "local" and getproxies():
            return {"verify": certificates()}
        return {"transport": Transport(certificates), "trust_env": False}

    def _headers(self) -> dict[str, Any]:
        headers: dict[str, Any] = dict.fromkeys(_TELEMETRY, self._sdk.omit)
        if not (self._uses_environment and self._connector.vendor == self._sdk_name):
            # The SDK adds these from the environment, where they were set for its own vendor.
            ambient = os.environ.get(f"{self._sdk_name.upper()}_CUSTOM_HEADERS", "").splitlines()
            names = [line.partition(":")[0].strip().title() for line in ambient if ":" in line]
            headers |= dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], self._sdk.omit)
            headers["Authorization"] = f"Bearer {self._key}" if self._key else self._sdk.omit
        if self._sdk_name == "anthropic":
            headers["X-Api-Key"] = self._key or self._sdk.omit
        return headers

    async def aclose(self) -> None:
        await self._clients.aclose()


def _checked(payload: Any) -> Any:
    """Raise the error that a response with status 200 may hold."""
    if payload.get("error") or payload.get("type") == "error":
        raise Failure(payload)
    return payload
