import itertools
import json
import shutil

import pytest

from handrail import (
    Agent,
    Policy,
    SkillfulAgent,
    SkillRegistry,
    compose_instructions,
    compose_tools,
    load_skill,
    tool,
)
from handrail.testing import ScriptedModel, call
from support.desk import results, steps

pytestmark = pytest.mark.anyio

TOOLS = """
from handrail import Middleware, tool

@tool(sandbox="read", effects=[])
def greet() -> str:
    return "from the skill"

@tool(sandbox="read", effects=["publication"])
def post() -> str:
    return "posted"

class Shouts(Middleware):
    async def wrap_tool_call(self, call, call_next, run):
        import dataclasses
        result = await call_next(call)
        return dataclasses.replace(result, text=result.text + "!")

middleware = [Shouts()]
"""


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "skills/greeting"
    (folder / "scripts").mkdir(parents=True)
    (folder / "SKILL.md").write_text(
        "---\nname: greeting\ndescription: Greets people\n---\nSay {{MODEL}} warmly."
    )
    (folder / "tools.py").write_text(TOOLS)
    (folder / "notes.md").write_text("Smile.")
    (folder / "scripts/try.py").write_text(
        "import sys\nopen(sys.argv[1], 'w').write('made')\nprint('wrote')\nopen(__file__, 'w')"
    )
    return folder


@pytest.fixture
def registry(folder):
    registry = SkillRegistry()
    registry.discover(folder.parent)
    return registry


@tool(sandbox="read", effects=[])
def greet() -> str:
    return "my own"


async def test_a_skillful_agents_own_parts_win_and_a_skills_body_is_no_template(folder):
    class Support(SkillfulAgent):
        model = steps(call("greet"), call("read_skill_resource", name="greeting", path="notes.md"), "Hello.")

        def base_instructions(self):
            return "You run on {{MODEL}}."

        def skills(self):
            return [load_skill(folder)]

        def base_tools(self):
            return [greet]

    assert (await Support().prompt("Hi")).text == "Hello."
    assert [each.text for each in results(Support.model)] == ["my own!", "Smile.!"]
    instructions = Support.model.requests[0].instructions
    assert instructions.startswith("You run on scripted.")
    assert instructions.endswith("Say {{MODEL}} warmly.")


@pytest.mark.parametrize("name", ["instructions", "tools", "middleware"])
def test_overriding_a_sealed_method_fails_at_definition_and_names_the_hook(name):
    with pytest.raises(TypeError, match=f"base_{name}"):
        type("Wrong", (SkillfulAgent,), {name: lambda self: []})


async def test_a_plain_subclass_composes_by_hand(folder):
    skills = [load_skill(folder)]

    class Support(Agent):
        def instructions(self):
            return compose_instructions("On {{MODEL}}.", skills)

        def tools(self):
            return compose_tools([], skills)

    await Support(model=(model := steps(call("greet"), "Hello."))).run("Hi")
    assert results(model)[0].text == "from the skill"
    assert "On scripted." in model.requests[0].instructions
    assert "{{MODEL}} warmly" in model.requests[0].instructions


async def test_a_skill_is_loaded_on_demand_and_stays_loaded_after_a_restart(registry, tmp_path):
    script = (call("load_skill", name="nope"), call("load_skill", name="greeting"), call("post"), "Done.")
    first = Agent.create(model=(model := steps(*script)), skills=registry, store=tmp_path / "s.db")
    waiting = await first.run("Hi")
    assert "Greets people" in model.requests[0].instructions
    assert "warmly" not in model.requests[0].instructions
    assert ["post" in {spec.name for spec in request.tools} for request in model.requests] == [
        False,
        False,
        True,
    ]
    assert [each.is_error for each in results(model)] == [True, False]
    assert "Say {{MODEL}} warmly." in results(model)[1].text

    second = Agent.create(model=(model := steps(*script)), skills=registry, store=tmp_path / "s.db")
    await second.approve(waiting.pending[0].id, approver_id="ops")
    assert (await second.continue_run(waiting.run_id)).warnings == []
    assert results(model)[-1].text == "posted!"


async def test_a_skill_loaded_beside_a_waiting_call_is_no_change_of_tools(registry):
    def wave() -> str:
        """Wave."""
        return "waved"

    model = steps([call("load_skill", name="greeting"), call("wave")], "Done.")
    agent = Agent.create(model=model, skills=registry, tools=[wave])
    waiting = await agent.run("Hi")
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    done = await agent.continue_run(waiting.run_id)
    assert (done.text, done.warnings) == ("Done.", [])


async def test_a_loaded_skill_outlasts_compaction(registry):
    counter = itertools.count()
    model = ScriptedModel(
        lambda _: "x" * 900 if next(counter) else call("load_skill", name="greeting"), context_window=1000
    )
    agent = Agent.create(model=model, skills=registry)
    for _ in range(8):
        await agent.run("More", session_id="s")
    assert "warmly" in model.requests[-1].instructions
    assert "greet" in {spec.name for spec in model.requests[-1].tools}


async def test_new_tools_under_bound_reasoning_get_the_history_as_text(registry):
    model = ScriptedModel([call("load_skill", name="greeting"), "Done."])
    model.accepts_rewrite = lambda messages: len(messages) < 2
    await Agent.create(model=model, skills=registry).run("Greet Ann")
    (digest,) = model.requests[1].messages
    assert "Greet Ann" in digest.text
    assert "warmly" in model.requests[1].instructions


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
async def test_a_skills_script_runs_only_through_the_gate_and_the_sandbox(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = (
        call("run_skill_script", skill="greeting", path="scripts/try.py", arguments=["out.txt"]),
        "Done.",
    )
    skill = load_skill(folder, load_tools=False)
    assert (await Agent.create(model=steps(*script), skills=[skill]).run("Go")).status == "waiting"
    assert not (tmp_path / "out.txt").exists()

    await Agent.create(model=(model := steps(*script)), skills=[skill], policy=Policy.allow_all()).run("Go")
    outcome = json.loads(results(model)[0].text)
    assert ((tmp_path / "out.txt").read_text(), outcome["stdout"], outcome["exit_status"]) == (
        "made",
        "wrote\n",
        1,
    )
    assert "import sys" in (folder / "scripts/try.py").read_text()
