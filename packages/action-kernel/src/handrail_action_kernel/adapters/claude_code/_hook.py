"""What each of Claude Code's events does to the ledger."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from ... import (
    Action,
    ActionKernel,
    ApprovalError,
    InputError,
    KernelError,
    Ledger,
    PhaseError,
    Store,
    Tool,
    default_store,
    note_for_model,
)
from ..._base.printable import printable
from .._words import local_user
from . import _events as events
from ._calls import READY, Calls, Link
from ._events import Call
from ._gate import HookGate, Source
from ._transcript import user_messages

HOST = "claude-code"
_ATTENDED = "CLAUDE_CODE_SESSION_ATTENDED"  # Claude Code sets it to 1 in a terminal, and to 0 under -p.
_NO_PROMPTS = ("bypassPermissions", "dontAsk")
_NOT_RUN = "Claude Code did not run it: a person, its own rules or another hook said no."


async def handle(event: Any, policy: Source, *, store: str | Store | None = None) -> dict[str, Any]:
    """The hook's output for one event's input. If this raises, the caller must block the tool.

    ``policy`` is a path or any gate. ``store`` defaults to the one that ``handrail-gate`` uses.
    """
    kind = events.kind_of(event)
    async with Ledger(default_store() if store is None else store) as ledger:
        hook = _Hook(event, policy, ledger)
        if kind == "PreToolUse":
            return await hook.before(events.call_of(event))
        if kind in events.BLOCKING_EVENTS:
            await hook.after(events.call_of(event))
        elif kind == "PostToolBatch":
            await hook.close_what_never_ran()
        elif tasks := events.finished_tasks(str(event.get("prompt"))):
            await hook.close_background_calls(tasks)
        else:
            await hook.withdraw_dismissed_asks()
    return {}


class _Hook:
    def __init__(self, event: dict[str, Any], policy: Source, ledger: Ledger) -> None:
        self._event = event
        self._policy = policy
        self._ledger = ledger
        self._session = events.text_of(event, "session_id")
        is_file = isinstance(policy, str | os.PathLike)
        path = os.path.abspath(str(policy)) if is_file else getattr(policy, "path", None)
        self._calls = Calls(ledger, str(path))

    @cached_property
    def _gate(self) -> HookGate:
        """Most outcomes are recorded without the policy, which is slow to load and may have broken since."""
        return HookGate(self._policy, os.environ.get("CLAUDE_PROJECT_DIR") or self._event.get("cwd"))

    async def before(self, call: Call) -> dict[str, Any]:
        kernel = self._kernel(call)
        action = await self._action_for(kernel, call)
        if action.phase in READY:
            action = await _hand_off(kernel, action)
        if action.phase == "pending_approval":
            can_prompt = call.mode not in _NO_PROMPTS and self._may_answer(action)
            await self._calls.note_ask(call, action, is_prompted=can_prompt)
            return events.answer("ask" if can_prompt else "deny", self._how_to_approve(action, can_prompt))
        if action.phase != "executing":
            return events.answer("deny", _refusal(action))
        is_edited = call._replace(inputs=action.inputs).effective_inputs != call.effective_inputs
        decision = action.decision
        # An allow skips Claude Code's own prompts, and would also let a write through in plan mode.
        is_silent = (
            call.mode == "plan" or decision is None or decision.observed or decision.verdict == "abstain"
        )
        inputs = action.inputs if is_edited else None
        return events.answer(None if is_silent else "allow", action.reason or "Allowed", inputs)

    async def after(self, call: Call) -> None:
        name = self._calls.name(call)
        link = await self._calls.link_of(name)
        action = await (self._after_prompt(call, link) if link.asked_at else self._ledger.latest(link.action))
        if action and action.phase in READY:
            action = await _hand_off(self._kernel(call), action)
        await self._calls.forget_waiting(link)
        if action is None or action.phase not in (
            "executing",
            "unreported",
            "unknown",
            "completed",
            "failed",
        ):
            await self._note("ran_without_approval", call, action)
            raise KernelError(
                f"{call.tool} ran although the gate had not let it through. This is now recorded."
            )
        if action.phase in ("completed", "failed"):
            await self._note("ran_again", call, action)
            return
        response = self._event.get("tool_response")
        if self._event["hook_event_name"] == "PostToolUseFailure":
            is_kept = action.decision is not None and action.decision.keep_output
            error = str(self._event.get("error") or "") if is_kept else ""
            reason = error or events.failure_without_output(self._event)
            await self._report(action, error=events.failure_of(call, self._event, reason))
        elif events.goes_on(call, response):
            await self._calls.link(name, Link(action.id, in_background=True))
        else:
            await self._report(action, result=response)
        if call._replace(inputs=action.inputs).effective_inputs != call.effective_inputs:
            await self._note("inputs_changed_by_host", call, action)

    async def close_what_never_ran(self) -> None:
        """Each call of the batch that ran has had its outcome by now."""
        for entry in self._event.get("tool_calls") or ():
            link = await self._calls.link_of(self._calls.name_of(self._session, entry["tool_use_id"]))
            action = await self._ledger.latest(link.action)
            if action is None or link.in_background:
                continue
            if action.phase == "executing" and not link.asked_at:
                await self._report(action, error=_NOT_RUN)
            elif link.asked_at and link.action not in str(entry.get("tool_response")):
                # With nobody to ask, the model is given our reason instead, and the ask stays open.
                await self._withdraw(action, link)

    async def close_background_calls(self, tasks: list[tuple[str, str]]) -> None:
        for tool_use_id, status in tasks:
            link = await self._calls.link_of(self._calls.name_of(self._session, tool_use_id))
            action = await self._ledger.latest(link.action) if link.in_background else None
            if action and action.phase in ("executing", "unreported"):
                error = None if status == "completed" else f"It ended in the background: {status}."
                await self._report(action, error=error)

    async def withdraw_dismissed_asks(self) -> None:
        """A no at the terminal's prompt ends the turn, and no hook hears of it."""
        if self._session is None or os.environ.get(_ATTENDED) == "0":
            return
        for action in await self._ledger.actions(phase="pending_approval", session_id=self._session):
            link = await self._calls.link_of(f"{HOST}/{action.labels.get('call')}")
            is_waiting_elsewhere = len(action.agents) > 1 and self._event["hook_event_name"] != "SessionEnd"
            if link.asked_at and not is_waiting_elsewhere:
                await self._withdraw(action, link)

    async def _action_for(self, kernel: ActionKernel, call: Call) -> Action:
        """The action that this call already has, an earlier ask that it takes up, or else a new one."""
        name, request = self._calls.name(call), self._calls.request(call)
        link = await self._calls.link_of(name)
        # With no id from the host, nothing tells a replay from a new call.
        known = await self._ledger.latest(link.action) if call.id else None
        if known and request == (link.request or self._calls.request(call._replace(inputs=known.inputs))):
            return known
        if known:
            await self._ledger.cancel(known.id, by=HOST, reason="Its inputs were changed")
        action = await self._calls.take_waiting(call)
        if action is None:
            key = name if call.id and not known else self._calls.spare_key(call)
            action = await self._decide(kernel, call, key)
        if action.key != name:
            await self._calls.link(name, Link(action.id, request))
        return action

    async def _decide(self, kernel: ActionKernel, call: Call, key: str) -> Action:
        labels = {"host": HOST, "call": self._calls.name(call).removeprefix(f"{HOST}/")}
        if self._gate.remembers(call.tool):
            labels["remembered"] = "yes"
        reads_said = self._gate.reads_said(call.tool)
        request: dict[str, Any] = {
            "tool": call.tool,
            "inputs": call.inputs,
            "key": key,
            "proposed_by": call.agents[-1],
            "agents": call.agents,
            "session_id": call.session,
            "labels": labels,
            "context": call.context,
            "said": user_messages(self._event.get("transcript_path")) if reads_said else (),
        }
        try:
            return await _hand_off(kernel, kernel.propose(**request))
        except InputError:  # This records the refusal.
            return await kernel.call(**request, execute=False)

    async def _after_prompt(self, call: Call, link: Link) -> Action | None:
        """The tool ran, so the person said yes at the prompt. That was when it started, not now."""
        started = datetime.fromisoformat(link.asked_at or "")
        if isinstance(duration := self._event.get("duration_ms"), int | float):
            started = max(started, datetime.now(UTC) - timedelta(milliseconds=duration))
        action = await Ledger(self._ledger.store, clock=lambda: started).latest(link.action)
        if action is None or action.phase not in ("pending_approval", "expired", *READY):
            return action
        kernel = self._kernel(call, started)
        if action.phase == "expired" and action.expires_at and started < action.expires_at:
            # Another process saw the time run out while the tool ran, and an expiry is final.
            action = await self._decide(kernel, call, self._calls.spare_key(call))
            await self._calls.link(self._calls.name(call), link._replace(action=action.id))
        if action.phase == "pending_approval":
            with suppress(ApprovalError, PhaseError):
                action = await kernel.approve(action.id, approver_id=local_user(), reason=f"in {HOST}")
        return await _hand_off(kernel, action) if action.phase in READY else action

    async def _report(
        self, action: Action, *, result: Any = None, error: str | Exception | None = None
    ) -> None:
        gate = self._gate if "remembered" in action.labels else None
        await ActionKernel(gate, tools=[], store=self._ledger.store).report(
            action.id, result=result, error=error
        )

    async def _withdraw(self, action: Action, link: Link) -> None:
        await self._ledger.cancel(action.id, by=HOST, reason=_NOT_RUN)
        await self._calls.forget_waiting(link)

    async def _note(self, kind: str, call: Call, action: Action | None) -> None:
        """Record what the host did outside an action."""
        kernel = ActionKernel(None, store=self._ledger.store)
        proposal = kernel.propose(tool=_tool(call), inputs=call.inputs, proposed_by=HOST)
        data = {"tool": call.tool, "inputs": proposal.shown_inputs, "action": action.id if action else None}
        await kernel.store.append(self._calls.name(call), [(kind, data)], expected_seq=None, by=HOST)

    def _kernel(self, call: Call, now: datetime | None = None) -> ActionKernel:
        clock = None if now is None else lambda: now
        return ActionKernel(self._gate, tools=[_tool(call)], store=self._ledger.store, clock=clock)

    def _may_answer(self, action: Action) -> bool:
        """Whether a yes from the person at this machine would be enough."""
        needs_one = action.decision is None or action.decision.quorum == 1
        return needs_one and self._ledger.why_not(action, local_user()) is None

    def _how_to_approve(self, action: Action, can_prompt: bool) -> str:
        """Claude Code shows this at its prompt or, where nobody sees one, gives it to the model."""
        reason = printable(action.reason.rstrip("."))
        if can_prompt and os.environ.get(_ATTENDED) == "1":
            return f"{reason} (Handrail action {action.id})"
        command = f"handrail-gate approve {action.id}"
        store = self._ledger.store
        if store.path and store.url != Store(default_store()).url:
            command += f" --store {shlex.quote(str(store.path))}"
        start = "With no prompt to answer," if can_prompt else "Not run yet, as it needs a person's approval:"
        return f"{reason}. {start} ask the user to run `{command}`, then make the same call again."


def _tool(call: Call) -> Tool:
    return Tool(name=call.tool, undeclared=True)


async def _hand_off(kernel: ActionKernel, action: Action) -> Action:
    try:
        return await kernel.hand_off(action, host_decides=True)
    except PhaseError as error:  # The hook is listed twice, and the other process came first.
        return error.action


def _refusal(action: Action) -> str:
    if action.phase == "completed":
        return "This call has already run, so it was not run again."
    if action.phase == "rejected":
        return f"Denied, and not run: {action.reason}"
    return note_for_model(action)
