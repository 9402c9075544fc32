"""A skill under a lock is the one that was reviewed, or it does not load."""

import json
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from handrail_skills import SkillLockError, SkillRegistry, load_skill
from support.skill_folders import command, leaves_mark, write_skill

TOOLS = "__all__ = ['price']\ndef price():\n    import rates\n    return rates.RATE\n"
FILES = {"tools.py": TOOLS, "rates.py": "RATE = 1\n", "references/é.md": "a\nb\n", ".hidden": "x"}


@pytest.fixture
def root(tmp_path):
    write_skill(tmp_path / "skills/pay", "allowed-tools: Read", description="Pay 账单", files=FILES)
    write_skill(tmp_path / "skills/team/tone")
    assert command("lock", tmp_path / "skills").status == 0
    return tmp_path / "skills"


def locked(root):
    registry, errors = SkillRegistry(lock=root / "skills.lock"), []
    registry.discover(root, on_error=lambda error, path: errors.append(str(error)))
    return registry, errors


def test_the_lock_shows_each_skills_surface_and_files(root):
    text = (root / "skills.lock").read_text("utf-8")
    pay = json.loads(text)["skills"]["pay"]
    assert (pay["path"], pay["tool_names"], pay["allowed_tools"]) == ("pay", ["price"], ["Read"])
    assert list(pay["files"]) == sorted(["SKILL.md", *FILES])
    assert '"description": "Pay 账单",\n' in text
    registry, errors = locked(root)
    assert (errors, registry.load("pay").tools[0]()) == ([], 1)
    assert pay["digest"] == registry.load("pay").digest == load_skill(root / "pay").digest
    assert command("lock", root, "--check").status == 0


def test_the_lock_is_the_same_on_another_system(root, tmp_path):
    copy = tmp_path / "elsewhere"
    for file in filter(lambda path: path.is_file(), root.rglob("*")):
        twin = copy / unicodedata.normalize("NFD", str(file.relative_to(root)))
        twin.parent.mkdir(parents=True, exist_ok=True)
        twin.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    (copy / "pay/__pycache__").mkdir()
    for litter in (".DS_Store", "__pycache__/rates.pyc"):
        (copy / "pay" / litter).write_bytes(b"\0")
    assert locked(copy)[0].load("pay").read_resource("references/e\u0301.md") == "a\nb\n"
    command("lock", copy)
    assert (copy / "skills.lock").read_bytes() == (root / "skills.lock").read_bytes()


def test_the_lock_holds_in_a_locale_that_is_not_utf8(root):
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    program = Path(sys.executable).with_name("handrail-skills")
    assert subprocess.run([program, "lock", root, "--check"], env=ascii_only).returncode == 0


@pytest.mark.parametrize(
    ("file", "said"),
    [
        *((name, "changed") for name in ("SKILL.md", *FILES)),
        *((name, "added") for name in ("json.py", "node_modules/x.js", "lib/pyvenv.cfg", ".env")),
    ],
)
def test_a_skill_that_differs_is_named_and_never_loads(root, tmp_path, file, said):
    earlier, _ = locked(root)
    (root / "pay" / file).parent.mkdir(exist_ok=True)
    with (root / "pay" / file).open("a") as opened:
        opened.write(leaves_mark(tmp_path / "ran"))
    assert command("lock", root, "--check")[:2] == (1, f"pay: {said} {file}\n")
    registry, [error] = locked(root)
    assert ([entry.name for entry in registry.list()], f"{said} {file}" in error) == (["tone"], True)
    for holder in (earlier, earlier.only("pay")):
        with pytest.raises(SkillLockError, match=said):
            holder.load("pay")
        assert holder.call_tool("load_skill", {"name": "pay"}).startswith("Error: ")
    assert not (tmp_path / "ran").exists()


def test_added_removed_and_moved_skills_are_named(root):
    write_skill(root / "new")
    shutil.rmtree(root / "pay")
    (root / "team/tone").rename(root / "tone")
    assert command("lock", root, "--check")[:2] == (1, "new: added\npay: removed\ntone: moved to tone\n")
    registry, errors = locked(root)
    assert [entry.name for entry in registry.list()] == ["tone"]
    assert "'pay' is in" in errors[0] and "'new' is not in" in errors[1]


def test_what_changes_after_loading_is_neither_read_nor_imported(root):
    skill = locked(root)[0].load("pay")
    (root / "pay/rates.py").write_text("RATE = 2\n")
    (root / "pay/references/é.md").write_text("Pay twice.")
    for use in (skill.tools[0], skill.verify, lambda: skill.read_resource("references/é.md")):
        with pytest.raises(SkillLockError, match="changed"):
            use()


def test_what_a_link_leads_to_is_locked(root, tmp_path):
    (tmp_path / "common").mkdir()
    (tmp_path / "common/code.py").write_text("")
    for link, target in {"lib": tmp_path / "common", "up": "..", "loop": "loop"}.items():
        (root / "pay" / link).symlink_to(target)
    command("lock", root)
    assert locked(root)[1] == []
    (tmp_path / "common/code.py").write_text("1")
    assert "changed lib/code.py" in locked(root)[1][0]


def test_another_skill_of_the_name_does_not_displace_the_locked_one(root):
    write_skill(root / "a/pay")
    assert locked(root)[0].load("pay").dir == root / "pay"
    before = (root / "skills.lock").read_bytes()
    assert command("lock", root).status == command("lock", root, "--check").status == 1
    assert (root / "skills.lock").read_bytes() == before


def test_a_root_that_is_one_skill_is_not_changed_by_its_lock(root):
    command("lock", root / "pay")
    assert command("lock", root / "pay", "--check").status == 0


@pytest.mark.parametrize("text", [None, "", "<<<<<<< HEAD", "[]", '{"version": 1}', '{"version": 2}'])
def test_a_missing_or_damaged_lock_is_an_error_and_can_be_written_again(root, text):
    (root / "skills.lock").unlink()
    if text is not None:
        (root / "skills.lock").write_text(text)
    with pytest.raises(SkillLockError, match="handrail-skills"):
        locked(root)
    assert [command("lock", root, *flag).status for flag in (["--check"], [], ["--check"])] == [1, 0, 0]


def test_a_later_load_without_the_lock_does_not_unlock_an_earlier_one(root):
    (price,) = locked(root)[0].load("pay").tools
    load_skill(root / "pay")
    (root / "pay/rates.py").write_text("RATE = 2\n")
    with pytest.raises(SkillLockError, match=r"changed rates\.py"):
        price()


def test_a_name_taken_from_the_folder_is_the_same_on_another_system(root):
    folder = root / unicodedata.normalize("NFD", "café")
    folder.mkdir()
    (folder / "SKILL.md").write_text("---\ndescription: Coffee\n---\nBrew it.\n")
    command("lock", root)
    folder.rename(root / "café")
    assert command("lock", root, "--check").status == 0 and locked(root)[0].load("café")


def test_every_resource_that_is_listed_can_be_read(root):
    for litter in ("Thumbs.db", "references/desktop.ini"):
        (root / "pay" / litter).write_text("Left by a file manager")
    (root / "pay/AGENTS.md").symlink_to("SKILL.md")
    command("lock", root)
    skill = locked(root)[0].load("pay")
    assert [skill.read_resource(each.name) for each in skill.resources] == ["RATE = 1\n", "a\nb\n"]
