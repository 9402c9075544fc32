"""Turning something that a service can do into a declared tool for one identity."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from handrail._connectors.errors import ConnectorError
from handrail._connectors.identity import DEFAULT_ACCOUNT, Identity
from handrail_action_kernel import Effect, Tool, ToolContext

if TYPE_CHECKING:
    from handrail._connectors.http import Response
    from handrail._connectors.view import ConnectorInfo, ConnectorView

_MAX_TOOL_NAME = 64


@dataclass(frozen=True)
class Caller:
    """Sends one tool call's requests as one identity."""

    ctx: ToolContext
    view: ConnectorView
    identity: Identity

    async def request(self, method: str, path: str, **options: Any) -> Response:
        name, account_id = self.identity.connector, self.identity.account_id
        return await self.view.request(name, method, path, account_id=account_id, **options)

    def refusal(self, reply: Response) -> ConnectorError:
        said = reply.text[:2000] or "(no body)"
        return ConnectorError(f"{self.identity.connector!r} answered with status {reply.status}: {said}")


@dataclass(frozen=True)
class Operation:
    """``changes`` are its effects beyond the call itself. With any, ``run`` sends just one request."""

    name: str
    description: str
    properties: Mapping[str, Any]
    required: tuple[str, ...]
    run: Callable[[Caller, dict[str, Any]], Awaitable[Any]]
    changes: tuple[Effect, ...] = ()

    def tool(self, connector: ConnectorInfo, identity: Identity) -> Tool:
        async def execute(inputs: Mapping[str, Any], ctx: ToolContext) -> Any:
            view = ctx.connector_registry._for_call(ctx.tool, own=True)
            return await self.run(Caller(ctx, view, identity), dict(inputs))

        name, account = f"{connector.name}_{self.name}", str(identity.account_id)
        description = self.description.format(
            base_url=connector.base_url, about=connector.description
        ).strip()
        if account != DEFAULT_ACCOUNT:
            name += "__" + _label(account, _MAX_TOOL_NAME - len(name) - 2)
            description += f" Uses the account {account!r}."
        return Tool(
            name=name,
            description=description,
            inputs={
                "type": "object",
                "properties": dict(self.properties),
                "required": list(self.required),
                "additionalProperties": False,
            },
            execute=execute,
            sandbox="read",
            effects=["external_call", *self.changes],
            permissions=["network.egress"],
            reversibility="irreversible" if self.changes else "reversible",
            required_trust_level=3 if self.changes else 0,
            idempotent=not self.changes,
            timeout=None,  # Each request has the connector's own.
            # The address is part of the declaration, so that an approval does not outlive a change of it.
            hints={"connector": connector.name, "account_id": account, "base_url": connector.base_url},
        )


def _label(account: str, room: int) -> str:
    """Spell an account for a tool's name, so that no two accounts get the same one."""
    plain = re.sub(r"[^A-Za-z0-9]+", "-", account)
    if plain == account and len(plain) <= room:
        return plain
    return f"{plain[: room - 9]}_{hashlib.sha256(account.encode()).hexdigest()[:8]}"
