"""``handrail-gate pending``, ``approve``, ``deny``, ``settle``, ``audit`` and ``copy``."""

import getpass
import json
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest
from pydantic import SecretStr

from handrail_action_kernel import ActionKernel, Decision, OutcomeUnknown, Store, Tool, default_store
from support.ledger import Clock, allow, ask, command, exported, make_pay, sql

pytestmark = pytest.mark.anyio

HOSTILE = "é\x1b[2J\r\u202e\x9b\x7f\u200b\ud800\nApproved"


def gate(action):
    return Decision.ask("Over 100.", rule="large") if action.inputs.get("amount", 0) > 100 else allow(action)


@pytest.fixture
async def kernel(store_url, monkeypatch):
    monkeypatch.setenv("HANDRAIL_STORE", store_url)
    async with ActionKernel(gate, tools=[make_pay([])], store=store_url) as kernel:
        yield kernel


async def pay(kernel, amount, **options):
    return await kernel.call("pay", {"amount": amount}, proposed_by="agent", **options)


def test_the_installed_command_approves_in_the_default_store_with_no_flag():
    kernel = ActionKernel(ask, tools=[make_pay([])], store=default_store())
    action = kernel.call_sync("pay", {"amount": 900}, proposed_by="agent", key="k")
    subprocess.run([Path(sys.executable).with_name("handrail-gate"), "approve", action.id], check=True)
    action = kernel.call_sync("pay", {"amount": 900}, proposed_by="agent", key="k")
    assert (action.phase, action.approver_id) == ("completed", getpass.getuser())


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("PYTHONIOENCODING=ascii $0 pending", 0, r"Zo\xeb"),
        ("PYTHONIOENCODING=ascii $0 audit", 0, r"Zo\xeb"),
        ("$0 pending >&-", 1, "Bad file descriptor"),
        ("$0 pending --store '~no-such-user/x'", 1, "home folder"),
        ("$0 pending --store postgresql:/ada:hunter2@host/db", 1, "is not a store"),
        ("$0 init mcp --url 'http://[x'", 1, "--url cannot be read"),
    ],
)
def test_an_odd_terminal_or_argument_gives_no_traceback(tmp_path, line, status, said):
    kernel = ActionKernel(ask, tools=[make_pay([])], store=default_store())
    kernel.call_sync("pay", {"amount": 900, "to": "Zoë"}, proposed_by="agent")
    words = ["sh", "-c", line.replace("$0", '"$0"'), Path(sys.executable).with_name("handrail-gate")]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    told = done.stdout + done.stderr
    assert done.returncode == status and said in told
    assert "Traceback" not in told and "hunter2" not in told


async def test_a_person_lists_approves_edits_and_denies(kernel, capsys):
    assert "Nothing waits" in command("pending")
    actions = [await pay(kernel, 900, user_id="ada") for _ in range(4)]
    assert json.loads(command("pending", "--json")) == [action.to_json() for action in actions]
    assert all(text in command("pending") for text in (actions[0].id, '"amount": 900', "large", "ada"))
    first, second, third, fourth = (action.id for action in actions)
    for wrong in (["--inputs", "{amount: 1}"], ["--inputs", "null"], ["--set", "amount"], ["--set", "tip=1"]):
        command("approve", first, *wrong, status=1)
    command("approve", first, "--by", "agent", status=1)
    command("approve", first, "--by", "ops")
    command("approve", second, "--inputs", '{"amount": 1}')
    command("approve", third, "--set", "amount=200", "--set", "to=007")
    assert json.loads(command("deny", fourth, "--reason", "Fraud.", "--json"))["reason"].endswith("Fraud.")
    command("deny", first, status=1)
    assert "is approved" in capsys.readouterr().err
    assert [((a := await kernel.advance(old.id)).phase, a.inputs) for old in actions] == [
        ("completed", {"amount": 900, "to": "ada"}),
        ("completed", {"amount": 1, "to": "ada"}),
        ("completed", {"amount": 200, "to": "007"}),
        ("rejected", {"amount": 900, "to": "ada"}),
    ]


async def test_a_person_settles_an_unknown_outcome(kernel):
    def send():
        raise OutcomeUnknown

    for flag, phase in (("--happened", "completed"), ("--not-happened", "failed")):
        action = await kernel.call(Tool.from_function(send), {}, proposed_by="agent")
        assert f"settle {action.id}" in command("pending")
        command("settle", action.id, status=2)
        command("settle", action.id, flag)
        assert (await kernel.get(action.id)).phase == phase


