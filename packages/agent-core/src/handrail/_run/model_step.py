"""One model call: bring the conversation up to date, ask, and stage the reply."""

from __future__ import annotations

import time
from collections.abc import Sequence

from handrail._base.errors import ContextOverflowError, ProviderError
from handrail._base.messages import Message, ModelRequest, Reply
from handrail._journal.events import ContentLeftOut, ModelReplied, ToolsChanged
from handrail._journal.omissions import leave_out, suspects
from handrail._journal.state import CHARS_PER_TOKEN, size_of
from handrail._models.prices import attributed
from handrail._run import instructions as _instructions
from handrail._run.compaction import FULL, compact
from handrail._run.equipment import served_tools
from handrail._run.middleware import through
from handrail._run.scope import Scope
from handrail._tracing import spans as traces
from handrail_action_kernel.internal import redact
from handrail_skills import compose_instructions

_SMALLEST_HISTORY = 100


async def ask_model(scope: Scope) -> None:
    """The reply is stored with what follows from it: its first call's claim, or the end of the run."""
    state, model = scope.state, scope.blueprint.model
    scope.spending.count_step()
    await update_tools(scope)
    _fit_window(scope)
    started = time.perf_counter()
    reply = attributed(await _get_reply(scope), model)
    seconds = round(time.perf_counter() - started, 3)
    scope.spending.charge(reply)
    scope.journal.hide(scope.equipment.toolbox.secrets_in(reply.calls))
    scope.journal.stage(ModelReplied(reply=reply, step=state.step + 1, seconds=seconds))


async def _get_reply(scope: Scope) -> Reply:
    """Ask, with a shorter history or without refused content if that is what it takes."""
    while True:
        await _update_instructions(scope)
        messages = scope.state.conversation.messages
        try:
            return await _complete(scope, messages)
        except ProviderError as error:
            size = sum(map(size_of, messages))
            can_shrink = isinstance(error, ContextOverflowError) and size >= 2 * _SMALLEST_HISTORY
            if can_shrink and _compact(scope, size // 2):
                continue
            if reply := await _ask_without_refused_content(scope, error):
                return reply
            raise


async def _ask_without_refused_content(scope: Scope, error: ProviderError) -> Reply | None:
    """Content is left out for good only once that has proved to help."""
    if error.blames is None:
        return None
    messages = scope.state.conversation.messages
    for places in suspects(messages, scope.state.task, error.blames):
        try:
            reply = await _complete(scope, leave_out(messages, places, error.blames))
        except ProviderError as again:
            if again.blames is None:
                raise
        else:
            scope.journal.stage(ContentLeftOut(content=error.blames, places=places, reason=str(error)))
            return reply
    return None


async def update_tools(scope: Scope) -> None:
    """Stage which tools are on offer, if they are not the ones that the model last saw."""
    talk = scope.state.conversation
    served = await served_tools(scope.blueprint)
    if (tuple(talk.skills), served) != (scope.equipment.skills, scope.equipment.served):
        await scope.equip()
    before, now = talk.tools, scope.equipment.toolbox.versions
    if before == now:
        return
    change = ToolsChanged(
        tools=now,
        added=[name for name in now if name not in before],
        removed=[name for name in before if name not in now],
        # Format 1 kept only the last part of a version.
        changed=[name for name in now if not now[name].endswith(before.get(name, ""))],
    )
    if change.added or change.removed or change.changed:
        scope.journal.stage(change)


def _fit_window(scope: Scope) -> None:
    talk, model = scope.state.conversation, scope.blueprint.model
    window = model.context_window
    if window and talk.tokens > window * FULL:
        size = sum(map(size_of, talk.messages))
        fixed = int(len(talk.instructions or "") / CHARS_PER_TOKEN)
        # The provider's count includes the tools and corrects our estimate, so the cut is in proportion.
        _compact(scope, max(_SMALLEST_HISTORY, int((size + fixed) * window / talk.tokens / 2) - fixed))
    elif talk.tools_are_new and not model.accepts_rewrite(talk.messages):
        # This provider ties its reasoning to the tools that it saw, so it gets the history as plain text.
        scope.journal.stage(compact(scope.state, 2 * talk.tokens, lambda kept: False))


def _compact(scope: Scope, tokens: int) -> bool:
    """Cut the history to about ``tokens``, and say whether that made it shorter."""
    event = compact(scope.state, tokens, scope.blueprint.model.accepts_rewrite)
    if sum(map(size_of, event.messages)) >= 0.9 * sum(map(size_of, scope.state.conversation.messages)):
        return False
    scope.journal.stage(event)
    return True


async def _update_instructions(scope: Scope) -> None:
    blueprint, talk = scope.blueprint, scope.state.conversation
    text = await blueprint.instructions.render(scope.template, scope.context)
    for server in blueprint.servers:
        text = "\n\n".join(filter(None, [text, server._instructions]))
    if library := blueprint.library:
        pinned = [skill for skill, _ in library.loaded(talk.pinned_skills)]
        text = compose_instructions(f"{text}\n\n{library.catalog()}".lstrip(), pinned)
    if text != talk.latest_instructions:
        rewrite = blueprint.rewrite and blueprint.model.accepts_rewrite(talk.messages)
        scope.journal.stage(_instructions.update(talk, text, rewrite=rewrite))


async def _complete(scope: Scope, messages: Sequence[Message]) -> Reply:
    blueprint, state, streamed = scope.blueprint, scope.state, scope.request.streamed
    secrets = state.conversation.secrets
    if streamed:  # Listeners get text only after the events that came before it.
        await scope.journal.write()

    def on_text(piece: str) -> None:
        scope.runs.listeners.notify(state.id, (state.seq, piece))

    async def complete(request: ModelRequest) -> Reply:
        inputs = scope.request.message if scope.parent else None
        with traces.model_span(blueprint.model, request, inputs, secrets) as span:
            # A secret could be split between two pieces, so text that may quote one comes whole.
            reply = await blueprint.model.complete(request, on_text if streamed and not secrets else None)
            if span:
                known = secrets.union(scope.equipment.toolbox.secrets_in(reply.calls))
                traces.note_reply(span, request, inputs, reply, known)
        if streamed and secrets and reply.text:
            on_text(redact(reply.text, secrets))
        return reply

    request = ModelRequest(
        instructions=state.conversation.instructions or "",
        messages=await scope.files.with_content(messages),
        tools=scope.equipment.toolbox.specs,
        output=blueprint.answer_type.spec if blueprint.answer_type else None,
        examples=blueprint.examples,
        step=state.step,
        run_id=state.id,
        agent=blueprint.name,
    )
    if not scope.equipment.model_hooks:
        return await complete(request)
    return await through(scope.equipment.model_hooks, complete, request, scope.info, Reply)
