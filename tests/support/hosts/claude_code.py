"""Plays Claude Code's part, as its hooks reference describes it."""

import json
import subprocess
import uuid

from jsonschema import validate

from handrail_action_kernel.adapters.claude_code import handle

from . import GATE, Run

# PreToolUseHookSpecificOutput, in the Claude Agent SDK's types.
OUTPUT = {
    "additionalProperties": False,
    "properties": {
        "hookSpecificOutput": {
            "additionalProperties": False,
            "required": ["hookEventName", "permissionDecision"],
            "properties": {
                "hookEventName": {"const": "PreToolUse"},
                "permissionDecision": {"enum": ["allow", "deny", "ask", "defer"]},
                "permissionDecisionReason": {"type": "string"},
                "updatedInput": {"type": "object"},
            },
        }
    },
}


def event(shop, arguments, kind="PreToolUse", **fields):
    return {
        "session_id": "abc123",
        "transcript_path": str(shop.folder / "abc123.jsonl"),
        "cwd": str(shop.folder),
        "permission_mode": "default",
        "hook_event_name": kind,
        "tool_name": "refund",
        "tool_input": arguments,
        "tool_use_id": "toolu_01",
        **fields,
    }


def command(shop, sent, *options):
    """The finished process of one hook."""
    data = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
    words = [GATE, "hook", "--policy", shop.gate, "--store", shop.store, *options]
    return subprocess.run(words, input=data, capture_output=True)


async def hook(shop, sent):
    if callable(shop.gate):
        output = await handle(sent, shop.gate, store=shop.store)
    else:
        done = command(shop, sent)
        assert done.returncode == 0, done.stderr
        output = json.loads(done.stdout or "{}")
    validate(output, OUTPUT)
    return output.get("hookSpecificOutput", {})


async def _call(shop, arguments, fields, answer=None):
    output = await hook(shop, event(shop, arguments, **fields))
    decision, reason = output["permissionDecision"], output["permissionDecisionReason"]
    if decision == "deny":
        return Run(reason, (arguments, fields))
    if decision == "ask" and not answer:
        return Run(None, (arguments, fields))
    arguments = output.get("updatedInput", arguments)
    try:
        told = shop.refund(**arguments)
    except ValueError as error:
        await hook(shop, event(shop, arguments, "PostToolUseFailure", error=str(error), **fields))
        return Run(str(error), None)
    await hook(shop, event(shop, arguments, "PostToolUse", tool_response=told, **fields))
    return Run(told, (arguments, fields))


async def start(shop, arguments, sub_agent=False):
    caller = {"agent_id": "a1", "agent_type": "clerk"} if sub_agent else {}
    return await _call(shop, arguments, {"tool_use_id": f"toolu_{uuid.uuid4().hex}", **caller})


async def resume(shop, run, answer=None, arguments=None):
    return await _call(shop, arguments or run.saved[0], run.saved[1], answer)
