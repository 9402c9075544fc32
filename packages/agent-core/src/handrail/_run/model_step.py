"""One model call: bring the conversation up to date, ask, and record the reply."""

from __future__ import annotations

import time

from handrail._base.errors import ContextOverflowError
from handrail._base.messages import ModelRequest, Reply
from handrail._journal import events
from handrail._journal.state import CHARS_PER_TOKEN, size_of
from handrail._run import instructions as _instructions
from handrail._run.compaction import FULL, compact
from handrail._run.middleware import through
from handrail._run.scope import Scope
from handrail._tracing import spans as traces
from handrail_skills import compose_instructions

_SMALLEST_HISTORY = 100


async def ask_model(scope: Scope) -> None:
    blueprint, state = scope.blueprint, scope.state
    model = blueprint.model
    await _fit_window(scope)
    await _update_instructions(scope)
    started = time.perf_counter()
    while True:
        try:
            reply = await _complete(scope)
            break
        except ContextOverflowError:
            size = sum(map(size_of, state.conversation.messages))
            if size < 2 * _SMALLEST_HISTORY or not await _compact(scope, size // 2):
                raise
            await _update_instructions(scope)
    name = reply.model or model.name
    for above in scope.lineage():
        above.spending.charge(model.vendor, name, reply.usage)
    seconds = round(time.perf_counter() - started, 3)
    extra = {"step": state.step + 1, "vendor": model.vendor, "model": name, "seconds": seconds}
    await scope.journal.write(("model_replied", {**events.dump(reply), **extra}))


async def update_tools(scope: Scope) -> None:
    """Record which tools are on offer, if they are not the ones that the model last saw."""
    scope.refresh()
    before, now = scope.state.conversation.tools, scope.toolbox.fingerprints
    if before == now:
        return
    change = {
        "added": [name for name in now if name not in before],
        "removed": [name for name in before if name not in now],
        "changed": [name for name in now if before.get(name, now[name]) != now[name]],
    }
    await scope.journal.write(("tools_changed", {"tools": now, **change}))


async def _fit_window(scope: Scope) -> None:
    talk, model = scope.state.conversation, scope.blueprint.model
    window = model.context_window
    if window and talk.tokens > window * FULL:
        size = sum(map(size_of, talk.messages))
        fixed = int(len(talk.instructions or "") / CHARS_PER_TOKEN)
        # The provider's count includes the tools and corrects our estimate, so the cut is in proportion.
        await _compact(scope, max(_SMALLEST_HISTORY, int((size + fixed) * window / talk.tokens / 2) - fixed))
    elif talk.tools_are_new and not model.accepts_rewrite(talk.messages):
        # This provider ties its reasoning to the tools that it saw, so it gets the history as plain text.
        await scope.journal.write(compact(scope.state, 2 * talk.tokens, lambda kept: False))


async def _compact(scope: Scope, tokens: int) -> bool:
    """Cut the history to about ``tokens``, and say whether that made it shorter."""
    event = compact(scope.state, tokens, scope.blueprint.model.accepts_rewrite)
    after = sum(size_of(events.load(message)) for message in event[1]["messages"])
    if after >= 0.9 * sum(map(size_of, scope.state.conversation.messages)):
        return False
    await scope.journal.write(event)
    return True


async def _update_instructions(scope: Scope) -> None:
    blueprint, talk = scope.blueprint, scope.state.conversation
    text = await blueprint.instructions.render(scope.template, scope.context)
    if library := blueprint.library:
        pinned = [skill for skill, _ in library.loaded(talk.pinned_skills)]
        text = compose_instructions(f"{text}\n\n{library.catalog()}".lstrip(), pinned)
    if text != talk.latest_instructions:
        rewrite = blueprint.rewrite and blueprint.model.accepts_rewrite(talk.messages)
        await scope.journal.write(_instructions.update(talk, text, rewrite=rewrite))


async def _complete(scope: Scope) -> Reply:
    blueprint, state = scope.blueprint, scope.state

    def on_text(piece: str) -> None:
        scope.control.notify(state.id, (state.seq, piece))

    async def complete(request: ModelRequest) -> Reply:
        inputs = scope.order.message if scope.parent else None
        with traces.model_span(blueprint.model, request, inputs) as span:
            reply = await blueprint.model.complete(request, on_text if scope.order.streamed else None)
            traces.note_reply(span, reply)
        return reply

    request = ModelRequest(
        instructions=state.conversation.instructions or "",
        messages=tuple(state.conversation.messages),
        tools=scope.toolbox.specs,
        output=blueprint.answer_type.spec if blueprint.answer_type else None,
        examples=blueprint.examples,
        run_id=state.id,
        agent=blueprint.name,
    )
    return await through(scope.model_hooks, complete, request, scope.info, Reply)
