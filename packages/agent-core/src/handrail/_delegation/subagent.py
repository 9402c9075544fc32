"""An agent as another agent's tool."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from handrail._base.errors import ConfigurationError
from handrail._base.messages import UserMessage
from handrail._journal.events import child_run_id
from handrail._run.answers import AnswerType
from handrail._run.blueprint import Blueprint
from handrail._run.driver import drive
from handrail._run.outcomes import as_text
from handrail._run.scope import Order, scope_of
from handrail_action_kernel import Tool, ToolContext, ToolError, ToolSuspended
from handrail_delegation_schema import Schema


def delegation_tool(
    blueprint: Blueprint, name: str | None, description: str, inputs: Any, returns: Any
) -> Tool:
    if not description:
        raise ConfigurationError(
            f"The sub-agent {blueprint.name!r} has no description. Say in one line when to hand work to it."
        )
    answer_type = blueprint.answer_type
    if returns is not None:
        answer_type = None if returns is str else AnswerType(returns)
    plain = inputs is None
    if plain:
        inputs = Schema().string("task", required=True, description="What to do, with all that it takes.")

    async def execute(given: Any, ctx: ToolContext) -> Any:
        parent = scope_of(ctx)
        if parent is None:
            raise ToolError("A sub-agent runs only as a tool of another agent.")
        for depth, above in enumerate(parent.lineage(), 1):
            if depth > above.limits.depth:
                raise ToolError(f"Sub-agents may nest {above.limits.depth} deep. Do this work yourself.")
        task = given.model_dump(mode="json", by_alias=True) if hasattr(given, "model_dump") else given
        order = Order(
            run_id=child_run_id(parent.state.id, ctx.action_id),
            user_id=parent.state.user_id,
            message=UserMessage(task["task"] if plain else as_text(task)),
            context=parent.state.start["context"],
            deps=ctx.deps,
            parent=parent,
            parent_action_id=ctx.action_id,
        )
        waits = {"kind": "run", "run_id": order.run_id}
        try:
            result = await drive(
                dataclasses.replace(blueprint, answer_type=answer_type), parent.control, order
            )
        except Exception as error:
            # The child is not over. The error leaves through the root, which can be continued.
            parent.failure = parent.failure or error
            raise ToolSuspended(f"{blueprint.name} was interrupted.", waits) from None
        parent.warnings += result.warnings
        if result.status in ("waiting", "paused"):
            raise ToolSuspended(f"{blueprint.name} is {result.status}.", waits)
        if result.reason is not None:
            raise ToolError(f"{blueprint.name} gave no answer. {result.reason}")
        return result.to_json()["output"]

    return Tool(
        name=name or re.sub(r"[^\w-]+", "_", blueprint.name),
        description=description,
        inputs=inputs if hasattr(inputs, "model_validate") else Schema.build(inputs).to_json_schema(),
        execute=execute,
        sandbox="read",
        effects=[],
        idempotent=True,
        timeout=None,
    )
