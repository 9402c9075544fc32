"""The ready tools: read, list and write a file, and run a listed command."""

import json
import os
import re

import pytest

from handrail_action_kernel import (
    ActionKernel,
    Policy,
    Sandbox,
    command_tool,
    list_files,
    read_file,
    write_file,
)
from support.sandboxes import call, payload, write

pytestmark = pytest.mark.anyio


async def test_a_written_file_is_listed_and_read_back(root):
    sandbox, text = Sandbox(root), "naïve\r\nline\n"
    payload(await call(sandbox, write_file, {"path": "new folder/a.txt", "content": text}))

    assert payload(await call(sandbox, list_files)) == {"entries": ["new folder/"], "next_offset": None}
    assert payload(await call(sandbox, list_files, {"path": "new folder"}))["entries"] == ["a.txt"]
    assert payload(await call(sandbox, read_file, {"path": str(root / "new folder/a.txt")})) == text


async def test_a_rewritten_file_keeps_its_mode(root):
    write(root, {"run.sh": "old"})
    (root / "run.sh").chmod(0o750)
    payload(await call(Sandbox(root), write_file, {"path": "run.sh", "content": "new"}))
    assert ((root / "run.sh").read_text(), (root / "run.sh").stat().st_mode & 0o777) == ("new", 0o750)


async def test_a_write_to_the_project_itself_touches_nothing_outside_it(root):
    os.utime(root.parent, (0, 0))
    action = await call(Sandbox(root), write_file, {"path": ".", "content": "text"})
    assert action.phase == "failed" and root.parent.stat().st_mtime == 0


async def test_long_files_and_folders_come_in_parts(root):
    write(root, {"long": "\ufeff" + "é" * 100_000 + "end"} | {f"many/{n:04}": "" for n in range(1001)})
    sandbox = Sandbox(root)

    assert payload(await call(sandbox, read_file, {"path": "long"})).endswith("offset=100000.]")
    assert payload(await call(sandbox, read_file, {"path": "long", "offset": 100_000})) == "end"
    assert payload(await call(sandbox, list_files, {"path": "many"}))["next_offset"] == 1000
    assert payload(await call(sandbox, list_files, {"path": "many", "offset": 1000}))["entries"] == ["1000"]


@pytest.mark.parametrize("tool", [read_file, write_file, list_files], ids=lambda tool: tool.name)
@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("../project-2/file", "outside"),
        ("work/../../project-2/file", "outside"),
        ("out/file", "outside"),
        (".env", "hidden"),
        (".ENV", "hidden"),
        ("alias", "hidden"),
        (".ssh/config", "hidden"),
        ("work/tls.key", "hidden"),
        ("ledger.db", "hidden"),
        ("ledger.db-wal", "hidden"),
        ("a\0b", "NUL"),
    ],
)
async def test_the_file_tools_stay_in_the_project_and_off_its_secrets(root, tool, path, reason):
    files = dict.fromkeys([".env", ".ssh/config", "work/tls.key", "../project-2/file"], "secret")
    write(root, files)
    (root / "out").symlink_to("../project-2")
    (root / "alias").symlink_to(".env")
    inputs = {"path": path} | ({"content": "x"} if tool is write_file else {})

    action = await call(Sandbox(root), tool, inputs, store=str(root / "ledger.db"))

    assert action.phase == "failed" and reason in action.reason
    assert {name: (root / name).read_text() for name in files} == files


async def test_a_listing_leaves_out_what_is_hidden(root):
    write(root, {".env": "", ".env.example": "", "id_rsa": ""})
    listing = payload(await call(Sandbox(root), list_files, store=str(root / "ledger.db")))
    assert listing["entries"] == [".env.example"]


@pytest.mark.parametrize(
    "path", [".git/hooks/pre-commit", "lib/.GIT/HEAD", "policy.yaml", "skills/a/SKILL.md"]
)
async def test_write_file_keeps_off_git_the_policy_and_protected_paths(root, path):
    write(root, {"policy.yaml": "default: allow"})
    gate = Policy.from_file(root / "policy.yaml")

    action = await call(
        Sandbox(root, protected="skills"), write_file, {"path": path, "content": ""}, gate=gate
    )

    assert action.phase == "failed" and "protected" in action.reason
    assert {file.name: file.read_text() for file in root.iterdir()} == {"policy.yaml": "default: allow"}


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("missing", "No such file"),
        (".", "Is a directory"),
        ("image", "not UTF-8"),
        ("pipe", "not a regular file"),
    ],
)
async def test_what_cannot_be_read_says_why(root, path, reason):
    (root / "image").write_bytes(b"\x89PNG")
    os.mkfifo(root / "pipe")
    action = await call(Sandbox(root), read_file, {"path": path})
    assert action.phase == "failed" and reason in action.reason


