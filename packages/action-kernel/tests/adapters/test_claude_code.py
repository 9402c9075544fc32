"""The hook: every failure blocks, and what the host runs is recorded."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from handrail_action_kernel import KernelError, Store
from handrail_action_kernel.adapters.claude_code import handle
from support.hosts import GATE, Shop
from support.hosts.claude_code import command, event

pytestmark = pytest.mark.anyio


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


async def send(shop, amount, kind="PreToolUse", **fields):
    output = await handle(event(shop, {"amount": amount}, kind, **fields), shop.gate, store=shop.store)
    return output.get("hookSpecificOutput", {}).get("permissionDecision")


def assert_blocks(done, cause):
    assert (done.returncode, done.stdout) == (2, b"")
    assert cause in done.stderr.decode()
    assert b"Traceback" not in done.stderr


async def notes(shop):
    store = Store(shop.store)
    with closing(sqlite3.connect(store.path)) as database:
        streams = database.execute("SELECT name FROM handrail_streams WHERE name LIKE 'claude%'").fetchall()
    return [note.type for (name,) in streams for note in await store.read(name)]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"", "not JSON"),
        (b"\x80{", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "hook_event_name"),
        (b'{"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": "ls"}', "tool_input"),
    ],
    ids=["empty", "bytes", "deep", "list", "shape"],
)
def test_bad_input_blocks(shop, sent, cause):
    assert_blocks(command(shop, sent), cause)


def test_a_broken_or_missing_policy_blocks(shop):
    shop.gate.write_text("rules: [")
    assert_blocks(command(shop, event(shop, {})), "not valid YAML")
    shop.gate.unlink()
    assert_blocks(command(shop, event(shop, {})), "cannot read the policy")


def test_a_store_that_is_no_database_blocks(shop):
    (shop.folder / "ledger.db").write_text("not a database, but long enough to be read as one" * 9)
    assert_blocks(command(shop, event(shop, {"amount": 5})), "ledger.db")


async def test_a_locked_store_blocks_at_the_deadline(shop):
    await send(shop, 5, tool_use_id="earlier")
    with closing(sqlite3.connect(shop.folder / "ledger.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert_blocks(command(shop, event(shop, {"amount": 5}), "--deadline", "2"), "within 2 seconds")


@pytest.mark.parametrize(("closing", "sent"), [("<&-", True), (">&-", True), ("2>&-", False)])
def test_a_closed_stream_blocks(shop, closing, sent):
    words = ["sh", "-c", f'"$@" {closing}', "sh", GATE, "hook", "--policy", shop.gate, "--store", shop.store]
    data = json.dumps(event(shop, {"amount": 5})).encode() if sent else b""
    assert_blocks(subprocess.run(words, input=data, capture_output=True), "")


def test_input_that_never_ends_blocks_at_the_deadline(shop):
    words = [GATE, "hook", "--policy", shop.gate, "--deadline", "0.2"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as hook:
        assert hook.wait(60) == 2


def test_the_printed_settings_work_from_any_folder_and_block_without_the_program(shop, tmp_path_factory):
    words = [GATE, "hook", "--policy", "policy.yaml", "--store", "my ledger.db", "--print-config"]
    hooks = json.loads(subprocess.check_output(words, cwd=shop.folder))["hooks"]
    assert list(hooks) == ["PreToolUse", "PostToolUse", "PostToolUseFailure"]
    line = hooks["PreToolUse"][0]["hooks"][0]["command"]

    def run(line):
        sent = json.dumps(event(shop, {"amount": 5})).encode()
        return subprocess.run(
            line, shell=True, input=sent, capture_output=True, cwd=tmp_path_factory.mktemp("x")
        )

    assert json.loads(run(line).stdout)["hookSpecificOutput"]["permissionDecision"] == "allow"
    assert (shop.folder / "my ledger.db").exists()
    assert run(line.replace(GATE, f"{GATE}-gone")).returncode == 2


@pytest.mark.parametrize("mode", ["bypassPermissions", "dontAsk"])
async def test_with_no_prompt_an_approval_lets_the_same_call_through_once(shop, mode):
    assert await send(shop, 500, tool_use_id="a", permission_mode=mode) == "deny"
    await shop.approve()
    assert [await send(shop, 500, tool_use_id=id, permission_mode=mode) for id in "bc"] == ["allow", "deny"]


async def test_a_call_that_is_decided_again_before_it_runs_is_one_action(shop):
    assert [await send(shop, 5), await send(shop, 5)] == ["allow", "allow"]
    assert await shop.phases() == ["executing"]


async def test_an_event_with_no_call_id_is_still_recorded(shop):
    for _ in range(2):
        assert await send(shop, 5, tool_use_id=None) == "allow"
        await send(shop, 5, "PostToolUse", tool_use_id=None)
    assert await shop.phases() == ["completed", "completed"]


async def test_two_policies_on_one_store_both_see_the_call(shop):
    assert await send(shop, 5) == "allow"
    shop.gate = shop.folder / "stricter.yaml"
    shop.gate.write_text("default: deny")
    assert await send(shop, 5) == "deny"


async def test_observe_mode_leaves_the_decision_to_claude_code(shop):
    shop.gate.write_text("{mode: observe, default: deny}")
    assert await send(shop, 5) is None
    await send(shop, 5, "PostToolUse")
    assert [(a.phase, a.decision.observed) for a in await shop.actions()] == [("completed", "deny")]


async def test_an_outcome_is_recorded_though_the_policy_has_gone(shop):
    await send(shop, 5)
    shop.gate.unlink()
    await send(shop, 5, "PostToolUse")
    assert await shop.phases() == ["completed"]


@pytest.mark.parametrize("amount", [9999, 6000])
async def test_a_tool_that_ran_against_the_gate_is_recorded_and_reported(shop, amount):
    assert await send(shop, amount) == "deny"
    with pytest.raises(KernelError, match="ran although"):
        await send(shop, amount, "PostToolUse")
    assert await notes(shop) == ["ran_without_approval"]


async def test_changed_inputs_and_a_second_run_are_recorded(shop):
    await send(shop, 5)
    for _ in range(2):
        await send(shop, 6, "PostToolUse")
    assert await notes(shop) == ["inputs_changed_by_host", "ran_again"]


async def test_paths_start_at_the_project_folder(shop, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(shop.folder / "project"))
    shop.gate.write_text("""rules: [{when: "inside(inputs.amount, '.')", decision: allow}]""")
    assert await send(shop, str(shop.folder / "project/a")) == "allow"
    assert await send(shop, str(shop.folder / "a"), tool_use_id="b") == "deny"
