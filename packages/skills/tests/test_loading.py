import sys
from types import SimpleNamespace

import pytest

from handrail_skills import (
    SkillResourceError,
    SkillSurface,
    SkillToolsError,
    compose_instructions,
    compose_middleware,
    compose_tools,
    load_skill,
    load_skills,
    load_tools_file,
    surface,
    surface_all,
)
from support.skill_folders import leaves_mark, write_skill

TOOL = "from types import SimpleNamespace as Tool\n"


def test_without_all_the_tools_are_the_objects_with_a_name_and_a_description(tmp_path):
    source = """
        class Base:
            name, description = "base", "A class is no tool"
        class Proxy:
            def __getattr__(self, name): raise RuntimeError("outside a request")
        tool = alias = Base()
        _private, guard, request = Base(), Base(), Proxy()
        middleware = [guard]
        def plain(): ...
    """
    skill = load_skill(write_skill(tmp_path, files={"tools.py": source}))
    assert [type(each).__name__ for each in (*skill.tools, *skill.middleware)] == ["Base", "Base"]
    assert skill.tools != skill.middleware


def test_all_names_the_tools_whatever_they_are(tmp_path):
    source = (
        TOOL
        + "__all__ = ['f', 'middleware']\nx = Tool(name='x', description='')\nf = len\nmiddleware = [abs]"
    )
    (tmp_path / "my-tools.py").write_text(source)
    assert load_tools_file(tmp_path / "my-tools.py") == ([len], [abs])
    assert load_skill(write_skill(tmp_path), tools_file="my-tools.py").tools == [len]


@pytest.mark.parametrize(
    "line",
    [
        "import helper; value = helper.VALUE",
        "from helper import VALUE as value",
        "from . import helper; value = helper.VALUE",
        "from .helper import VALUE as value",
        "import lib.deep; value = lib.deep.VALUE",
        "import lib.deep as deep; value = deep.VALUE",
        "from scripts.job import VALUE as value",
        "import importlib; value = importlib.import_module('.helper', __package__).VALUE",
        "sys.path.insert(0, os.path.dirname(__file__) + '/scripts'); from job import VALUE as value",
    ],
)
def test_each_skill_imports_its_own_siblings_at_load_and_at_call_time(tmp_path, monkeypatch, line):
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = f"import os, sys\n__all__ = ['f']\n{line}\nold = value\ndef f(): {line}; return old, value"
    shared = {"tools.py": source, "lib/__init__.py": "", "lib/deep.py": "from helper import VALUE"}
    shared["scripts/job.py"] = "from lib.deep import VALUE"
    skills = load_skills(
        write_skill(tmp_path / n, files={**shared, "helper.py": f"VALUE = {n!r}"}) for n in "ab"
    )
    assert [skill.tools[0]() for skill in skills] == [("a", "a"), ("b", "b")]
    assert not {"tools", "helper", "lib", "job"} & sys.modules.keys()
    assert not list(tmp_path.rglob("__pycache__"))


def test_a_tools_file_is_an_ordinary_module(tmp_path):
    source = """
        from __future__ import annotations
        import dataclasses, json, pickle, typing, pydantic
        __all__ = ["f"]
        @dataclasses.dataclass
        class Order:
            id: int
        class Reply(pydantic.BaseModel):
            order: Order
        def f() -> Reply:
            return json.dumps(pickle.loads(pickle.dumps(Reply(order={"id": "1"}))).order.id)
    """
    [tool] = load_skill(write_skill(tmp_path, files={"tools.py": source, "json/data.py": ""})).tools
    assert tool() == "1"


def test_loading_again_sees_edits_and_load_tools_false_runs_nothing(tmp_path):
    mark = tmp_path / "ran"
    source = leaves_mark(mark) + "from helper import f\n__all__ = ['f']"
    for value in (1, 2):
        folder = write_skill(
            tmp_path / "a", files={"tools.py": source, "helper.py": f"def f(): return {value}"}
        )
        assert load_skill(folder).tools[0]() == value
    mark.unlink()
    assert (load_skill(folder, load_tools=False).tools, mark.exists()) == ([], False)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\nimport no_such_library", r"tools.py:2: .*no_such_library"),
        ("def (", r"tools.py:1: .*SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("__all__ = ['gone']", "'gone'"),
        ("middleware = len", "not a list"),
    ],
)
def test_a_failing_import_names_the_skill(tmp_path, source, cause):
    with pytest.raises(SkillToolsError, match=f"Skill 'refunds'.*{cause}"):
        load_skill(write_skill(tmp_path, name="refunds", files={"tools.py": source}))


