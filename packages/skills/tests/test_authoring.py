import json
import subprocess
import sys
from pathlib import Path

import pytest
import skills_ref

from handrail_skills import validate_skill
from support.skill_folders import leaves_mark, write_skill


@pytest.fixture
def run(tmp_path):
    def run(*args):
        command = [Path(sys.executable).with_name("handrail-skills"), *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_valid_skill_has_no_problems_and_lengths_count_characters(tmp_path):
    fields = "trigger: a\nskip: b\nappliesTo: [c]\nallowed-tools: Read\ncompatibility: " + "界" * 500
    assert validate_skill(write_skill(tmp_path / ("é" * 64), fields, description="界" * 1024)) == []


@pytest.mark.parametrize(
    ("folder", "parts", "line", "word"),
    [
        ("Notes", {}, 2, "lowercase"),
        ("my_notes", {}, 2, "Use 'my-notes'"),
        ("a--b", {}, 2, "hyphen"),
        ("a-", {}, 2, "hyphen"),
        ("a" * 65, {}, 2, "64"),
        ("a", {"name": "b"}, 2, "folder"),
        ("a", {"description": "x" * 1025}, 3, "1024"),
        ("a", {"description": "Use when: asked"}, 3, "YAML"),
        ("a", {"description": "''"}, 3, "missing"),
        ("a", {"fields": "compatibility: " + "x" * 501}, 4, "500"),
        ("a", {"fields": "compatibility:"}, 4, "empty"),
        ("a", {"fields": "version: 1"}, 4, "metadata"),
        ("a", {"fields": "licence: MIT"}, 4, "Spell it 'license'"),
    ],
)
def test_each_rule_of_the_spec_is_reported_at_its_line(tmp_path, folder, parts, line, word):
    [problem] = validate_skill(write_skill(tmp_path / folder, **parts))
    assert (problem.path, problem.line) == (tmp_path / folder / "SKILL.md", line)
    assert word in problem


BODY = """[a](a%20b.md#top) [b](<a b.md>) [c](//example.com) [d](#top) [e](mailto:a@example.com) [f](.)
`[code](no.md)
span` then [g](gone.md) and
![h](gone.png) and [i][ref]

```
[code](no.md)
```

| x |
| - |
| [j](../b/SKILL.md) |

- [k](out)
  [l](file:///notes.md) <img src="lost.png"> <!-- <a href="no.md"> -->

[ref]: references/gone.md
"""


def test_links_to_missing_or_outside_files_are_reported_at_their_lines(tmp_path):
    folder = write_skill(tmp_path / "a", body=BODY, files={"a b.md": ""})
    (folder / "out").symlink_to(write_skill(tmp_path / "b"))
    assert [(p.line, p.message.split("'")[1], "outside" in p.message) for p in validate_skill(folder)] == [
        (7, "gone.md", False),
        (8, "gone.png", False),
        (8, "references/gone.md", False),
        (16, "../b/SKILL.md", True),
        (18, "out", True),
        (19, "file:///notes.md", True),
        (19, "lost.png", False),
    ]


def test_a_new_skill_is_valid_listed_and_found_and_never_overwritten(run, tmp_path):
    description = "Fill forms. Use when: it's #1"
    assert run("new", "skills/pdf-forms", "--description", description).returncode == 0
    assert run("validate", "skills").returncode == 0
    assert run("list").stdout == f"pdf-forms  {description}\n"
    assert [row["name"] for row in json.loads(run("--json", "search", "form", "skills").stdout)] == [
        "pdf-forms"
    ]
    (tmp_path / "empty").mkdir()
    assert run("search", "form", "--json", "empty").stdout == "[]\n"
    assert run("list", "--typo").returncode == 2
    assert "already exists" in run("new", "skills/pdf-forms").stderr
    assert "Use 'my-skill'" in json.loads(run("new", "My Skill", "--json").stdout)["error"]
    assert not (tmp_path / "My Skill").exists()


def test_validate_prints_path_line_problem_and_fix_and_exits_1(run, tmp_path):
    write_skill(tmp_path / "skills/a", name="b")
    (tmp_path / "empty").mkdir()
    done = run("validate", "skills")
    assert done.returncode == 1
    assert done.stdout == "skills/a/SKILL.md:2: The name 'b' is not the folder's, 'a'. Rename one to match.\n"
    done = run("validate", "skills/a/SKILL.md", "empty", "typo", "--json")
    assert [(row["path"], row["line"]) for row in json.loads(done.stdout)] == [
        ("skills/a/SKILL.md", 2),
        ("empty/SKILL.md", 1),
        ("typo", 1),
    ]
    assert run("list", "typo").returncode == 1


def test_show_gives_the_surface_without_running_code_or_steering_the_terminal(run, tmp_path):
    source = leaves_mark(tmp_path / "ran") + "@tool(x=1)\ndef pay(): ...\n@functools.cache\ndef rate(): ..."
    write_skill(tmp_path / "skills/a", description=r'"Red \e[31m"', files={"tools.py": source, "b.md": ""})
    shown = json.loads(run("show", "skills/a", "--json").stdout)
    assert (shown["tool_names"], shown["resource_names"], shown["instructions_chars"]) == (
        ["pay"],
        ["b.md"],
        6,
    )
    assert "description: Red \\x1b[31m\n" in run("show", "a", "skills").stdout
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("file", "source", "valid"),
    [
        ("SKILL.md", "---\nname: a\ndescription: b\ndisable-model-invocation: true\n---\n", True),
        ("SKILL.md", "\ufeff---\nname: a\ndescription: b\n---\n", True),
        ("SKILL.md", '---\nname: a\ndescription: "a --- b"\n---\n', True),
        ("SKILL.md", "---\nname: a\ndescription: See #b\n---\n", False),
        ("skill.md", "---\nname: a\ndescription: b\n---\n", False),
        ("SKILL.md", "---\nname: a\ndescription: b\ncompatibility:\n---\n", False),
    ],
)
def test_the_documented_differences_from_skills_ref_hold(tmp_path, file, source, valid):
    folder = tmp_path / "a"
    folder.mkdir()
    (folder / file).write_text(source, encoding="utf-8")
    assert (not validate_skill(folder), not skills_ref.validate(folder)) == (valid, not valid)


def test_a_command_works_with_its_output_closed(tmp_path):
    words = ["sh", "-c", '"$0" new notes >&-', Path(sys.executable).with_name("handrail-skills")]
    subprocess.run(words, cwd=tmp_path, check=True)
    assert validate_skill(tmp_path / "notes") == []
