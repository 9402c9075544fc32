"""``ctx.run``: what it starts, its caps, and the end of the process tree."""

import os
import subprocess
import sys
import uuid

import anyio
import pytest

from handrail_action_kernel import Sandbox, SandboxError, ToolSuspended
from support.sandboxes import call, marked, payload, runner, until, write

pytestmark = pytest.mark.anyio

PYTHON = [sys.executable, "-Sc"]
SHELL = {"commands": [sys.executable, "sh", "cat"]}
# Leaves behind a grandchild in a session of its own, which ignores SIGTERM.
DAEMON = """
import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        open("up", "w").close()
        time.sleep(120)
    os._exit(0)
while not os.path.exists("up"):
    time.sleep(0.01)
time.sleep(float(sys.argv[1]))
"""
TALK = """
import json, os, socket
channel = socket.socket(fileno=int(os.environ["HANDRAIL_CHANNEL"])).makefile("rw")
for number in (1, 2):
    print(json.dumps({"n": number}), file=channel, flush=True)
    print(json.loads(channel.readline()))
"""


async def test_a_command_gets_its_input_folder_and_environment(backend, root):
    write(root, {"a b/file": "é"})
    shell = runner(
        ["sh", "-c", 'cat - file | cat; echo "$GREETING $1" >&2; exit 3', "sh", "$(x) `y`"],
        "controlled-shell",
        SHELL,
        stdin="x" * 200_000,
        cwd="a b",
        env={"GREETING": "hi"},
    )
    done = payload(await call(Sandbox(root, backend=backend), shell))
    assert done == {"returncode": 3, "stdout": "x" * 200_000 + "é", "stderr": "hi $(x) `y`\n"}


async def test_a_script_outside_the_root_runs_when_it_is_made_readable(backend, root):
    script = root.parent / "skill/run"
    write(
        script.parent, {"run": '#!/usr/bin/env sh\nread line < "${0%/*}/data"; echo $line', "data": "hello\n"}
    )
    script.chmod(0o755)
    done = payload(await call(Sandbox(root, backend=backend), runner([script], readable=[script.parent])))
    assert done["stdout"] == "hello\n"


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
async def test_a_command_has_a_user_name_and_can_use_a_pool_of_processes(backend, root):
    code = "import getpass, multiprocessing as m; print(getpass.getuser(), m.Pool(1).map(abs, [-1]))"
    done = await call(Sandbox(root, backend=backend), runner([*PYTHON, code], "controlled-shell", SHELL))
    assert payload(done)["stdout"] == "sandbox [1]\n"


async def test_a_listed_folder_lets_its_programs_start(backend, root):
    shell = runner(["sh", "-c", "echo a | tr a b"], "controlled-shell", {"commands": ["/usr/bin", "/bin"]})
    assert payload(await call(Sandbox(root, backend=backend), shell))["stdout"] == "b\n"


@pytest.mark.parametrize(
    ("argv", "options", "reason"),
    [
        (["touch", "x"], {}, "may not start 'touch'"),
        (["./cat"], {}, "may not start './cat'"),
        ("cat x && touch x", {}, "as a list"),
        ([], {}, "as a list"),
        (["cat", "a\0"], {}, "NUL"),
        (["no-such-program"], {}, "no program 'no-such-program'"),
        (["cat"], {"cwd": ".."}, "working folder"),
    ],
)
async def test_a_wrong_command_is_refused_with_the_cause(backend, root, argv, options, reason):
    write(root, {"cat": "#!/bin/sh\n: > x"})
    (root / "cat").chmod(0o755)
    action = await call(Sandbox(root, backend=backend), runner(argv, "controlled-shell", SHELL, **options))
    assert action.phase == "failed" and reason in action.reason
    assert not (root / "x").exists()


@pytest.mark.parametrize(
    ("code", "cap", "reason"),
    [
        ("while True: pass", {"max_seconds": 0.3}, "over 0.3 s"),
        ("while True: print('x' * 999)", {"max_output": 100_000}, "max_output"),
        (
            "import mmap, time\nm = mmap.mmap(-1, 80 << 20)\n"
            "for _ in range(80): m.write(bytes(1 << 20))\ntime.sleep(60)",
            {"max_memory": 50 << 20},
            "max_memory",
        ),
        (
            "import os, time\nfor _ in range(3): os.fork()\ntime.sleep(60)",
            {"max_processes": 4},
            "max_processes",
        ),
    ],
)
async def test_a_command_past_a_cap_is_cut_off_and_its_effect_is_unknown(backend, root, code, cap, reason):
    greedy = runner([*PYTHON, code], "controlled-shell", SHELL | {"effects": ["world_state_change"]})
    action = await call(Sandbox(root, backend=backend, **cap), greedy)
    assert action.phase == "unknown" and reason in action.reason


async def test_one_large_allocation_fails_at_once(backend, root):
    sandbox = Sandbox(root, backend=backend, max_memory=100 << 20)
    assert "MemoryError" in payload(await call(sandbox, runner([*PYTHON, "bytearray(200 << 20)"])))["stderr"]


@pytest.mark.parametrize("ending", ["exit", "time-out", "cancellation"])
async def test_the_whole_tree_ends_with_the_action(backend, root, ending):
    mark = uuid.uuid4().hex
    declared = SHELL | ({"timeout": 5} if ending == "time-out" else {})
    daemon = runner([*PYTHON, DAEMON, "0" if ending == "exit" else "120", mark], "controlled-shell", declared)

    async with anyio.create_task_group() as group:
        group.start_soon(call, Sandbox(root, backend=backend), daemon)
        await until((root / "up").exists)
        if ending == "cancellation":
            assert len(marked(mark)) >= 2
            group.cancel_scope.cancel()

    assert marked(mark) == []


async def test_the_whole_tree_ends_when_the_host_is_killed(backend, root):
    mark = uuid.uuid4().hex
    host = f"""
import anyio
from support.sandboxes import Sandbox, call, runner
daemon = runner({[*PYTHON, DAEMON, "120", mark]!r}, "controlled-shell", {SHELL!r})
anyio.run(call, Sandbox({str(root)!r}, backend={backend!r}), daemon)
"""
    write(root.parent, {"host.py": host})
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(root.parent)}
    with subprocess.Popen([sys.executable, root.parent / "host.py"], env=env) as process:
        try:
            await until((root / "up").exists)
            assert len(marked(mark)) >= 2
        finally:
            process.kill()
    await until(lambda: not marked(mark))


async def test_a_process_can_ask_the_host(backend, root):
    async def double(request):
        return request["n"] * 2

    done = payload(await call(Sandbox(root, backend=backend), runner([*PYTHON, TALK], on_request=double)))
    assert done["stdout"] == "2\n4\n"


async def test_what_the_handler_raises_ends_the_process_and_reaches_the_tool(backend, root):
    async def not_yet(request):
        raise ToolSuspended("later", details=request)

    mark = uuid.uuid4().hex
    action = await call(Sandbox(root, backend=backend), runner([*PYTHON, TALK, mark], on_request=not_yet))
    assert action.suspended == {"n": 1}
    assert marked(mark) == []


@pytest.mark.parametrize("wrong", [{"max_memory": "1GB"}, {"max_seconds": 0}, {"backend": "docker"}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(SandboxError, match=next(iter(wrong))):
        Sandbox(**wrong)
