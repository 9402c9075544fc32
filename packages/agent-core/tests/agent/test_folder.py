"""An agent as a folder."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from handrail import Agent, ConfigurationError, Connector
from handrail.testing import ScriptedModel, call
from handrail_action_kernel import PolicyError
from support.desk import results
from support.provider import says

pytestmark = pytest.mark.anyio

CLEAN = (
    "---\nname: desk\ndescription: Helps.\nlimits:\n  steps: 1\n---\n\nYou are {{AGENT_NAME}}.\nBe kind.\n"
)
TOOLS = '''
from handrail import tool

@tool(sandbox="read", effects=["external_call"])
def send(to: str) -> str:
    """Send it."""
    return f"sent to {to}"
'''
SKILL = "---\nname: tone\ndescription: How to write.\n---\nWrite {{DATE}} plainly.\n"


@pytest.fixture
def folder(tmp_path):
    def make(files):
        for name, content in files.items():
            path = tmp_path / "agent" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "agent"

    return make


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("---\n", "---  \n"),
        CLEAN.replace("Helps.", "Use when: someone asks # anything"),
        CLEAN.replace("name: desk", "# A comment\nmodel:\nname: 'desk'"),
    ],
)
async def test_a_file_as_people_save_it_gives_the_same_agent(folder, text):
    model = ScriptedModel([call("none"), "never asked"])
    result = await Agent.load(folder({"AGENT.md": text}), model=model).run("Hi")
    assert model.requests[0].instructions == "You are desk.\nBe kind."
    assert result.status == "limit_reached"


async def test_plain_instructions_are_an_agent_named_after_its_folder(folder):
    model = ScriptedModel(["ok"])
    await Agent.load(folder({"AGENT.md": "I am {{AGENT_NAME}}."}) / "AGENT.md", model=model).run("Hi")
    assert model.requests[0].instructions == "I am agent."


async def test_the_files_beside_it_become_its_parts(folder):
    path = folder(
        {
            "AGENT.md": "Help.",
            "policy.yml": "rules: [{id: all, tools: [mailer, send], decision: allow}]",
            "examples.yaml": "- - user: Hello\n  - assistant: 2026-01-02\n",
            "skills/tone/SKILL.md": SKILL,
            "agents/mailer/AGENT.md": "---\ndescription: Sends mail.\n---\nYou send mail.",
            "agents/mailer/tools.py": TOOLS,
            "agents/.DS_Store": "",
        }
    )
    model = ScriptedModel([call("mailer", task="Mail Ada"), call("send", to="ada"), "Sent.", "Done."])
    assert (await Agent.load(path, model=model).run("Hi")).text == "Done."
    first, child, child_again, _ = model.requests
    assert "Write {{DATE}} plainly." in first.instructions
    assert [message.text for message in first.examples] == ["Hello", "2026-01-02"]
    assert child.instructions == "You send mail."
    assert child_again.messages[-1].text == "sent to ada"


async def test_yaml_never_turns_what_was_typed_into_something_else(folder, provider):
    typed = "{country: NO, zip: 01234, at: 12:30, n: 1_000, share: 1e-1, open: true, gone: null}"
    meant = {"country": "NO", "zip": "01234", "at": "12:30", "n": 1000, "share": 0.1, "open": True}
    steps = f"- - user: yes\n  - {{tool: t, arguments: {typed}, result: 0123}}\n  - assistant: 4.50\n"
    front = f"---\nbase_url: {provider.url}\nmodel: m\nsettings: {{metadata: {typed}}}\n---\n"
    await Agent.load(folder({"AGENT.md": front, "examples.yaml": steps})).run("Hi")
    asked, called, result, answer, _ = provider.last["messages"]
    assert [each["content"] for each in (asked, result, answer)] == ["yes", "0123", "4.50"]
    arguments = json.loads(called["tool_calls"][0]["function"]["arguments"])
    assert arguments == provider.last["metadata"] == meant | {"gone": None}


async def test_skills_on_demand_show_only_their_catalog(folder):
    path = folder({"AGENT.md": "---\nskills: on-demand\n---\nHelp.", "skills/tone/SKILL.md": SKILL})
    model = ScriptedModel(["ok"])
    await Agent.load(path, model=model).run("Hi")
    assert "How to write." in model.requests[0].instructions
    assert "plainly" not in model.requests[0].instructions


async def test_the_frontmatter_chooses_the_endpoint(folder, provider, monkeypatch):
    monkeypatch.setenv("DESK_KEY", "key-of-the-desk")
    front = f"base_url: {provider.url}\nmodel: 4.10\napi_key_env: DESK_KEY\nsettings: {{temperature: 0}}"
    provider.plays(says("ok"))
    await Agent.load(folder({"AGENT.md": f"---\n{front}\n---\n"})).run("Hi")
    assert (provider.last["model"], provider.last["temperature"]) == ("4.10", 0)
    assert provider.sent[0].headers["authorization"] == "Bearer key-of-the-desk"


async def test_a_connector_given_in_code_serves_the_folders_model(folder, provider):
    path = folder({"AGENT.md": "---\nconnector: openai\nmodel: gpt-4.1\n---\n"})
    await Agent.load(path, connector=Connector(vendor="openai-compatible", base_url=provider.url)).run("Hi")
    assert provider.last["model"] == "gpt-4.1"
    with pytest.raises(ConfigurationError, match="Name one with model="):
        Agent.load(path, connector="anthropic")
    path = folder({"AGENT.md": "---\nmodel: claude\n---\n"})
    assert Agent.load(path, connector="anthropic").context.model == "claude"


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_an_mcp_server_in_the_frontmatter_is_gated(folder, tmp_path, monkeypatch):
    repo = tmp_path / "repo"
    monkeypatch.setenv("REPO", str(repo))
    subprocess.run(["git", "init", "-q", repo], check=True)
    server = Path(sys.executable).with_name("mcp-server-git")
    path = folder(
        {
            "AGENT.md": f"---\nmcp_servers:\n  git:\n    command: {server} --repository ${{REPO}}\n---\n",
            "policy.yaml": "rules: [{id: look, tools: [git_status], decision: allow}]",
        }
    )
    both = [call("git_status", repo_path=str(repo)), call("git_reset", repo_path=str(repo))]
    model = ScriptedModel([both, "ok"])
    async with Agent.load(path, model=model) as agent:
        await agent.run("Hi")
    status, reset = results(model)
    assert "No commits yet" in status.text
    assert reset.text.startswith("Refused")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"AGENT.md": "---\nname: a\n"}, r"AGENT.md:1: The frontmatter never ends"),
        ({"AGENT.md": "---\nname: a\nname: b\n---\n"}, r"AGENT.md:3: .*'name' is given twice"),
        ({"AGENT.md": "---\nlimits:\n\tsteps: 1\n---\n"}, r"AGENT.md:3: .*Indent with spaces"),
        ({"AGENT.md": "---\nname:\xa0a\nmodel: m\n---\n"}, "no-break space"),
        ({"AGENT.md": "---\nname: a\n// Ours\nmodel: m\n---\n"}, "// comment"),
        ({"AGENT.md": "---\nmcp_servers: {a: {url: x, note: y}}\n---\n"}, "a.note: There is no such key"),
        ({"AGENT.md": "", "examples.yaml": "```yaml\n- - user: Hi\n```\n"}, "Markdown fence"),
        ({"AGENT.md": "---\nname: a\nskills: all\n---\n"}, r"AGENT.md:3: skills: .*'on-demand'"),
        ({"AGENT.md": "---\nlimits: {step: 1}\n---\n"}, r"AGENT.md: .*Did you mean 'steps'"),
        ({"AGENT.md": "---\ncontext: {a: &x [1], b: *x}\n---\n"}, "aliases"),
        ({"AGENT.md": "---\ncontext: " + "[" * 5000 + "\n---\n"}, "nests past 64"),
        ({"AGENT.md": CLEAN.encode("utf-16")}, "Save it as UTF-8"),
        ({"AGENT.md": "x" * 1_000_001}, "over 1,000,000 bytes"),
        ({"AGENT.md": "", "policy.yaml": "", "policy.yml": ""}, "Keep one"),
        ({"AGENT.md": "", "policy.yaml": "rules: 3"}, r"policy.yaml:1"),
        ({"AGENT.md": "", "examples.yaml": "- - user: Hi\n  - bot: Yo"}, "Step 2 of conversation 1"),
        ({"AGENT.md": "", "agents/mute/AGENT.md": ""}, "'mute' has no description"),
        ({"AGENT.md": "", "skills/x/SKILL.md": "---\nname: x\n---\n"}, "SKILL.md.*description"),
        ({"AGENT.md": "---\nmcp_servers: {a: {url: '${NOT_SET}'}}\n---\n"}, "variable NOT_SET"),
    ],
)
def test_a_bad_folder_is_refused_with_its_place_and_cause(folder, files, words):
    with pytest.raises((ConfigurationError, PolicyError), match=words):
        Agent.load(folder(files), model=ScriptedModel([]))


def test_a_key_pasted_in_place_of_its_variable_is_not_shown(folder):
    path = folder({"AGENT.md": "---\nconnector: openai\nmodel: m\napi_key_env: sk-live-123\n---\n"})
    with pytest.raises(ConfigurationError, match="api_key_env") as caught:
        Agent.load(path)
    assert "sk-live" not in str(caught.value)
