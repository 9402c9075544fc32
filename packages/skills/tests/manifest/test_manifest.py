import pickle

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from handrail_skills import SkillManifestError, load_skill, parse_skill_manifest

BASE = "name: notes\ndescription: Take notes\n"


def parse(fields):
    return parse_skill_manifest(f"---\n{fields}\n---\nBody\n")[0]


@pytest.fixture
def load(tmp_path):
    def load(fields):
        (tmp_path / "SKILL.md").write_text(f"---\n{fields}\n---\nBody\n", encoding="utf-8")
        return load_skill(tmp_path)

    return load


def test_every_field_is_read_and_other_keys_are_kept():
    manifest = parse(
        BASE
        + "trigger: a meeting\nskip: [a diary, a blog]\nappliesTo: '*.{md,txt}, docs'\nlicense: MIT # ok\n"
        "compatibility: Needs git\nallowed-tools: [Read]\ndisable-model-invocation: yes\n"
        "metadata: {v: 1.10, n: 007, on: no, public: false, gone: ~}\nargument-hint: '[x]'\nversion: 2.0"
    )
    assert manifest.model_dump() == {
        "name": "notes",
        "description": "Take notes",
        "trigger": "a meeting",
        "skip": "a diary; a blog",
        "applies_to": ["*.{md,txt}", "docs"],
        "license": "MIT",
        "compatibility": "Needs git",
        "allowed_tools": ["Read"],
        "disable_model_invocation": True,
        "metadata": {"v": "1.10", "n": "007", "on": "no", "public": False, "gone": None},
        "argument-hint": "[x]",
        "version": "2.0",
    }


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *(
            (text, text)
            for text in (
                "Use when: tests pass",
                "Ends with a colon:",
                "**Bold** start",
                "*Star start",
                "!important thing",
                "!!python/object/apply:os.getcwd []",
                "% of the time",
                "- a dash",
                "> quoted on one line",
                "[WIP]",
                "[TODO: fill in]",
                "{{placeholder}}",
                "&Co tools for #1",
                '"Fast" search',
                '"One" and "two"',
                '"Never closed',
                "#1 tool for issues",
                "Fix issue #12: fast",
                "日本語 🎉 post to #support now",
                "Mentions C # and more",
            )
        ),
        ("'It's here'", "It's here"),
        ('"Say "hi" first"', 'Say "hi" first'),
        (r'"Match \d in C:\Users"', r"Match \d in C:\Users"),
        ("First\n  then: second\n\n  Third", "First then: second\nThird"),
        ("First\nsecond at the margin", "First second at the margin"),
        ("First\n- one\n- two", "First - one - two"),
        ("First\n\nA second paragraph", "First\nA second paragraph"),
        ("\n  Use when: asked", "Use when: asked"),
        ("\n\tIndented by a tab", "Indented by a tab"),
        ("|\nOne\nTwo", "One\nTwo"),
        (">-\n    One\n  Two", "One Two"),
        ("Post to\n  #support now", "Post to #support now"),
        ("Post to #support\n  and wait", "Post to #support and wait"),
        ("Use when: asked\n# a comment", "Use when: asked"),
    ],
)
def test_a_description_that_yaml_refuses_or_misreads_is_taken_as_typed(load, typed, meant):
    skill = load(f"name: 笔记\ndescription: {typed}\nlicense: MIT")
    assert (skill.manifest.description, skill.manifest.license) == (meant, "MIT")
    [warning] = skill.warnings
    assert warning.startswith(f"{skill.dir / 'SKILL.md'}:3: ")
    assert warning.endswith(warning.fix)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('"Quoted" # a comment', "Quoted"),
        ("C# and F#", "C# and F#"),
        ("Plain\n# a comment", "Plain"),
        ("Plain\n  # a comment", "Plain"),
        ("# a comment\n  Plain", "Plain"),
        ("|\n  # Heading\n  ---\n  text", "# Heading\n---\ntext"),
        ("true", "true"),
        ("1.10", "1.10"),
    ],
)
def test_valid_yaml_keeps_its_meaning_without_a_warning(load, typed, meant):
    skill = load(f"name: notes\ndescription: {typed}\nlicense: MIT")
    assert (skill.manifest.description, skill.warnings) == (meant, [])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("Name: notes\nDescription: Take notes", {}),
        ("name:notes\ndescription:Take notes", {}),
        ("name：notes\ndescription：Take notes", {}),
        ("name:\u00a0notes\ndescription:\u00a0Take notes", {}),
        ("name: notes\nDescription:Take notes", {}),
        ("a stray line\n" + BASE, {}),
        (BASE + "name: notes", {}),
        (BASE + "license:MIT", {"license": "MIT"}),
        (BASE + "allowed_tools: Read", {"allowed_tools": ["Read"]}),
        (BASE + "allowed-tools: *", {"allowed_tools": ["*"]}),
        (BASE + "allowed-tools: [Read, *, 'Bash(a, b)']", {"allowed_tools": ["Read", "*", "Bash(a, b)"]}),
        (BASE + "appliesTo:\n  - *.py\n  - docs", {"applies_to": ["*.py", "docs"]}),
        (BASE + "metadata:\n\tauthor: me", {"metadata": {"author": "me"}}),
        (BASE + "metadata\n  author: me", {"metadata": {"author": "me"}}),
        (BASE + "metadata:\n  by: @me\n  tags: [a]", {"metadata": {"by": "@me", "tags": ["a"]}}),
        (BASE + "metadata: just text", {"metadata": {"value": "just text"}}),
        (BASE + "compatibility:\n  - git\n  - jq", {"compatibility": "git, jq"}),
        (BASE + "a: &x [1]\nbad: @\nb: *x", {"a": ["1"], "bad": "@", "b": ["1"]}),
        (BASE + 'a: "one\nnote: two"\nbad: @', {"a": "one note: two", "bad": "@"}),
        ("  name: notes\n  description: Take notes\n  bad: @", {"bad": "@"}),
    ],
)
def test_a_slip_in_one_field_leaves_the_others_whole(load, fields, expected):
    skill = load(fields)
    assert skill.manifest.model_dump(exclude_defaults=True) == yaml.safe_load(BASE) | expected
    assert skill.warnings


