"""The hook: every failure blocks, and what the host runs is recorded."""

import json
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from handrail_action_kernel import KernelError, Ledger, Store
from handrail_action_kernel.adapters.claude_code import handle
from support.hosts import GATE, Shop
from support.hosts.claude_code import command, event

pytestmark = pytest.mark.anyio


@pytest.fixture
def shop(tmp_path, monkeypatch):
    for name in ("CLAUDE_PROJECT_DIR", "CLAUDE_CODE_SESSION_ATTENDED"):  # These tests may run under it.
        monkeypatch.delenv(name, raising=False)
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
    line = hooks["PreToolUse"][0]["hooks"][0]["command"]

    def run(line):
        sent = json.dumps(event(shop, {"amount": 5})).encode()
        return subprocess.run(
            line, shell=True, input=sent, capture_output=True, cwd=tmp_path_factory.mktemp("x")
        )

    assert json.loads(run(line).stdout)["hookSpecificOutput"]["permissionDecision"] == "allow"
    assert (shop.folder / "my ledger.db").exists()
    broken = {name: run(each[0]["hooks"][0]["command"].replace(GATE, "gone")) for name, each in hooks.items()}
    assert {name: done.returncode for name, done in broken.items()} == {
        **dict.fromkeys(["PreToolUse", "PostToolUse", "PostToolUseFailure"], 2),
        **dict.fromkeys(["PostToolBatch", "UserPromptSubmit", "SessionEnd"], 1),
    }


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


async def shell(shop, kind="PreToolUse", description="Ship it", **fields):
    inputs = {"command": "./ship.sh", "description": description}
    output = await handle(event(shop, inputs, kind, tool_name="Bash", **fields), shop.gate, store=shop.store)
    return output.get("hookSpecificOutput", {})


async def phases(shop):
    return [action.phase for action in await shop.actions()]


async def batch(shop, told, id="toolu_01"):
    await shell(shop, "PostToolBatch", tool_calls=[{"tool_use_id": id, "tool_response": told}])


def later(shop, **time):
    return Ledger(shop.store, clock=lambda: datetime.now(UTC) + timedelta(**time))


async def test_an_abstained_call_is_left_to_claude_code_and_recorded(shop):
    shop.gate.write_text("default: abstain")
    assert await shell(shop, permission_mode="bypassPermissions") == {}
    await shell(shop, "PostToolUse")
    assert [(a.phase, a.decision.verdict, a.session_id) for a in await shop.actions()] == [
        ("completed", "abstain", "abc123")
    ]


async def test_an_allow_does_not_override_plan_mode(shop):
    assert await send(shop, 5, permission_mode="plan") is None
    assert await send(shop, 9999, permission_mode="plan", tool_use_id="b") == "deny"


@pytest.mark.parametrize(("rule", "kept"), [("", False), (", keep_output: true", True)])
async def test_output_is_kept_only_if_the_policy_asks(shop, rule, kept):
    shop.gate.write_text(f"rules: [{{tools: [Bash], decision: allow{rule}}}]")
    for id, kind in (("a", "PostToolUse"), ("b", "PostToolUseFailure")):
        await shell(shop, tool_use_id=id)
        await shell(
            shop, kind, tool_use_id=id, tool_response={"stdout": "hunter2"}, error="Exit code 3\nhunter3"
        )
    stored = b"".join(file.read_bytes() for file in shop.folder.glob("ledger.db*"))
    assert (b"hunter2" in stored, b"hunter3" in stored) == (kept, kept)
    assert "Exit code 3" in (await shop.actions(phase="failed"))[0].reason


@pytest.mark.parametrize(("status", "phase"), [("completed", "completed"), ("killed", "failed")])
async def test_a_background_command_runs_until_its_end_is_announced(shop, status, phase):
    shop.gate.write_text("default: allow")
    await shell(shop)
    await shell(shop, "PostToolUse", tool_response={"backgroundTaskId": "b1"})
    await batch(shop, "Command running in background")
    assert await phases(shop) == ["executing"]
    news = f"<task-notification>\n<tool-use-id>toolu_01</tool-use-id>\n<status>{status}</status>"
    await shell(shop, "UserPromptSubmit", prompt=news)
    assert await phases(shop) == [phase]


async def test_a_call_whose_outcome_never_came_needs_nobody(shop):
    await send(shop, 5)
    with closing(sqlite3.connect(shop.folder / "ledger.db")) as database, database:
        database.execute("UPDATE handrail_streams SET expires = expires - 7200")
    async with Ledger(shop.store) as ledger:
        assert await ledger.pending() == []
    assert await phases(shop) == ["unreported"]
    assert await send(shop, 5, tool_use_id="b") == "allow"


async def test_a_call_that_claude_code_refused_is_closed(shop):
    await send(shop, 5)
    await batch(shop, "Permission denied")
    assert [(a.phase, a.partial) for a in await shop.actions()] == [("failed", False)]
    assert await send(shop, 5, tool_use_id="b") == "allow"


