"""One request to a service: the credential, redirects, rate limits, and what a failure means for a write."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

import anyio
import httpx2

from handrail._connectors.auth import ApiKey
from handrail._connectors.connector import Connector
from handrail._connectors.credentials import Credential
from handrail._connectors.errors import ConnectorError
from handrail._connectors.paths import below, resolve
from handrail._connectors.rate_limits import RateLimits, pause
from handrail._connectors.scrub import Scrubber
from handrail._connectors.tls import tls_context
from handrail._connectors.vault import Token
from handrail_action_kernel import OutcomeUnknown

MAX_REPLY_BYTES = 50 * 2**20
MAX_REDIRECTS = 10
MAX_RETRIES = 2
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.LocalProtocolError)


@dataclass(frozen=True)
class Response:
    """A service's reply, with the credential taken out. Header names are in lower case."""

    status: int
    headers: Mapping[str, str]
    content: bytes = field(repr=False)
    next_page: str | None
    """The path that the ``Link`` header names as next, if it is inside the connector."""
    _encoding: str = field(repr=False)
    _scrubber: Scrubber = field(repr=False)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self._scrubber.text(self.content.decode(self._encoding, "replace"))

    def json(self) -> Any:
        return json.loads(self.text.removeprefix("\ufeff"))


@dataclass
class Exchange:
    """A request on its way. It is sent again only after a reply that says that it was not carried out."""

    credential: Credential
    rate_limits: RateLimits
    method: str
    writes: bool
    headers: Mapping[str, str]
    body: Mapping[str, Any]
    scrubber: Scrubber = field(default_factory=Scrubber)

    @property
    def connector(self) -> Connector:
        return self.credential.connector

    async def run(self, path: str, query: Mapping[str, Any] | None) -> Response:
        base, name = str(self.connector.base_url), self.connector.name
        try:
            url = httpx2.URL(resolve(base, path))
            url = url.copy_merge_params(query) if query else url
        except httpx2.InvalidURL as error:
            raise ConnectorError(f"The path and query make no URL: {error}") from None
        # GitHub has one limit for all but searches and GraphQL. Another service may have one for each path.
        pooled = self.connector.vendor == "github" and not path.startswith(("/search/", "/graphql"))
        limit = self.credential.slot.key + ("" if pooled else url.path)
        token = await self.credential.token()
        redirects, retries, renewed = 0, 0, False
        while True:
            await self.rate_limits.wait(limit, name)
            reply = await self._send(url, token)
            status = reply.status
            if (seconds := pause(status, reply.headers, reply.content)) is not None:
                self.rate_limits.hold(limit, seconds)
            if self.writes and status >= 500 and status != 501:
                raise OutcomeUnknown(f"{name!r} answered {self.method} {path} with status {status}.")
            if status == 401 and not renewed:
                rejected, token, renewed = token, await self.credential.token(rejected=token), True
                if token == rejected:
                    return reply
            elif status in (403, 429, 503) and seconds is not None and retries < MAX_RETRIES:
                retries += 1
            elif (target := self._redirect(url, reply)) is not None:
                url, redirects = target, redirects + 1
                if redirects > MAX_REDIRECTS:
                    raise ConnectorError(f"{name!r} redirected {path} more than {MAX_REDIRECTS} times.")
            else:
                return reply

    def _redirect(self, url: httpx2.URL, reply: Response) -> httpx2.URL | None:
        # After 301, 302 or 303 a write may have been carried out.
        follow = (307, 308) if self.writes else (301, 302, 303, 307, 308)
        if reply.status not in follow or "location" not in reply.headers:
            return None
        inside = self._inside(url, reply.headers["location"])
        return None if inside is None else httpx2.URL(str(self.connector.base_url).rstrip("/") + inside)

    def _inside(self, url: httpx2.URL, link: str) -> str | None:
        try:
            target = httpx2.URL(urljoin(str(url), link))
        except (httpx2.InvalidURL, ValueError):
            return None
        auth = self.connector.auth
        if isinstance(auth, ApiKey) and auth.query:
            target = target.copy_remove_param(auth.query)
        return below(str(self.connector.base_url), str(target))

    def _sign(self, url: httpx2.URL, token: Token | None) -> tuple[httpx2.URL, httpx2.Headers]:
        headers = httpx2.Headers({"user-agent": "handrail", "accept": "application/json, */*;q=0.5"})
        headers.update(self.connector.headers)
        headers.update(self.headers)
        headers.pop("host", None)  # It could pick another site on the same server.
        auth = self.connector.auth
        if token is None:
            return url, headers
        self.scrubber.add(token.access, token.refresh, getattr(auth, "client_secret", None))
        if not isinstance(auth, ApiKey):
            headers["authorization"] = f"Bearer {token.access}"
        elif auth.query:
            url = url.copy_set_param(auth.query, auth.prefix + token.access)
        else:
            headers[auth.header or "x-api-key"] = auth.prefix + token.access
        return url, headers

    async def _send(self, url: httpx2.URL, token: Token | None) -> Response:
        name, timeout = self.connector.name, self.connector.timeout
        signed, headers = self._sign(url, token)
        reply, content, problem, sent = None, bytearray(), None, False

        async def trace(event: str, info: object) -> None:
            nonlocal sent
            sent = sent or event.endswith("send_request_headers.started")

        try:
            with self.scrubber.guarding_logs(), anyio.fail_after(timeout):
                # A client for each request, so that no cookie or connection passes from user to user.
                async with (
                    httpx2.AsyncClient(verify=tls_context(), timeout=None) as client,
                    client.stream(
                        self.method, signed, headers=headers, extensions={"trace": trace}, **self.body
                    ) as reply,
                ):
                    async for chunk in reply.aiter_bytes():
                        content += chunk
                        if len(content) > MAX_REPLY_BYTES:
                            problem = f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB"
                            break
        except TimeoutError:
            problem = f"no whole reply came in {timeout:g} s"
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            problem = self.scrubber.text(f"{type(error).__name__} {error}".strip())
            sent = sent and not isinstance(error, _NOT_SENT)
        # Raised out here, so that they have no link to an error that holds the signed request.
        if problem and self.writes and reply is not None:
            content = bytearray()  # The status tells what became of the write.
        elif problem and self.writes and sent:
            raise OutcomeUnknown(f"{self.method} {url.path} was sent to {name!r}, but {problem}.")
        elif problem or reply is None:
            raise ConnectorError(
                f"{self.method} {url.path} to {name!r} failed and changed nothing: {problem}."
            )
        link = reply.links.get("next", {}).get("url")
        following = link and self._inside(url, link)
        return Response(
            reply.status_code,
            {k: self.scrubber.text(v) for k, v in reply.headers.items() if k != "set-cookie"},
            self.scrubber.data(bytes(content)),
            self.scrubber.text(following) if following else None,
            reply.encoding or "utf-8",
            self.scrubber,
        )
