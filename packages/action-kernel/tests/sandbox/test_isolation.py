"""``isolate=True``: a tool runs in a fresh interpreter, wherever it was defined."""

import importlib.util
import os
import subprocess
import sys
import threading
from datetime import date
from os import environ

import pytest
from pydantic import BaseModel

from handrail_action_kernel import OutcomeUnknown, Sandbox, Tool, ToolContext, ToolError, tool
from support.sandboxes import call, payload, runner, write

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("any_backend")]

isolated = tool(sandbox="read", effects=[], isolate=True)
CALLS = []


class Order(BaseModel):
    due: date


@isolated
async def weekday(order: Order, ctx: ToolContext) -> dict:
    print("printing does no harm")
    CALLS.append("inside")
    return {"day": order.due.strftime("%A"), "calls": CALLS, "user": ctx.user_id, "action": ctx.action_id}


async def test_an_isolated_tool_gets_typed_inputs_and_none_of_the_hosts_state(backend, root):
    CALLS.append("host")
    action = await call(Sandbox(root, backend=backend), weekday, {"order": {"due": "2026-04-12"}})
    assert payload(action) == {"day": "Sunday", "calls": ["inside"], "user": "u-1", "action": action.id}
    assert "inside" not in CALLS


async def test_each_observation_says_whether_the_profile_was_enforced(backend, root):
    def answer() -> int:
        return 42

    sandbox = Sandbox(root, backend=backend)
    assert (await call(sandbox, isolated(answer))).observation.enforcement == "enforced"
    assert (await call(sandbox, runner(["true"]))).observation.enforcement == "commands"
    assert (
        await call(sandbox, tool(sandbox="read", effects=[])(answer))
    ).observation.enforcement == "declared"


@pytest.mark.parametrize("package", [False, True])
async def test_a_tool_may_come_from_a_file_loaded_under_a_made_up_name(backend, root, monkeypatch, package):
    folder = root.parent / "skill"
    source = f"""
import threading
from handrail_action_kernel import tool
LOCK = threading.Lock()

@tool(sandbox="read", effects=[], isolate=True)
def rate() -> int:
    with LOCK:
        {"from .rates import RATE" if package else "RATE = 7"}
        return RATE
"""
    write(folder, {"tools.py": source, "rates.py": "RATE = 7"})
    locations = [str(folder)] if package else None
    spec = importlib.util.spec_from_file_location(
        "made_up", folder / "tools.py", submodule_search_locations=locations
    )
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "made_up", module)
    spec.loader.exec_module(module)

    assert payload(await call(Sandbox(root, backend=backend), module.rate)) == 7


def test_a_tool_may_come_from_a_script_with_no_main_guard(backend, root):
    script = f"""
from pathlib import Path
from pydantic import BaseModel
from handrail_action_kernel import ActionKernel, Decision, Sandbox, tool

class Box(BaseModel):
    side: int

def square(n):
    return n * n

@tool(sandbox="read", effects=[], isolate=True)
def area(box: Box) -> Box:
    import sibling
    try:
        return Box(side=len(open({str(root.parent / "data.txt")!r}).read()))
    except OSError:
        return Box(side=square(box.side) + sibling.MARGIN)

kernel = ActionKernel(lambda action: Decision.allow(), sandbox=Sandbox({str(root)!r}, backend={backend!r}))
action = kernel.call_sync(area, {{"box": {{"side": 3}}}}, proposed_by="me")
print(action.observation.payload if action.observation else action.reason)
"""
    write(root.parent, {"main.py": script, "sibling.py": "MARGIN = 1", "data.txt": "beside the script"})
    done = subprocess.run([sys.executable, root.parent / "main.py"], capture_output=True, text=True)
    assert done.stdout == "{'side': 10}\n", done.stderr


async def test_a_tool_in_the_references_form_can_be_isolated(root):
    pid = Tool(
        name="pid",
        description="",
        inputs={"type": "object"},
        execute=lambda inputs, ctx: [inputs, os.getpid()],
        sandbox="read",
        effects=[],
        isolate=True,
    )
    inputs, inner = payload(await call(Sandbox(root), pid, {"a": 1}))
    assert inputs == {"a": 1} and inner != os.getpid()


async def test_objects_that_pose_as_modules_in_the_host_do_no_harm(root, monkeypatch):
    class Library:
        __slots__ = ()
        __class__ = type(os)

    odd = type(os)("odd")
    odd.__path__ = (1 / 0 for _ in range(1))
    for name, entry in {"library": Library(), "odd": odd, "blocked": None}.items():
        monkeypatch.setitem(sys.modules, name, entry)

    def answer() -> int:
        return 42

    assert payload(await call(Sandbox(root), isolated(answer))) == 42


async def test_a_closure_over_the_environment_sees_the_sandboxes_own(root, monkeypatch):
    monkeypatch.setenv("HOST_TOKEN", "t0ken")
    assert (
        payload(
            await call(
                Sandbox(root),
                tool(name="env", sandbox="read", effects=[], isolate=True)(lambda: environ.get("HOST_TOKEN")),
            )
        )
        is None
    )


async def test_a_closure_that_cannot_be_copied_says_what_to_do(root):
    lock = threading.Lock()

    def locked() -> bool:
        return lock.locked()

    action = await call(Sandbox(root), isolated(locked))
    assert action.phase == "failed" and "top level of a module" in action.reason


@pytest.mark.parametrize(
    ("how", "phase", "reason"),
    [
        ("meant", "failed", "no such order"),
        ("bug", "failed", "ZeroDivisionError"),
        ("unsure", "unknown", "no reply"),
        ("late", "unknown", "TimeoutError"),
        ("crash", "unknown", "status 7"),
    ],
)
async def test_a_failure_inside_is_the_actions_outcome(root, how, phase, reason):
    @tool(sandbox="write-local", effects=["world_state_change"], isolate=True)
    def fail(how: str) -> float:
        if how == "meant":
            raise ToolError("no such order")
        if how == "late":
            raise TimeoutError
        if how == "unsure":
            raise OutcomeUnknown("no reply")
        return os._exit(7) if how == "crash" else 1 / 0

    action = await call(Sandbox(root), fail, {"how": how})
    assert action.phase == phase and reason in action.reason and action.partial == (how == "bug")


@pytest.mark.parametrize(
    ("size", "cap", "reason"),
    [
        (1_000_000, {"max_output": 100_000}, "'pad' sent a result or request of over 100,000 bytes"),
        (3 << 30, {}, "MemoryError"),
        (0, {"max_seconds": 0.5}, "'pad' ran for over 0.5 s"),
    ],
)
async def test_an_isolated_tool_is_held_to_the_caps(root, size, cap, reason):
    def pad(size: int) -> str:
        return "x" * size or str(threading.Event().wait())

    action = await call(Sandbox(root, **cap), isolated(pad), {"size": size})
    assert action.phase == "failed" and reason in action.reason


@pytest.mark.parametrize("profile", ["read", "controlled-shell"])
async def test_ctx_run_inside_an_isolated_tool_keeps_to_the_profile(backend, root, profile):
    @tool(sandbox=profile, effects=[], isolate=True, commands=["echo"] if profile != "read" else [])
    async def echo(ctx: ToolContext) -> str:
        return (await ctx.run(["echo", "hi"])).stdout

    action = await call(Sandbox(root, backend=backend), echo)
    if profile == "read":
        assert action.phase == "failed" and "may start nothing" in action.reason
    else:
        assert payload(action) == "hi\n"
