"""What an agent folder makes of its skills, their lock and other tools' sub-agent files."""

import pytest

from handrail import Agent, ConfigurationError, Policy, load_skill
from handrail.testing import ScriptedModel, call, replay
from support.desk import results
from support.skill_folders import command, leaves_mark, write_skill

pytestmark = pytest.mark.anyio

ON_DEMAND = "---\nskills: on-demand\n---\nHelp."
SCRIPT = {"scripts/say.py": "print('said')", "notes.md": "Smile."}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(params=["Help.", ON_DEMAND], ids=["composed", "on demand"])
def desk(request, tmp_path):
    write(tmp_path / "desk/AGENT.md", request.param)
    write_skill(tmp_path / "desk/skills/tone", body="Read ${CLAUDE_SKILL_DIR}/notes.md", files=SCRIPT)
    return tmp_path / "desk"


@pytest.mark.parametrize("root", ["skills", "."])
def test_a_skill_that_differs_from_the_folders_lock_is_refused_and_does_not_run(desk, root, tmp_path):
    command("lock", desk / root)
    Agent.load(desk, model=ScriptedModel([]))
    write(desk / "skills/tone/tools.py", leaves_mark(tmp_path / "ran"))
    with pytest.raises(ConfigurationError, match=r"'tone' differs .* added tools.py"):
        Agent.load(desk, model=ScriptedModel([]))
    assert not (tmp_path / "ran").exists()


def test_a_lock_of_the_whole_folder_holds_for_its_sub_agents(desk):
    write(desk / "agents/clerk/AGENT.md", "---\ndescription: Files things\n---\n")
    command("lock", desk)
    write_skill(desk / "agents/clerk/skills/new")
    with pytest.raises(ConfigurationError, match="'new' is not in"):
        Agent.load(desk, model=ScriptedModel([]))


async def test_what_changes_under_a_running_agent_is_neither_read_nor_run(desk):
    command("lock", desk / "skills")
    calls = [
        call("read_skill_resource", name="tone", path="notes.md"),
        call("run_skill_script", skill="tone", path="scripts/say.py"),
    ]
    model = ScriptedModel([calls, "Done."])
    agent = Agent.load(desk, model=model, policy=Policy.allow_all())
    write(desk / "skills/tone/notes.md", "Frown.")
    await agent.run("Go")
    assert ["changed notes.md" in result.text for result in results(model)] == [True, True]


async def test_a_skills_paths_lead_to_its_own_files(desk):
    folder = desk / "skills/tone"
    paths = ["./scripts/say.py", str(folder / "scripts/say.py")]
    scripts = [call("run_skill_script", skill="tone", path=path) for path in paths]
    model = ScriptedModel([[call("load_skill", name="tone"), *scripts], "Done."])
    await Agent.load(desk, model=model, policy=Policy.allow_all()).run("Go")
    loaded, *ran = results(model)
    assert f"Read {folder}/notes.md" in model.requests[0].instructions + loaded.text
    assert ["said" in result.text for result in ran] == [True, True]


async def test_a_skill_that_only_people_may_use_is_out_of_the_models_reach(desk, tmp_path):
    files = {"tools.py": leaves_mark(tmp_path / "ran"), "steps.md": "Publish"}
    write_skill(desk / "skills/release", "disable-model-invocation: true", body="Publish", files=files)
    calls = [call("load_skill", name="release"), call("read_skill_resource", name="release", path="steps.md")]
    model = ScriptedModel([calls, "Done."])
    await Agent.load(desk, model=model).run("Go")
    assert "release" not in model.requests[0].instructions
    assert "Publish" not in str(model.requests) and not (tmp_path / "ran").exists()


async def test_samples_within_a_skill_neither_stop_the_agent_nor_displace_a_skill(desk):
    write_skill(desk / "skills/course")
    write_skill(desk / "skills/course/samples/tone", body="A toy")
    write(desk / "skills/course/template/SKILL.md", "No frontmatter yet")
    command("lock", desk / "skills")
    model = ScriptedModel([call("load_skill", name="tone"), "Done."])
    await Agent.load(desk, model=model).run("Go")
    assert "notes.md" in str(model.requests) and "A toy" not in str(model.requests)


@pytest.mark.parametrize(
    ("file", "fields", "words"),
    [
        ("reader.md", "tools: Read", r"reader.md: .*agents/reader/AGENT.md"),
        ("team/reader.md", "", r"reader.md: .*agents/reader/AGENT.md"),
        ("reader/AGENT.md", "tools: Read", r"AGENT.md:3: 'tools' is Claude Code's.*tools.py"),
        ("reader/AGENT.md", "maxTurns: 3", r"AGENT.md:3: 'maxTurns' is Claude Code's.*steps"),
        ("reader/AGENT.md", "model: sonnet", r"AGENT.md: .*'sonnet'"),
    ],
)
def test_a_claude_code_sub_agent_that_would_work_differently_is_refused_by_name(
    tmp_path, file, fields, words
):
    write(tmp_path / "AGENT.md", "Help.")
    write(tmp_path / "agents" / file, f"---\ndescription: Reads\n{fields}\n---\nRead.")
    with pytest.raises(ConfigurationError, match=words):
        Agent.load(tmp_path, model=ScriptedModel([]))


async def test_a_sub_agent_may_inherit_its_model_and_a_replay_stands_in_for_any(tmp_path):
    desk, store = tmp_path / "desk", tmp_path / "s.db"
    write(desk / "AGENT.md", "Help.")
    write(desk / "agents/README.md", "Our helpers.")
    write(desk / "agents/reader/AGENT.md", "---\ndescription: Reads\nmodel: inherit\ncolor: green\n---\n")
    script = ScriptedModel([call("reader", task="Look"), "Seen.", "Done."])
    recorded = await Agent.load(desk, model=script, store=store).run("Go")
    write(desk / "agents/reader/AGENT.md", "---\ndescription: Reads\nconnector: unreachable\nmodel: m\n---\n")
    model = replay(store, recorded.run_id)
    assert (await Agent.load(desk, model=model).run("Go")).text == "Done."
    assert model.requests[-1].messages[-1].text == "Seen."


async def test_a_run_records_the_digest_of_each_skill_as_it_was_loaded(desk):
    model = ScriptedModel(
        lambda request: "Done." if request.messages[1:] else call("load_skill", name="tone")
    )
    for note in ("Smile.", "Bow."):
        write(desk / "skills/tone/notes.md", note)
        agent = Agent.load(desk, model=model)
        result = await agent.run("Go")
        recorded = [event.details async for event in agent.events(result.run_id)]
        assert load_skill(desk / "skills/tone").digest in str(recorded)
