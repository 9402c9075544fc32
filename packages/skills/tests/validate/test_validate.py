import json
import subprocess
import sys
from pathlib import Path

import pytest
import skills_ref
import yaml

from handrail_skills import validate_skill
from support.skill_folders import command, leaves_mark, write_skill


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return command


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
    assert run("new", "skills/pdf-forms", "--description", description).status == 0
    assert run("validate", "skills").status == 0
    assert run("list").stdout == f"pdf-forms  {description}\n"
    assert [row["name"] for row in json.loads(run("--json", "search", "form", "skills").stdout)] == [
        "pdf-forms"
    ]
    (tmp_path / "empty").mkdir()
    assert run("search", "form", "--json", "empty").stdout == "[]\n"
    assert run("list", "--typo").status == 2
    assert "already exists" in run("new", "skills/pdf-forms").stderr
    assert "Use 'my-skill'" in json.loads(run("new", "My Skill", "--json").stdout)["error"]
    assert not (tmp_path / "My Skill").exists()


def test_validate_prints_path_line_problem_and_fix_and_exits_1(run, tmp_path):
    write_skill(tmp_path / "skills/a", name="b")
    (tmp_path / "empty").mkdir()
    done = run("validate", "skills")
    assert done.status == 1
    assert done.stdout == (
        "skills/a/SKILL.md:2: The name 'b' is not the folder's, 'a'. Rename one to match."
        " [error: name-folder]\n"
    )
    done = run("validate", "skills/a/SKILL.md", "empty", "typo", "--json")
    assert [(row["path"], row["line"]) for row in json.loads(done.stdout)] == [
        ("skills/a/SKILL.md", 2),
        ("empty/SKILL.md", 1),
        ("typo", 1),
    ]
    assert run("list", "typo").status == 1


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


def test_the_keys_of_claude_code_are_accepted(tmp_path):
    fields = (
        "when_to_use: a\nargument-hint: '[a]'\narguments: a b\nuser-invocable: false\n"
        "disallowed-tools: Bash\n"
        "model: inherit\neffort: low\ncontext: fork\nagent: Plan\nhooks: {}\npaths: ['*.py']\nshell: bash"
    )
    assert validate_skill(write_skill(tmp_path / "a", fields)) == []


def test_only_errors_fail_and_a_rule_can_be_ignored(tmp_path):
    write_skill(tmp_path / "a", "version: 1")
    assert command("validate", tmp_path).stdout.endswith(" [warning: unknown-key]\n")
    assert [command("validate", tmp_path, *flag).status for flag in ([], ["--strict"])] == [0, 1]
    write_skill(tmp_path / "b", "disable-model-invokation: true", name="c")
    assert command("validate", "--ignore", "name-folder", tmp_path).status == 1
    ignored = ("--ignore", "name-folder,misspelt-key", "--ignore", "unknown-key")
    assert command("validate", tmp_path, "--strict", *ignored)[:2] == (0, "")
    assert command("validate", tmp_path, "--ignore", "typo").status == 2


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"tools.py": "x = 1\ndef f(:"}, ("tools.py", 2)),
        ({"tools.py": "return"}, ("tools.py", 1)),
        ({"tools.py": "x = '\0'"}, ("tools.py", 1)),
        (
            {"tools.py": "import lib.a", "lib/a.py": "from . import b", "lib/b.py": "(", "c.py": "("},
            ("b.py", 1),
        ),
    ],
)
def test_code_that_cannot_be_compiled_is_an_error(tmp_path, files, place):
    [problem] = validate_skill(write_skill(tmp_path / "a", files=files))
    assert (problem.path.name, problem.line, problem.rule) == (*place, "python-syntax")


def test_two_skills_of_one_name_are_an_error_and_a_nested_sample_a_warning(tmp_path):
    for path in ("eu/course", "eu/course/samples/pay", "eu/pay", "us/pay"):
        write_skill(tmp_path / path)
    nested = command("validate", tmp_path / "eu", tmp_path / "eu/pay/SKILL.md")
    assert (nested.status, nested.stdout.count("\n"), "nested-skill" in nested.stdout) == (0, 1, True)
    for roots in ([tmp_path], [tmp_path / "eu/pay/SKILL.md", tmp_path / "us/pay/SKILL.md"]):
        done = command("validate", *roots)
        assert (done.status, done.stdout.count("[error: duplicate-name]")) == (1, 1)


@pytest.mark.parametrize(
    "text",
    ["a\u200bb", "a\u202eb", "a\U000e0041b", "a\ufeffb", "a\u200db", "😀\ufe0f\ufe01", "a\x1b[8m"],
    ids=ascii,
)
def test_hidden_characters_are_an_error_wherever_a_model_reads(tmp_path, text):
    folder = write_skill(tmp_path / "a", description=text, body=f"One\n{text}", files={"b.md": text})
    found = [(p.path.name, p.line) for p in validate_skill(folder) if p.rule == "hidden-characters"]
    assert found == [("SKILL.md", 3), ("SKILL.md", 6), ("b.md", 1)]
    escaped = write_skill(tmp_path / "c", description='"' + ascii(text)[1:-1] + '"')
    assert [(p.line, p.severity) for p in validate_skill(escaped)] == [(3, "error")]


def test_emoji_and_scripts_that_need_joiners_are_not_hidden_text(tmp_path):
    body = "⚠\ufe0f 👩🏽\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 می\u200cخواهم क्\u200dष"
    assert validate_skill(write_skill(tmp_path / "a", body=body)) == []


def test_the_pre_commit_hooks_pass_good_skills_and_stop_a_bad_one(tmp_path, monkeypatch, pytestconfig):
    hooks = yaml.safe_load((pytestconfig.rootpath / ".pre-commit-hooks.yaml").read_text())
    lines = [[*hook["entry"].split()[1:], *hook.get("args", ())] for hook in hooks]
    monkeypatch.chdir(tmp_path)
    write_skill(tmp_path / "skills/a")
    command("lock", "skills")
    assert [command(*line).status for line in lines] == [0, 0]
    write_skill(tmp_path / "skills/a", body="\u200b")
    assert [command(*line).status for line in lines] == [1, 1]