def test_a_tools_file_that_gives_nothing_is_pointed_out(tmp_path):
    folder = write_skill(tmp_path / "a", files={"tools.py": "def f(): ..."})
    assert "__all__" in load_skill(folder).warnings[0]
    assert "no such tools file" in load_skill(folder, tools_file="typo.py").warnings[0]
    with pytest.raises(SkillToolsError, match="outside"):
        load_skill(folder, tools_file="../tools.py")


@pytest.fixture
def skill(tmp_path):
    listed = ["NOTES.md", "assets/logo.png", "references/deep/a.md", "resources/b.md", "scripts/tools.py"]
    unlisted = ["tools.py", ".env", "node_modules/x.js", "scripts/__pycache__/x.pyc", "inner/c.md"]
    folder = write_skill(tmp_path / "a", files=dict.fromkeys(listed + unlisted, "\ufefftext"))
    write_skill(folder / "inner")
    (folder / "assets/logo.png").write_bytes(b"\x89PNG")
    (tmp_path / "secret").write_text("secret")
    for link, target in {"out": "../secret", "up": "..", "env": ".env", "same": "NOTES.md"}.items():
        (folder / link).symlink_to(target)
    return load_skill(folder, load_tools=False)


def test_resources_are_the_visible_files_short_of_a_nested_skill(skill):
    files = [
        "NOTES.md",
        "assets/logo.png",
        "references/deep/a.md",
        "resources/b.md",
        "same",
        "scripts/tools.py",
    ]
    assert surface(skill) == SkillSurface("a", "Does a thing", 6, [], files)
    assert [resource.path for resource in skill.resources] == [skill.dir / name for name in files]
    assert {skill.read_resource(path) for path in ("./NOTES.md", "same", r"references\deep\a.md")} == {"text"}


@pytest.mark.parametrize(
    "path",
    [
        "../secret",
        "resources/../NOTES.md",
        "out",
        "up/secret",
        ".env",
        "env",
        "inner/c.md",
        "",
        "a\0",
        "\ud800",
    ],
)
def test_no_other_path_is_read(skill, path):
    with pytest.raises(SkillResourceError):
        skill.read_resource(path)


def test_a_resource_that_cannot_be_given_says_why(skill):
    (skill.dir / "NOTES.md").unlink()
    (skill.dir / "NOTES.md").symlink_to("../secret")
    (skill.dir / "resources/b.md").write_bytes(b"x" * 10_000_001)
    for path, cause in {
        "NOTES.md": "outside",
        skill.dir.parent / "secret": "outside",
        "assets/logo.png": "binary",
        "a.md": "references/deep/a.md",
        "resources/b.md": "limit",
    }.items():
        with pytest.raises(SkillResourceError, match=cause):
            skill.read_resource(path)


def test_composing_puts_the_agent_first_then_the_earlier_skill(tmp_path, caplog):
    source = TOOL + "x, y = (Tool(name=n, description={0!r}) for n in 'xy')\nmiddleware = [{0!r}]"
    skills = load_skills(
        write_skill(tmp_path / n, body=n * 3, files={"tools.py": source.format(n)}) for n in "ab"
    )
    own = SimpleNamespace(name="x", description="own")
    assert compose_instructions("Be kind.", skills) == "Be kind.\n\n# Skill: a\n\naaa\n\n# Skill: b\n\nbbb"
    assert compose_middleware(["own"], skills) == ["own", "a", "b"]
    assert [(t.name, t.description) for t in compose_tools([own], skills)] == [("x", "own"), ("y", "a")]
    assert len(caplog.messages) == 3
    assert caplog.messages[2].startswith("Tool 'y' of skill 'b' is left out: skill 'a'")
    assert [each.tool_names for each in surface_all(skills)] == [["x", "y"]] * 2
