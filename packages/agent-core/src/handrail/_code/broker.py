"""The host's side of the code's requests. Each one is a gated action, keyed by its position.

Code that has to wait, or whose host dies, runs again from the top. The ledger then answers each position with
the outcome that it has, and refuses a different request there. So nothing is sent twice, and an approval
covers only the request that it was given for.
"""

from __future__ import annotations

import base64
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from handrail._connectors.errors import ConnectorError
from handrail._connectors.tools import api_tool
from handrail._connectors.view import READ_METHODS
from handrail._journal.ids import inner_key
from handrail._journal.waits import ForActions, suspension
from handrail._run.calls import Call, call_of
from handrail._run.repeats import STILL_WAITING
from handrail._tools.toolbox import has_effects
from handrail_action_kernel import (
    Action,
    KeyConflictError,
    ToolContext,
    ToolError,
    action_id,
    note_for_model,
)

MAX_REQUESTS = 1_000
REQUESTS = "code_request"
_CHANGED = (
    "The code ran again after a wait and did not repeat request {} as it first made it, so it was stopped. "
    "Write new code for what is left, with the values in its requests fixed."
)


class Stopped(Exception):
    """The code may not go on."""


class _Request(BaseModel):
    kind: Literal["request"]
    connector: str
    account: str | None
    method: str
    inputs: dict[str, Any]
    readings: dict[str, list[Any]]
    """What the clock and chance gave the code since its last request."""


class _Listing(BaseModel):
    kind: Literal["connectors"]


class Ending(BaseModel):
    kind: Literal["end"]
    result: Any = None
    error: str | None = None


_MESSAGE: TypeAdapter[_Request | _Listing | Ending] = TypeAdapter(
    Annotated[_Request | _Listing | Ending, Field(discriminator="kind")]
)


class Broker:
    def __init__(self, ctx: ToolContext, call: Call, readings: list[Any]) -> None:
        self._ctx, self._call = ctx, call
        self.readings = readings
        """One entry for each request that any run of this code has made."""
        self.ending: Ending | None = None
        self._made: list[Action] = []

    @classmethod
    async def open(cls, ctx: ToolContext) -> Broker:
        call = call_of(ctx)
        if call is None:
            raise ToolError("execute_python runs as an agent's tool: Agent.create(tools=[execute_python]).")
        records = await call.run.runs.store.records(REQUESTS, prefix=f"{ctx.action_id}/")
        return cls(ctx, call, [record.value for record in sorted(records, key=lambda record: record.key)])

    async def answer(self, sent: Any) -> dict[str, Any]:
        """Answer one message. The code could have written any of it."""
        try:
            message = _MESSAGE.validate_python(sent)
        except ValidationError as error:
            first = error.errors()[0]
            return {"error": f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}"}
        if isinstance(message, Ending):
            self.ending = message
            return {}
        if isinstance(message, _Request):
            return await self._request(message)
        view = self._ctx.connector_registry
        visible = [(identity, view.get(identity.connector)) for identity in await view.identities()]
        return {
            "connectors": [
                {
                    "name": it.name,
                    "account": who.account_id,
                    "base_url": it.base_url,
                    "description": it.description,
                }
                for who, it in visible
            ]
        }

    async def _request(self, request: _Request) -> dict[str, Any]:
        position, method = len(self._made) + 1, request.method.upper()
        if position > MAX_REQUESTS:
            raise Stopped(f"The code made over {MAX_REQUESTS} requests. Split the work over several calls.")
        try:
            tool = await api_tool(self._ctx.connector_registry, request.connector, request.account, method)
        except ConnectorError as error:
            return {"error": str(error)}
        inputs, run = {**request.inputs, "method": method}, self._call.run
        own_id = action_id(inner_key(self._call.key, position), self._ctx.user_id)
        if await run.repeats.is_waiting(run.kernel, tool, inputs, own_id, has_effects(tool)):
            raise Stopped(f"The code was stopped at request {position}. {STILL_WAITING}")
        if position > len(self.readings):
            key, user_id = f"{self._ctx.action_id}/{position:06}", self._ctx.user_id
            await run.runs.store.put(
                REQUESTS, key, request.readings, expected_version=None, user_id=user_id, durable=False
            )
            self.readings.append(request.readings)
        try:
            action = await self._call.make_inner(self._ctx, tool, inputs, position)
        except KeyConflictError:
            raise Stopped(_CHANGED.format(position)) from None
        self._made.append(action)
        if action.phase in ("failed", "rejected", "expired"):
            return {"made": True, "error": f"{action.phase}: {action.reason}"}
        if action.phase != "completed":
            raise suspension(
                f"Request {position} of the code waits: {action.reason}", ForActions([action.id])
            )
        # There is no payload when the reply was lost and a person confirmed that the request happened.
        reply = {"made": True, **((action.observation and action.observation.payload) or {})}
        if stored := reply.get("stored"):
            try:
                reply["content"] = base64.b64encode(await self._ctx.storage.get(stored["name"])).decode()
            except ToolError as error:
                reply["error"] = f"The request was sent, but its reply is gone. {error}"
        return reply

    async def close(self) -> str | None:
        """Withdraw what an earlier run of the code asked for and this one did not. If any, say so."""
        run, first = self._call.run, len(self._made) + 1
        for position in range(first, len(self.readings) + 1):
            action = await run.kernel.latest(
                action_id(inner_key(self._call.key, position), self._ctx.user_id)
            )
            if action:
                reason = "The code that asked for this did not ask again."
                self._made.append(await run.kernel.cancel(action.id, by="handrail", reason=reason))
        return _CHANGED.format(first) if len(self._made) >= first else None

    def notes(self) -> list[str]:
        """What the model must know of its requests, though the code may have gone on as if all were well."""
        return [
            f"Request {n}: {note_for_model(action)}"
            for n, action in enumerate(self._made, 1)
            if action.replaces or action.partial
        ]

    def account(self) -> str:
        """What became of the requests that change something, so that the model repeats none."""
        lines = [
            f"{n}. {action.tool} {action.inputs.get('method')} {action.inputs.get('path')}: {action.phase}"
            for n, action in enumerate(self._made, 1)
            if action.inputs.get("method") not in READ_METHODS
        ]
        return (
            "\n".join(["Its writing requests (do not repeat those that completed):", *lines]) if lines else ""
        )
