"""Putting a run's call through the gate. It is the only way in which a run reaches a tool."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from handrail._base.results import encode_result
from handrail._journal.ids import inner_key
from handrail._run.outcomes import encode_images
from handrail._run.questions import Questions
from handrail._run.scope import Scope
from handrail._tracing import spans as traces
from handrail_action_kernel import Action, Request, Runtime, Tool, ToolContext, Transaction

Join = Callable[[Transaction, Action | None], Callable[[], None] | None]


@dataclass
class Call:
    """One call of a run. Agent-core's own tools reach their run through it."""

    run: Scope
    key: str
    parent_id: str | None = None
    """The action that made this call, if the model did not."""
    interruption: Exception | None = None
    """What stopped the sub-agent that it began, to be raised from this run too."""

    async def make(
        self,
        tool: str | Tool,
        inputs: Any,
        *,
        execute: bool = True,
        join: Join | None = None,
        is_new: bool = False,
    ) -> Action:
        run, root = self.run, self.run.root.state
        request = Request(
            tool=tool,
            inputs=inputs,
            proposed_by=run.blueprint.name,
            key=self.key,
            user_id=root.user_id,
            session_id=root.start.session_id,
            run_id=root.id,
            parent=self.parent_id or run.state.called_by,
            agents=run.authority.agents,
            labels={"run_id": run.state.id, "root_run_id": root.id},
            context=self._context(),
            said=root.conversation.said,
        )
        runtime = Runtime(deps=run.deps, extras=self._extras(tool), execute=execute, join=join, is_new=is_new)
        return await run.kernel.submit(request, runtime)

    async def take_on(self, action: Action, *, execute: bool) -> Action:
        """Go on with the call as it was recorded."""
        extras = self._extras(action.tool)
        return await self.run.kernel.advance(action.id, deps=self.run.deps, extras=extras, execute=execute)

    async def make_inner(self, ctx: ToolContext, tool: Tool, inputs: Any, number: int) -> Action:
        """Make a gated call from inside this one."""
        with traces.tool_span(tool.name, None) as span:
            action = await Call(self.run, inner_key(self.key, number), ctx.action_id).make(tool, inputs)
            traces.note_action(span, action, self.run.state.conversation.secrets)
        return action

    def _context(self) -> Mapping[str, Any]:
        """The root run's context. Of its agent's, which may hold any object, only what a policy names."""
        root = self.run.root
        named = self.run.authority.context_read
        standing = {name: value for name, value in root.blueprint.context.items() if name in named}
        return standing | dict(root.state.start.context)

    def _extras(self, tool: str | Tool) -> dict[str, Any]:
        run = self.run
        declared = tool if isinstance(tool, Tool) else run.equipment.toolbox.tools.get(tool)
        if declared is None:
            return {}
        return {
            "connector_registry": run.authority.connectors._for_call(declared, run.root.state.id),
            "storage": run.storage,
            "encode_result": self._encode,
            "max_chars": run.limits.result_chars,
            "ask": Questions(run.root.journal, run.journal, run.runs.store, self.key, declared).ask,
            "_call": self,
        }

    async def _encode(self, value: Any) -> Any:
        return await encode_result(self.run.storage, encode_images(value))


def call_of(ctx: ToolContext) -> Call | None:
    """Return the call that a tool serves, if an agent made it."""
    call: Call | None = getattr(ctx, "_call", None)
    return call
