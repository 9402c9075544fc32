"""A project folder, and a kernel over it for each sandbox back end that this machine has."""

import contextlib
import functools
import io
import json
import sys
from pathlib import Path

import anyio
import pytest

from handrail_action_kernel import ActionKernel, Decision, Sandbox, run_command, tool

BACKENDS = ["sandbox-exec"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]


@functools.cache
def _problems():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run_command(["doctor", "--json"])
    return {backend["name"]: backend["problem"] for backend in json.loads(printed.getvalue())["backends"]}


@pytest.fixture(params=BACKENDS)
def backend(request):
    if problem := _problems()[request.param]:
        pytest.skip(f"{request.param}: {problem}")
    return request.param


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def any_backend():
    """For a test that is the same on each back end."""
    if all(_problems()[name] for name in BACKENDS):
        pytest.skip("no sandbox back end works here: install bubblewrap")


def allow(action):
    return Decision.allow("a test")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


async def call(sandbox: Sandbox, the_tool, inputs=None, *, gate=allow, store=None):
    kernel = ActionKernel(gate, sandbox=sandbox, store=store)
    try:
        return await kernel.call(the_tool, inputs or {}, proposed_by="agent", user_id="u-1")
    finally:
        await kernel.aclose()


def runner(argv, profile="read", declared=None, **options):
    """A tool that hands ``argv`` to ``ctx.run``."""

    @tool(sandbox=profile, **{"effects": [], **(declared or {})})
    async def start(ctx) -> dict:
        return vars(await ctx.run(argv, **options))

    return start


def payload(action):
    assert action.phase == "completed", action.reason
    return action.observation.payload


def marked(mark):
    """The live processes with ``mark`` in their command line."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if mark.encode() in file.read_bytes():
                found.append(file.parent.name)
    return found


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)
