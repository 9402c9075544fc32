"""The functions that conditions get for paths and shell commands."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail_action_kernel import ActionKernel, Policy, Tool
from support.decide import decide, holds


@pytest.fixture
def project(tmp_path, monkeypatch):
    for folder in ("work/deep/er", "workshop", "home"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "work/out").symlink_to(tmp_path / "workshop")
    (tmp_path / "work/dangling").symlink_to(tmp_path / "missing")
    (tmp_path / "work/short").symlink_to(tmp_path / "work/deep/er")
    (tmp_path / "way-in").symlink_to(tmp_path / "work")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path


@pytest.mark.parametrize("path", ["work", "work/new/file", "./work//a", "work/deep/../a", "way-in/a"])
def test_a_path_below_the_folder_is_inside(project, path):
    assert holds("inside(inputs.path, 'work/')", path=path) is True
    assert holds("inside(inputs.path, ['other', 'work'])", path=str(project / path)) is True


@pytest.mark.parametrize("path", ["work/../x", "workshop/a", "work/out/a", "work/dangling", "/work/a", ""])
def test_dots_links_and_a_shared_prefix_lead_outside(project, path):
    assert holds("inside(inputs.path, 'work')", path=path) is False


def test_a_path_that_tools_read_in_two_ways_is_denied(project):
    assert "two ways" in holds("inside(inputs.path, 'work')", path="work/short/../../x")


def test_a_tilde_is_the_home_folder(project):
    assert holds("inside(inputs.path, 'work')", root="work", path="~/a") is False
    assert holds("inside(inputs.path, '~/notes')", path="home/notes/a") is True


def test_relative_paths_start_at_the_root(project):
    assert holds("inside(inputs.path, '.')", root="work", path=str(project / "workshop")) is False
    assert holds("real_path(inputs.path).endsWith('/workshop/a')", root="work", path="out/a") is True


def test_a_path_longer_than_any_real_one_is_denied(project):
    assert "4,096" in holds("inside(inputs.path, 'work')", path="work/" + "a/" * 3000)


def test_a_secret_is_known_by_its_name_or_by_where_it_leads(project):
    (project / "alias").symlink_to("work/tls.key")
    names = [".env", "work/.ssh/config", "alias", "--file=.env", ".env.example", "id_rsa.pub", "work/env.py"]
    assert [name for name in names if holds("is_secret(inputs.path)", path=name) is True] == names[:4]
    assert holds("is_secret(inputs.path)", path="~/.docker/config.json") is True
    assert holds("is_secret(inputs.paths)", paths=["a", 1, None, ".env"]) is True
    assert holds("is_secret(inputs.path)", root="site.env/app", path="main.py") is False


LISTED = "only_runs(inputs.command, ['ls', 'git status'])"


@pytest.mark.parametrize(
    "command",
    [
        "ls",
        "  ls -la 'a b' \"c;d\" *.py\n",
        "'l's",
        "ls '$(touch x)' \"\\$HOME\" a\\;b",
        "git status --short && ls | ls; ls",
        "ls 2>&1",
        "ls 2>/dev/null || ls",
        ["git", "status", "; touch x"],
    ],
)
def test_a_line_of_listed_commands_passes(command):
    assert holds(LISTED, command=command) is True


@pytest.mark.parametrize(
    "command",
    [
        *(f"ls{joint}touch x" for joint in (" && ", ";", " || ", "|", " & ", "\n", " |& ", " #\n")),
        *(f"ls {redirect}x" for redirect in (">", ">> ", "2>", "&>", "<", ">/dev/null", "2>&1", ">|", "<<")),
        "ls $(touch x)",
        'ls "$(touch x)"',
        "ls `touch x`",
        'ls "`touch x`"',
        "ls <(touch x)",
        "ls $HOME",
        "ls {a,b}",
        "ls $'\\''; touch x; #'",
        "ls #'\ntouch x\n#'",
        'ls "$\\\n(touch x)"',
        "ls 'open",
        "ls &",
        "ls\rx",
        "PATH=. ls",
        "(ls)",
        "lsof",
        "./ls",
        "git",
        "git -c a=b status",
        "",
        ["ls; touch x"],
    ],
)
def test_nothing_rides_on_a_listed_prefix(command):
    assert holds(LISTED, command=command) is False


PIECES = [*" \n;&|<>()'\"\\`$#{}*=!", "ls", "ls ", "other", " other", "&&", "$(", "2>&1", ">/dev/null"]
ONLY_LS = "rules: [{when: \"only_runs(inputs.command, 'ls')\", decision: allow}]"


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_bash_runs_nothing_else_for_a_line_that_passes(tmp_path):
    policy, passed = Policy.from_yaml(ONLY_LS), []

    @settings(max_examples=600)
    @given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
    def check(rest):
        if decide(policy, "sh", {"command": f"ls {rest}"}).verdict == "allow":
            passed.append(rest)
            script = f"ls() {{ :; }}; command_not_found_handle() {{ : > ran; }}\nls {rest}"
            subprocess.run(
                [shutil.which("bash"), "-c", script], cwd=tmp_path, env={"PATH": "none"}, capture_output=True
            )
            assert os.listdir(tmp_path) == []

    check()
    assert len(passed) > 30


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("git push --force", True),
        ("ls && /usr/bin/git -C a push origin --force", True),
        ("A=1 sudo -u b git push --force", True),
        ('echo "it\'s $(git push --force)"', True),
        ("if true; then git push --force; fi", True),
        ("bash -c 'cd a; git push --force'", True),
        ("> log git push \\\n --force", True),
        ("cat <<EOF\n`git push --force`\nEOF", True),
        ("bash <<'EOF'\ngit push --force\nEOF", True),
        ("echo 'git push --force' | sh", True),
        ("cat <<'EOF'\ntext\nEOF\ngit push --force", True),
        ("timeout -s 9 5 env -u A B=1 xargs -n 1 git push --force", True),
        ("find . -exec git push --force \\;", True),
        ("ssh -p 22 host 'git push --force'", True),
        ("cat <<'EOF'\ngit push --force\n`git push --force`\nEOF", False),
        ("cat <<-EOF\n\tgit push --force\n\tEOF", False),
        ("git commit -m \"$(cat <<'EOF'\nIt's not (git push --force)\nEOF\n)\"", False),
        ("ls # git push --force", False),
        ("xargs grep -l git push --force", False),
        ("git push", False),
        ("git push; echo --force", False),
        ("echo git push --force", False),
        ('git commit -m "git push --force"', False),
    ],
)
def test_a_named_command_is_found_wherever_it_would_run(command, found):
    assert holds("may_run(inputs.command, ['git push --force'])", command=command) is found


@pytest.mark.parametrize(
    ("command", "named", "found"),
    [
        ("git push -uf origin", "git push -f", True),
        ("rm -f -r a", "rm -rf", True),
        ("rm -vfr a", "rm -rf", True),
        ("rm -f a", "rm -rf", False),
        ("git push --follow-tags", "git push -f", False),
        ("find . -depth -ls", "find -delete", False),
    ],
)
def test_joined_short_options_count_one_by_one(command, named, found):
    assert holds(f"may_run(inputs.command, '{named}')", command=command) is found


@pytest.mark.parametrize("opener", ["$(", "sudo ", '"$(', "eval "])
def test_a_command_nested_past_the_limit_is_denied(opener):
    assert "32 levels" in holds("may_run(inputs.command, 'rm')", command=opener * 1000 + "ls")


def test_a_lines_words_come_without_quotes():
    assert holds("shell_words(inputs.c) == ['cat', 'a b', '.env', 'x']", c="cat 'a b' .e\"nv\" >x") is True


@pytest.mark.anyio
async def test_a_chained_command_creates_nothing(tmp_path):
    def run(inputs, ctx):
        return subprocess.run(inputs["command"], shell=True, cwd=tmp_path).returncode

    kernel = ActionKernel(Policy.from_yaml(ONLY_LS))
    shell = Tool(name="sh", undeclared=True, execute=run)
    actions = [await kernel.call(shell, {"command": c}, proposed_by="a") for c in ("ls", "ls && touch x")]
    await kernel.aclose()
    assert [action.phase for action in actions] == ["completed", "rejected"]
    assert os.listdir(tmp_path) == []