@pytest.mark.parametrize(
    "typed",
    [
        "Read Bash(git add:*, x)",
        "Read,Bash(git add:*, x)",
        "\n  - Read\n  - Bash(git add:*, x)",
        "|\n  Read\n  Bash(git add:*, x)",
        "[Read, Bash(git add:*, x)]",
        '"Read", "Bash(git add:*, x)"',
    ],
)
def test_allowed_tools_reads_the_same_in_every_form(typed):
    assert parse(f"{BASE}allowed-tools: {typed}").allowed_tools == ["Read", "Bash(git add:*, x)"]


@pytest.mark.parametrize(
    "source",
    [
        f"\n\n---\n{BASE}---\n\n    code\n",
        f"<!-- A licence -->\n---\n{BASE}---\n    code",
        f"---  \n{BASE}--- \t\n    code",
        f"---\n{BASE}...\n    code",
        f"---\n{BASE}---\n    code".replace("\n", "\r"),
    ],
)
def test_the_frontmatter_is_found_however_it_is_fenced(source):
    manifest, instructions = parse_skill_manifest(source)
    assert (manifest.description, instructions) == ("Take notes", "    code")


@pytest.mark.parametrize(
    ("fields", "line", "word"),
    [
        ("description: Take notes", 1, "'name' is missing"),
        ("name: notes\ndescription: '  '", 3, "'description' is missing"),
        ("name: notes\ndescription: []", 3, "'description' is missing"),
        ("- a list", 1, "missing"),
        (BASE + "description: Another", 4, "twice"),
        ("name: [a, b]\ndescription: x", 2, "one line"),
        ("name: notes\n  description: Take notes", 2, "one line"),
        ("name: notes\nstray\ndescription: x", 2, "one line"),
        (BASE + "disable-model-invocation: maybe", 4, "true nor false"),
        (BASE + "\n# Title\n\nThe body, up to a rule.", 3, "---"),
    ],
)
def test_an_unclear_meaning_is_refused_with_its_line(fields, line, word):
    with pytest.raises(SkillManifestError, match=word) as caught:
        parse(fields)
    assert pickle.loads(pickle.dumps(caught.value)).line == line


def test_on_disk_the_folder_stands_in_for_a_missing_name(load, tmp_path):
    skill = load("description: Take notes")
    assert skill.name == tmp_path.name
    assert "'name' is missing" in pickle.loads(pickle.dumps(skill.warnings[0])).message


def test_aliases_and_merges_work_below_the_limit():
    manifest = parse(BASE + "base: &b {a: x, c: y}\nmetadata:\n  c: z\n  <<: *b")
    assert manifest.metadata == {"a": "x", "c": "z"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("source", "word"),
    [
        pytest.param(f"---\n{BASE}x: {'y' * 64_000}\n---\n", "64,000", id="frontmatter"),
        pytest.param(f"---\n{BASE}---\n{'y' * 2_000_001}", "2,000,000", id="body"),
        pytest.param(f"---\n{BASE}{BOMB}---\n", "aliases", id="aliases"),
        pytest.param(f"---\n{BASE}bad: @\n{BOMB}---\n", "aliases", id="aliases while mending"),
        pytest.param(f"---\n{BASE}x: {'[' * 30_000}{']' * 30_000}\n---\n", "nested", id="nesting"),
        pytest.param(
            f"---\n{BASE}a0: &a0 x\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
            + "---\n",
            "nested",
            id="nesting through aliases",
        ),
    ],
)
def test_input_past_a_limit_is_refused(source, word):
    with pytest.raises(SkillManifestError, match=word):
        parse_skill_manifest(source)


@given(st.text(min_size=1).filter(str.strip), st.sampled_from([None, '"', "'", "|", ">"]), st.booleans())
def test_what_a_yaml_writer_wrote_comes_back(description, style, unicode):
    fields = yaml.safe_dump(
        {"name": "n", "description": description}, default_style=style, allow_unicode=unicode
    )
    assert parse(fields).description == yaml.safe_load(fields)["description"].strip()


WORDS = ["name:", "description:", "metadata:", "allowed-tools:", "\n", "\n", " ", " ", "a", "&a", "*a", "<<:"]


@given(st.lists(st.sampled_from([*WORDS, *"\t\0\x85\u2028:#-?|>[]{}\"'!%,"])).map("".join))
def test_any_frontmatter_gives_a_manifest_or_a_manifest_error(fields):
    try:
        assert parse(f"name: n\ndescription: d{fields}").description.startswith("d")
    except SkillManifestError as error:
        assert error.line >= 1


def test_no_break_spaces_lay_out_fields_as_spaces_do(load):
    fields = BASE + "appliesTo:\n  - billing\n  - shop\nmetadata:\n  version: 1.10"
    skill = load(fields.replace(" ", "\xa0").replace("Take\xa0notes", "Take notes"))
    assert skill.manifest == parse(fields)
    assert any("no-break spaces" in warning for warning in skill.warnings)


def test_a_no_break_space_within_a_value_is_kept(load):
    skill = load("name: notes\ndescription: |\n  Note:\xa010\xa0kg")
    assert skill.manifest.description == "Note:\xa010\xa0kg"
    assert not any("no-break spaces" in warning for warning in skill.warnings)
