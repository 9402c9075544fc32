"""One call to a server that may ask its user something before it ends."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio

from handrail._tools.mcp.content import Json
from handrail_action_kernel import PartlyFailed, ToolContext

if TYPE_CHECKING:
    from handrail_action_kernel.adapters.mcp import Reply

ROUNDS = "mcp-rounds"
MAX_ROUNDS = 20
_PAUSE_SECONDS = 0.25


async def final_result(send: Callable[[Json], Awaitable[Reply]], ctx: ToolContext) -> Json:
    """Return the result of the last round. ``send`` takes what a round adds to the call's parameters.

    A question makes the tool start again. The rounds so far are in the store, so that none is sent twice.
    """
    store = ctx.storage._store
    kept = await store.get(ROUNDS, ctx.action_id)
    rounds: list[Json] = kept.value if kept else []
    more: Json = {}
    for asked in rounds:
        more = await _responses(asked, ctx)
    while len(rounds) < MAX_ROUNDS:
        if rounds:  # Whatever comes of it, these answers are spent.
            await store.delete(ROUNDS, ctx.action_id)
        result = (await send(more)).tool_result()
        if result.get("resultType") != "input_required":
            return result
        rounds.append(result)
        await store.put(ROUNDS, ctx.action_id, rounds, expected_version=None, user_id=ctx.user_id)
        more = await _responses(result, ctx)
        if "inputResponses" not in more:  # The server only asks to be called again.
            await anyio.sleep(_PAUSE_SECONDS)
    raise PartlyFailed(f"The server still asked for more after {MAX_ROUNDS} rounds.")


async def _responses(asked: Json, ctx: ToolContext) -> Json:
    more: Json = {}
    if asked.get("requestState") is not None:
        more["requestState"] = asked["requestState"]
    if requests := asked.get("inputRequests"):
        more["inputResponses"] = {name: await _answer(request, ctx) for name, request in requests.items()}
    return more


async def _answer(request: Json, ctx: ToolContext) -> Json:
    if request.get("method") != "elicitation/create":
        raise PartlyFailed(f"The server needs {request.get('method')}, which this client does not offer.")
    params = request.get("params") or {}
    if params.get("mode", "form") != "form":
        return {"action": "decline"}
    form = params.get("requestedSchema") or {"type": "object"}
    fields = form.get("properties") or {}
    # A person who types answers a form of one field with its value, and one of none with yes or no.
    choices = [form, {"type": "null"}]
    if len(fields) <= 1:
        choices.insert(0, next(iter(fields.values()), {"type": "boolean"}))
    question = params.get("message") or "Go on?"
    answer: Any = await vars(ctx)["ask"](question, returns={"anyOf": choices}, _is_restartable=True)
    if answer is None or (answer is False and not fields):
        return {"action": "decline"}
    return {
        "action": "accept",
        "content": answer if isinstance(answer, dict) else dict.fromkeys(fields, answer),
    }
