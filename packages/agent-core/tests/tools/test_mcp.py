import shutil
import socket
import subprocess
import sys

import pytest

from handrail import Agent, ConfigurationError, MCPServer, Policy
from handrail.testing import call
from support import mcp_counter
from support.desk import results, steps, until

pytestmark = pytest.mark.anyio
COUNTER = [sys.executable, mcp_counter.__file__]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_a_real_servers_tools_are_gated_from_an_agent_folder(tmp_path, monkeypatch):
    def git(*words):
        who = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        return subprocess.run(
            ["git", *who, *words], cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    git("init")
    git("commit", "--allow-empty", "-m", "First")
    monkeypatch.setenv("PYTHON", sys.executable)
    (tmp_path / "AGENT.md").write_text(
        "---\nmcp_servers:\n  git:\n    command: ${PYTHON} -m mcp_server_git\n---\nUse git."
    )
    (tmp_path / "policy.yaml").write_text(
        "default: ask\nrules: [{id: log, tools: [git_log], decision: allow}]"
    )
    repo = {"repo_path": str(tmp_path)}
    model = steps(call("git_log", **repo), call("git_create_branch", branch_name="topic", **repo), "Done.")
    async with Agent.load(tmp_path, model=model) as agent:
        waiting = await agent.run("Branch")
        assert "First" in results(model)[0].text
        assert "topic" not in git("branch")
        await agent.approve(waiting.pending[0].id, approver_id="ops")
        await agent.continue_run(waiting.run_id)
    assert "topic" in git("branch")


async def test_an_http_server_gives_text_images_and_errors():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*COUNTER, str(port)]) as process:
        try:
            await until(listening)
            server = MCPServer(url=f"http://127.0.0.1:{port}/mcp", prefix="m_", only=["add", "picture"])
            model = steps([call("m_add", a=1, b=2), call("m_picture"), call("m_die")], "Done.")
            async with Agent.create(model=model, tools=[server], policy=Policy.allow_all()) as agent:
                await agent.run("Go")
        finally:
            process.kill()
    added, drawn, left_out = results(model)
    assert (added.text, len(drawn.images), left_out.is_error) == ("3", 1, True)


async def test_a_server_that_does_not_start_is_named():
    agent = Agent.create(model=steps(), tools=[MCPServer("no-such-server --token s3cret")])
    with pytest.raises(ConfigurationError, match="no-such-server") as caught:
        await agent.run("Go")
    assert "s3cret" not in str(caught.value)
