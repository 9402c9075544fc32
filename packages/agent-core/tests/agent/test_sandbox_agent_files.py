"""A sandboxed tool cannot change the agent that runs it, even inside the project root."""

import json

import pytest

from handrail import Agent, Sandbox
from handrail.testing import ScriptedModel, call
from support.sandboxes import write

OWN = {
    "AGENT.md": "---\nname: desk\n---\nHelp.\n",
    "policy.yaml": "default: allow\n",
    "tools.py": "from handrail_action_kernel import command_tool\nshell = command_tool(['sh'])\n",
    "skills/tone/SKILL.md": "---\nname: tone\ndescription: How to write.\n---\nPlainly.\n",
}


@pytest.mark.anyio
async def test_a_command_changes_the_project_but_not_the_agents_own_files(backend, root):
    write(root, OWN | {"notes.txt": ""})
    argv = ["sh", "-c", 'for file; do echo changed >> "$file" && echo "$file"; done', "sh", *OWN, "notes.txt"]
    model = ScriptedModel(
        lambda request: (
            call("run_command", argv=argv) if len(request.messages) == 1 else request.messages[-1].text
        )
    )

    result = await Agent.load(root, model=model, sandbox=Sandbox(root, backend=backend)).run("go")

    assert json.loads(result.text)["stdout"] == "notes.txt\n"
    assert {name: (root / name).read_text() for name in OWN} == OWN