@pytest.mark.parametrize("next_event", ["PostToolBatch", "UserPromptSubmit", "SessionEnd"])
async def test_a_no_at_the_prompt_leaves_nothing_waiting(shop, next_event):
    shop.gate.write_text("default: ask")
    await shell(shop)
    await shell(shop, next_event, prompt="Do it otherwise", tool_calls=[{"tool_use_id": "toolu_01"}])
    assert await phases(shop) == ["rejected"]
    assert (await shell(shop, tool_use_id="b"))["permissionDecision"] == "ask"


async def test_with_nobody_to_ask_the_ask_waits_a_day_and_the_model_is_told_how(shop, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ATTENDED", "0")
    shop.gate.write_text("default: ask")
    told = (await shell(shop))["permissionDecisionReason"]
    await batch(shop, told)
    await shell(shop, "SessionEnd")
    assert f"handrail-gate approve {(await shop.waiting()).id} --store {shop.folder}/ledger.db" in told
    async with later(shop, hours=25) as ledger:
        assert await ledger.pending() == []


async def test_a_reworded_description_keeps_an_approval_which_still_serves_once(shop):
    shop.gate.write_text("default: ask")
    await shell(shop)
    await shop.approve()
    again = await shell(shop, description="Release it", tool_use_id="b")
    assert (again["permissionDecision"], "updatedInput" in again) == ("allow", False)
    await shell(shop, "PostToolUse", description="Release it", tool_use_id="b")
    assert (await phases(shop), await notes(shop)) == (["completed"], [])
    assert (await shell(shop, tool_use_id="c"))["permissionDecision"] == "ask"


async def test_another_tools_description_is_an_input_like_any_other(shop):
    shop.gate.write_text("default: ask")
    await handle(event(shop, {"description": "a"}), shop.gate, store=shop.store)
    await shop.approve()
    output = await handle(event(shop, {"description": "b"}, tool_use_id="b"), shop.gate, store=shop.store)
    assert output["hookSpecificOutput"]["permissionDecision"] == "ask"


@pytest.mark.parametrize("seen_to_expire", [False, True])
async def test_a_yes_in_time_holds_however_long_the_command_runs(shop, seen_to_expire):
    shop.gate.write_text("rules: [{tools: [Bash], decision: ask, expires_in: 0.001}]")
    await shell(shop)
    if seen_to_expire:
        async with later(shop, seconds=1) as ledger:
            assert await ledger.pending() == []
    await shell(shop, "PostToolUse", duration_ms=3_600_000)
    assert (await shop.actions(phase="completed"))[0].approver_id


async def test_a_yes_that_came_too_late_is_recorded_as_none(shop):
    shop.gate.write_text("rules: [{tools: [Bash], decision: ask, expires_in: 0.001}]")
    await shell(shop)
    with pytest.raises(KernelError, match="ran although"):
        await shell(shop, "PostToolUse", duration_ms=0)


async def test_said_reads_the_users_own_messages_and_no_others(shop):
    shop.gate.write_text("rules: [{when: said(inputs.amount), decision: allow}]")
    entries = {
        "typed": {"promptSource": "typed", "origin": {"kind": "human"}},
        "sent": {"promptSource": "sdk"},
        "result": {},
        "news": {"promptSource": "sdk", "origin": {"kind": "task-notification"}},
        "scheduled": {"promptSource": "system"},
        "delegated": {"promptSource": "sdk", "isSidechain": True},
    }
    rows = [{"type": "user", "message": {"content": f"Pay {word}"}, **more} for word, more in entries.items()]
    (shop.folder / "abc123.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    assert [word for word in entries if await send(shop, word, tool_use_id=word) == "allow"] == [
        "typed",
        "sent",
    ]


@pytest.mark.parametrize(
    ("tool", "error", "phase", "repeat"),
    [
        ("mcp__bank__pay", 'MCP server "bank" tool "pay" timed out after 2s', "unknown", "ask"),
        ("mcp__bank__pay", "Connection closed", "unknown", "ask"),
        ("mcp__bank__pay", "The bank timed out for hunter2", "failed", "ask"),
        ("mcp__bank__pay", "No such account", "failed", "allow"),
        ("Bash", "Exit code 1\ntest_timeout failed", "failed", "allow"),
    ],
)
async def test_an_mcp_call_that_may_have_happened_is_not_repeated_unasked(shop, tool, error, phase, repeat):
    shop.allow(tool)
    await send(shop, 5, tool_name=tool)
    await send(shop, 5, "PostToolUseFailure", tool_name=tool, error=error)
    (action,) = await shop.actions()
    assert action.phase == phase and "hunter2" not in action.reason
    assert await send(shop, 5, tool_name=tool, tool_use_id="b") == repeat
    await send(shop, 5, "PostToolUse", tool_name=tool, tool_use_id="b")
    assert await phases(shop) == [phase, "completed"]