async def test_control_characters_are_made_visible(kernel):
    name, tool = HOSTILE.replace("\ud800", ""), Tool(name="t", execute=print, sandbox="read", effects=[])
    inputs = {"amount": 900, HOSTILE: HOSTILE}
    action = await kernel.call(tool, inputs, proposed_by=name, user_id=name, intent=HOSTILE)
    shown = command("pending") + command("deny", action.id, "--reason", HOSTILE) + command("audit")
    assert all(line.isprintable() and not line.startswith("Approved") for line in shown.split("\n"))
    assert r"é\u001b[2J\r\u202e" in shown


async def test_the_audit_filters_and_shows_only_actions(kernel, store_url):
    small, large = await pay(kernel, 1, user_id="ada"), await pay(kernel, 900)
    old = await pay(ActionKernel(gate, tools=[make_pay([])], store=kernel.store, clock=Clock()), 900)
    await kernel.deny(large.id, approver_id="ops")
    await kernel.store.append(
        "run/1", [("proposed", {"text": "My diagnosis"})], expected_seq=0, user_id="ada"
    )

    def found(*filters):
        return {event["stream"].removeprefix("action/") for event in exported(store_url, *filters)}

    assert found(small.id) == found("--user", "ada") == found("--phase", "completed") == {small.id}
    assert found("--by", "ops") == found("--type", "denied", "--tool", "pay") == {large.id}
    assert found("--since", "2026-04-12T16:30+02:00", "--until", "2026-04-12T14:31") == {old.id}
    assert found("--tool", "other") == set() and len(command("audit").splitlines()) == 9
    assert "diagnosis" not in command("audit") + command("audit", "--json") + command("audit", "--verify")
    command("audit", "0" * 24, status=1)
    command("audit", "--since", "yesterday", status=2)


async def test_the_audit_is_in_causal_order_whatever_the_clocks_say(kernel, store_url):
    waiting = await pay(kernel, 900)
    await ActionKernel(None, store=kernel.store, clock=Clock()).approve(waiting.id, approver_id="ops")
    await kernel.advance(waiting.id)
    events = exported(store_url)
    assert [event["seq"] for event in events] == [1, 2, 3, 4, 5, 6] and events[2]["at"] < events[0]["at"]


async def test_the_audit_goes_on_past_a_damaged_event_and_says_so(kernel, store_url, capsys):
    broken, whole = await pay(kernel, 1), await pay(kernel, 2)
    sql(store_url, "UPDATE handrail_events SET data = '{' WHERE id = 1")
    assert command("audit", status=1).count(whole.id) == 4
    assert f"Event 1 of action/{broken.id} is damaged" in capsys.readouterr().err


async def test_an_export_is_whole_and_can_be_checked_without_handrail(tmp_path):
    async with ActionKernel(ask, tools=[make_pay([])], store=tmp_path / "store.db") as kernel:
        for amount in range(101):
            await kernel.call("pay", {"amount": amount, "to": 'é"'}, proposed_by='é"', user_id="\n")
    events, heads = exported(kernel.store.url), {}
    for event in events:
        head = [
            heads.get(event["stream"], ""),
            *map(event.get, ("stream", "seq", "type", "at", "by", "user_id")),
        ]
        body = sha256((event["salt"] + json.dumps(event["data"], separators=(",", ":"))).encode())
        text = json.dumps([*head, event["header"], body.hexdigest()], separators=(",", ":"))
        heads[event["stream"]] = sha256(text.encode()).hexdigest()
        assert heads[event["stream"]] == event["hash"]
    assert (len(events), len(heads)) == (202, 101)


