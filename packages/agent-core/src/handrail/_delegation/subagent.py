"""An agent as another agent's tool."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from handrail._base.errors import ConfigurationError
from handrail._base.messages import UserMessage
from handrail._journal.ids import child_run_id
from handrail._journal.state import as_text
from handrail._journal.waits import ForRun, suspension
from handrail._run.answers import AnswerType
from handrail._run.blueprint import Blueprint
from handrail._run.calls import Call, call_of
from handrail._run.driver import drive
from handrail._run.outcomes import effects_told
from handrail._run.request import RunRequest
from handrail._tools.toolbox import Delegation
from handrail_action_kernel import Action, Tool, ToolContext, ToolError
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
        call = call_of(ctx)
        if call is None:
            raise ToolError("A sub-agent runs only as a tool of another agent.")
        # The ledger has the inputs that the gate saw. A model's own dump would put stars for a secret.
        action = await call.run.runs.ledger.get(ctx.action_id)
        agent = dataclasses.replace(blueprint, answer_type=answer_type)
        return await _delegate(
            agent, call, action, action.inputs["task"] if plain else as_text(action.inputs)
        )

    tool = Delegation(
        name=name or re.sub(r"[^\w-]+", "_", blueprint.name),
        description=description,
        inputs=inputs if hasattr(inputs, "model_validate") else Schema.build(inputs).to_json_schema(),
        execute=execute,
        sandbox="read",
        effects=[],
        idempotent=True,
        timeout=None,
    )
    tool.agent = blueprint
    return tool


async def _delegate(agent: Blueprint, call: Call, action: Action, task: str) -> Any:
    parent = call.run
    for depth, above in enumerate(parent.spending.lineage(), 1):
        if depth > above.limits.depth:
            raise ToolError(f"Sub-agents may nest {above.limits.depth} deep. Do this work yourself.")
    closer = parent.runs.closer
    parent.journal.hide(action.secrets)
    # After an approver's edit it is still the same child, which knows what it has done.
    begun = await closer.child_of(parent.state.id, action) if action.replaces else None
    request = RunRequest(
        run_id=begun or child_run_id(parent.state.id, action.id),
        user_id=parent.state.user_id,
        message=UserMessage(task),
        context=parent.state.start.context,
        parent_action_id=action.id,
    )
    try:
        result = await drive(agent, parent.runs, request, parent)
    except Exception as error:
        # The child is not over. The error leaves through the root, which can be continued.
        call.interruption = error
        raise suspension(f"{agent.name} was interrupted.", ForRun(request.run_id)) from None
    if result.status in ("waiting", "paused"):
        raise suspension(f"{agent.name} is {result.status}.", ForRun(request.run_id))
    shown = result.to_json()
    if result.reason is not None:
        done = effects_told(await closer.effects_of(request.run_id))
        raise ToolError("\n".join([f"{agent.name} gave no answer. {shown['reason']}", *done]))
    return shown["output"]