async def test_the_command_tool_runs_what_is_listed_and_no_shell(backend, root):
    write(root, {"a.txt": "x" * 60_000 + "end"})
    sandbox, run = Sandbox(root, backend=backend), command_tool(["ls", "cat", "find"])

    long = payload(await call(sandbox, run, {"argv": ["cat", "a.txt"]}))["stdout"]
    chained = payload(await call(sandbox, run, {"argv": ["ls", "&&", "touch", "x"]}))
    nested = payload(await call(sandbox, run, {"argv": ["find", ".", "-exec", "touch", "x", ";"]}))
    unlisted = await call(sandbox, run, {"argv": ["touch", "x"]})

    assert "10,003 characters are left out" in long and long.endswith("end")
    assert chained["returncode"] != 0 and "touch" in nested["stderr"]
    assert unlisted.phase == "failed" and "ls, cat, find" in unlisted.reason
    assert os.listdir(root) == ["a.txt"]


@pytest.mark.parametrize("edit", [None, {"path": "notes.md", "content": "edited"}])
@pytest.mark.parametrize(("before", "meanwhile"), [("plan", "plan"), ("plan", "my own work"), (None, "new")])
async def test_an_approved_write_erases_nothing_that_changed_while_it_waited(root, before, meanwhile, edit):
    write(root, {"notes.md": before} if before else {})
    async with ActionKernel(
        Policy.from_yaml("default: ask"), sandbox=Sandbox(root), tools=[write_file]
    ) as kernel:
        action = await kernel.call(
            write_file, {"path": "notes.md", "content": "edited" * bool(edit) + "!"}, proposed_by="agent"
        )
        write(root, {"notes.md": meanwhile})
        await kernel.approve(action.id, approver_id="ada", inputs=edit)
        action = await kernel.advance(action.id)
    if before == meanwhile:
        assert (root / "notes.md").read_text() == action.inputs["content"]
    else:
        assert (root / "notes.md").read_text() == meanwhile and "has changed" in action.reason


@pytest.mark.parametrize(("path", "is_written"), [("notes.md", True), ("new.md", True), ("mine.md", False)])
async def test_nor_does_one_that_was_edited_where_the_files_cannot_be_seen(root, path, is_written):
    write(root, {"notes.md": "plan"})
    async with ActionKernel(Policy.from_yaml("default: ask"), sandbox=Sandbox(root)) as kernel:
        action = await kernel.call(write_file, {"path": "notes.md", "content": "!"}, proposed_by="agent")
        elsewhere = ActionKernel(None, tools=(), store=kernel.store)
        edit = await elsewhere.approve(
            action.id, approver_id="ada", inputs={"path": path, "content": "edited"}
        )
        write(root, {"mine.md": "my own work"})
        await kernel.advance(edit.id)
    assert (root / path).read_text() == ("edited" if is_written else "my own work")


async def test_parts_fit_what_the_model_is_shown_and_add_up_to_the_whole(root):
    text, names = "".join(f"row {n}\n" for n in range(300)), [f'{n:03} "{"é" * 40}"' for n in range(30)]
    write(root, {"rows": text} | {f"many/{name}": "" for name in names} | {"many/.env": ""})

    async with ActionKernel(Policy.allow_all(), sandbox=Sandbox(root)) as kernel:

        async def part(tool, path, offset):
            inputs = {"path": path, "offset": offset}
            given = payload(await kernel.call(tool, inputs, proposed_by="agent", extras={"max_chars": 500}))
            assert len(given if isinstance(given, str) else json.dumps(given)) <= 500
            return given

        read, offset = "", 0
        while more := re.search(
            r"\n\[The file goes on.*offset=(\d+)", page := await part(read_file, "rows", offset)
        ):
            read, offset = read + page[: more.start()], int(more[1])
        listed, offset = [], 0
        while offset is not None:
            listing = await part(list_files, "many", offset)
            listed, offset = listed + listing["entries"], listing["next_offset"]
    assert (read + page, listed) == (text, names)