async def test_verify_names_each_stream_that_was_tampered_with(kernel, store_url):
    tampering = [
        "UPDATE handrail_events SET data = replace(data, ':7', ':8') WHERE stream_id = {}",
        "UPDATE handrail_events SET data = '{{' WHERE stream_id = {}",
        "UPDATE handrail_events SET actor = 'ops' WHERE stream_id = {} AND seq = 2",
        "UPDATE handrail_events SET at = '2020-01-01' WHERE stream_id = {} AND seq = 4",
        "UPDATE handrail_events SET sealed = replace(sealed, 'hunter', 'gather') WHERE stream_id = {}",
        "UPDATE handrail_events SET sealed = '{{}}' WHERE stream_id = {} AND seq = 2",
        "DELETE FROM handrail_events WHERE stream_id = {} AND seq = 2",
        "DELETE FROM handrail_events WHERE stream_id = {} AND seq = 4",
        "DELETE FROM handrail_events WHERE stream_id = {}",
        "UPDATE handrail_streams SET phase = NULL WHERE id = {}",
        "UPDATE handrail_streams SET tool = 'other' WHERE id = {}",
        "UPDATE handrail_streams SET user_id = 'bob' WHERE id = {}",
    ]
    inputs = {"amount": 7, "to": SecretStr("hunter2")}
    actions = [await kernel.call("pay", inputs, proposed_by="a") for _ in range(len(tampering) + 2)]
    assert json.loads(command("audit", "--verify", "--json"))["events"] == 4 * len(actions)
    for number, statement in enumerate(tampering, 1):
        sql(store_url, statement.format(number))
    sql(store_url, f"DELETE FROM handrail_streams WHERE id = {len(actions)}")
    *problems, orphans = json.loads(command("audit", "--verify", "--json", status=1))["problems"]
    assert [problem.partition(":")[0] for problem in problems] == [f"action/{a.id}" for a in actions[:-2]]
    assert "4 events" in orphans


@pytest.mark.parametrize("there_and_back", [False, True])
async def test_a_copy_is_whole_and_work_goes_on_in_it(store_url, tmp_path, there_and_back):
    source, paid = f"sqlite:///{tmp_path / 'old.db'}", []
    tools, inputs = [make_pay(paid)], {"amount": 900, "to": SecretStr("hunter2")}
    async with ActionKernel(gate, tools=tools, store=source) as old:
        await pay(old, 1, key="done")
        waiting = await old.call("pay", inputs, proposed_by="a", user_id="ada")
        lent = await old.hand_off(old.propose(tool="pay", inputs={"amount": 2}, proposed_by="host"))
        await old.store.append(
            "run/1", [("said", {"n": n}) for n in range(250)], expected_seq=0, user_id="ada"
        )
        await old.store.put("notes", "k", "é\0", expected_version=0, user_id="ada", tag="t")
        before = await old.store.export_user("ada"), await old.actions()
    assert json.loads(command("copy", source, store_url, "--json"))["events"] == 259
    if there_and_back:
        command("copy", store_url, store_url := f"sqlite:///{tmp_path / 'back.db'}")
    assert exported(store_url) == exported(source)
    async with ActionKernel(gate, tools=tools, store=store_url) as new:
        assert (await new.store.export_user("ada"), await new.actions()) == before
        await pay(new, 1, key="done")
        await pay(new, 3)
        await new.execute(await new.approve(waiting.id, approver_id="ops"))
        assert (await new.report(lent.id)).phase == "completed"
    assert paid == [(1, "ada"), (3, "ada"), (900, "hunter2")]
    command("audit", "--verify", "--store", store_url)


async def test_a_copy_refuses_a_source_in_use_and_a_target_with_content(kernel, store_url, tmp_path, capsys):
    source = Store(tmp_path / "old.db")
    async with source.lease("run"):
        command("copy", source.url, store_url, status=1)
    await source.aclose()
    await pay(kernel, 1)
    for url in (source.url, store_url):
        command("copy", url, store_url, status=1)
    errors = capsys.readouterr().err
    assert "in use" in errors and errors.count("not empty") == 2 and len(exported(store_url)) == 4


async def test_a_backup_of_a_store_in_use_is_whole_private_and_replaces_nothing(kernel, tmp_path, capsys):
    saved, waiting = tmp_path / "backups" / "monday.db", await pay(kernel, 900)
    async with kernel.store.lease("run"):
        command("backup", saved)
    await pay(kernel, 1)
    command("backup", saved, status=1)
    assert "exists already" in capsys.readouterr().err
    assert list(saved.parent.iterdir()) == [saved] and saved.stat().st_mode & 0o777 == 0o600
    async with ActionKernel(gate, store=saved) as restored:
        assert await restored.actions() == [waiting]
    command("audit", "--verify", "--store", saved)


def test_a_mistyped_store_is_named_and_not_created(tmp_path, capsys):
    typo = tmp_path / "legder.db"
    assert command("pending", "--json", "--store", typo) == "[]\n"
    command("approve", "0" * 24, "--store", typo, status=1)
    command("audit", "--verify", "--store", typo, status=1)
    command("copy", typo, tmp_path / "new.db", status=1)
    assert capsys.readouterr().err.count(f"no store at {typo}") == 4 and list(tmp_path.iterdir()) == []
