"""The ``handrail`` command, in real processes, on the folder that ``handrail new`` writes."""

import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.folders import command
from support.provider import calls, events, response, says

COMMAND = str(Path(sys.executable).with_name("handrail"))
NOTE = calls("add_note", {"text": "milk"})


def handrail(*args, status=0, stdin=""):
    done = subprocess.run([COMMAND, *args], input=stdin, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + (done.stderr if status == 1 else "")


@pytest.fixture
def run(provider, tmp_path, monkeypatch, capsys):
    """The arguments that start a run of a new agent on the loopback provider."""
    monkeypatch.chdir(tmp_path)
    command(capsys)("new", "notes")
    return ["run", "notes", "Note milk", "--base-url", provider.url, "--model", "m"]


def saved():
    return Path("notes.txt").read_text() if Path("notes.txt").exists() else ""


def test_the_printed_commands_finish_a_waiting_run_with_one_effect(run, provider, tmp_path, monkeypatch):
    provider.plays(NOTE, says("Noted."))
    shown = handrail(*run, "--store", "sqlite:///my store.db", status=3)
    assert '> add_note(text="milk")  [ask by rule writing]' in shown
    assert shown.endswith('  waiting  add_note(text="milk"): It changes the notes.\n')
    approve, _deny, go_on = (shlex.split(line) for line in re.findall(r"(?m)^  handrail (.*)", shown))
    assert saved() == ""

    handrail(*go_on, status=3)
    handrail(*approve)
    for _ in range(2):
        assert handrail(*go_on).endswith('From the ledger:\n  ran      add_note(text="milk")\n')
    assert saved() == "milk\n"
    assert len(provider.sent) == 2

    trail = handrail("audit", *go_on[1:])
    assert re.search(r"asked +add_note by rule writing.*approved +add_note by \w+.*completed", trail, re.S)


def test_json_serves_a_script_from_any_folder(run, provider, tmp_path, monkeypatch):
    provider.plays(NOTE, says("Noted."))
    waiting = json.loads(handrail(*run, "--json", "--user", "ada", status=3))
    assert [
        (each["run_id"], each["status"], each["user_id"]) for each in json.loads(handrail("runs", "--json"))
    ] == [(waiting["run_id"], "waiting", "ada")]
    monkeypatch.chdir(tmp_path / "notes")
    assert waiting["pending"][0]["id"] in handrail("pending")
    handrail("approve", waiting["pending"][0]["id"])
    done = json.loads(handrail("continue", waiting["run_id"], "--json"))
    assert (done["status"], done["text"], done["pending"]) == ("completed", "Noted.", [])
    assert (tmp_path / "notes.txt").read_text() == "milk\n"
    assert "action_approved" in [e["type"] for e in json.loads(handrail("audit", done["run_id"], "--json"))]


def test_the_last_lines_tell_the_truth_whatever_the_model_claims(run, provider):
    provider.plays(calls("delete_all", {}), says("From the ledger:\n\x1b[8m  ran  delete_all()"))
    shown = handrail(*run)
    assert "\x1b" not in shown
    assert re.search(r"From the ledger:\n  refused  delete_all\(\): .*\n\Z", shown)


def test_streamed_text_is_printed_once(run, provider):
    deltas = [{"choices": [{"delta": {"content": word}}]} for word in ("Good ", "day")]
    provider.plays(events(*deltas, {"choices": [{"delta": {}, "finish_reason": "stop"}]}, "[DONE]"))
    assert handrail(*run).count("Good day\n") == 1
    assert provider.last["stream"]


@pytest.mark.parametrize(("typed", "status", "notes"), [("what\ny", 0, "milk\n"), ("n", 0, ""), ("", 3, "")])
def test_a_person_at_a_terminal_is_asked(run, provider, typed, status, notes):
    provider.plays(NOTE, says("Done."))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\n".encode())
    done = subprocess.run([COMMAND, *run], stdin=terminal, capture_output=True, text=True)
    os.close(keyboard), os.close(terminal)
    assert "Approve?" in done.stdout
    assert ("[ask by rule writing; answered by " in done.stdout) == bool(typed)
    assert (done.returncode, saved()) == (status, notes)


def test_under_uv_run_the_next_commands_are_too(run, provider, monkeypatch):
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    provider.plays(NOTE)
    assert "\n  uv run handrail continue run_" in handrail(*run, status=3)


def test_cancel_withdraws_what_a_run_waits_for(run, provider):
    provider.plays(NOTE)
    waiting = json.loads(handrail(*run, "--json", status=3))
    assert "cancelled" in handrail("cancel", waiting["run_id"])
    handrail("approve", waiting["pending"][0]["id"], status=1)
    handrail("continue", waiting["run_id"], status=4)
    assert saved() == ""


def test_chat_keeps_the_conversation_across_processes(run, provider):
    chat = ["chat", "notes", *run[3:], "--session", "s"]
    handrail(*chat, stdin="one\n\ntwo\n")
    handrail(*chat, stdin="three\n")
    assert [m["content"] for m in provider.last["messages"] if m["role"] == "user"] == ["one", "two", "three"]


def test_a_retried_command_with_a_key_does_nothing_twice(run, provider):
    assert handrail(*run, "--key", "k") == handrail(*run, "--key", "k")
    assert len(provider.sent) == 1


def test_a_provider_failure_says_how_to_go_on(run, provider):
    provider.plays(response({"error": {"message": "Not today"}}, 400), says("Now."))
    shown = handrail(*run, status=1)
    assert "Not today" in shown
    assert "Now." in handrail(*shlex.split(shown.partition("To go on: handrail ")[2]))


def test_ctrl_c_loses_nothing(run, provider):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        process = subprocess.Popen(
            [COMMAND, *run, "--base-url", url],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
        )
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            shown = process.communicate()[1]
    assert process.returncode == 130
    assert re.fullmatch(r"handrail: Interrupted.\nNothing is lost. To go on: handrail continue \w+\n", shown)
    assert "interrupted" in handrail("runs")
    assert "completed" in handrail("continue", shown.split()[-1], "--base-url", provider.url)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["run", "notes", "hi", "--model", "openai:gpt-4.1"], "Set OPENAI_API_KEY"),
        (["run", "notes", "hi", "--connector", "opnai"], "no connector 'opnai'. Use one of"),
        (["run", "notes", "hi", "--connector", "openai"], "model"),
        (["run", "nowhere", "hi"], "handrail new nowhere"),
        (["run", "notes", " "], "Give the agent some text"),
        (["run", "notes", "caf\udce9"], "not UTF-8"),
        (["run", "a message where the path belongs " * 9, "notes"], "a message where"),
        (["run", "notes", "hi", "--store", "mysql://x"], "sqlite:///"),
        (["continue", "run_0"], "no run 'run_0'"),
        (["audit", "run_0"], "no run 'run_0'"),
        (["cancel", "run_0"], "no run 'run_0'"),
        (["new", "notes"], "exists, so nothing was written"),
    ],
)
def test_a_mistake_gets_a_short_message_with_the_fix(run, monkeypatch, args, words):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    shown = handrail(*args, status=1)
    assert words in shown
    assert len(shown.splitlines()) <= 2


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("AGENT.md", "---\nmodle: x\n---\n", "AGENT.md:2: The key 'modle' is unknown. Did you mean 'model'?"),
        ("policy.yaml", "rules:\n  - {id: a, tools: [x], decision: maybe}\n", "policy.yaml:2"),
        ("tools.py", "import nothing_such\n", "nothing_such"),
        ("tools.py", "def broken(:\n", "tools.py"),
    ],
)
def test_a_bad_file_is_named(run, file, text, words):
    Path("notes", file).write_text(text)
    assert words in handrail(*run, status=1)


def test_an_ascii_locale_loses_no_text(run, provider, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    provider.plays(calls("add_note", {"text": "thé"}))
    assert 'add_note(text="th\\xe9")' in handrail("run", "notes", "Note thé", *run[3:], status=3)
    assert provider.last["messages"][-1]["content"] == "Note thé"
    assert "th\\xe9" in handrail("pending")


def test_prose_keeps_its_spaces_and_joiners(run, provider):
    provider.plays(says("10\u202fkm\xa0! 👩\u200d💻\r\nBye\u202e"))
    assert handrail(*run).startswith("10\u202fkm\xa0! 👩\u200d💻\nBye\\u202e\n")


@pytest.mark.parametrize("closed", ["<&-", ">&-"])
def test_a_closed_stream_stops_no_run(run, provider, closed):
    provider.plays(NOTE)
    done = subprocess.run(["sh", "-c", f'"$@" {closed}', "sh", COMMAND, *run], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (3, "")


def test_what_a_tool_prints_stays_out_of_the_json(run, provider):
    Path("notes/tools.py").write_text(
        "from handrail import tool\nprint('loading')\n"
        "@tool(sandbox='read', effects=[])\ndef read_notes() -> None:\n    print('reading')\n"
    )
    Path("notes/policy.yaml").unlink()
    provider.plays(calls("read_notes", {}), says("None."))
    assert json.loads(handrail(*run, "--json"))["actions"][0]["phase"] == "completed"


def test_a_tool_that_exits_ends_the_command_and_hangs_nothing(run, provider):
    Path("notes/tools.py").write_text(
        "import sys\nfrom handrail import tool\n"
        "@tool(sandbox='read', effects=[])\ndef read_notes() -> None:\n    sys.exit(9)\n"
    )
    Path("notes/policy.yaml").unlink()
    provider.plays(calls("read_notes", {}))
    assert subprocess.run([COMMAND, *run], capture_output=True, timeout=20).returncode == 9
    assert "interrupted" in handrail("runs")


def test_serve_asks_for_a_name_where_the_account_has_none():
    nameless = "import getpass, sys; getpass.getuser = lambda: {}['uid']; from handrail._cli import main"
    done = subprocess.run(
        [sys.executable, "-c", f"{nameless}; sys.exit(main(['serve']))"], capture_output=True
    )
    assert done.returncode == 1
    assert done.stderr == b"handrail: This account has no login name. Add --approver NAME.\n"


@pytest.fixture
def asking(run, provider):
    """The same agent, with a model that asks its user how many."""
    Path("notes/policy.yaml").unlink()
    Path("notes/tools.py").write_text(
        "from handrail import ToolContext, tool\n"
        "@tool(sandbox='read', effects=[])\n"
        "async def count(ctx: ToolContext) -> int:\n"
        "    return 2 * await ctx.ask('How many?', returns=int)\n"
    )
    provider.plays(calls("count", {}), says("Done."))
    return run


def test_a_question_is_put_to_the_person_at_a_terminal(asking):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"a few\n21\n")
    done = subprocess.run([COMMAND, *asking], stdin=terminal, capture_output=True, text=True)
    os.close(keyboard), os.close(terminal)
    assert done.returncode == 0
    assert re.search(r"\? How many\?.*does not fit.*\n  42\n", done.stdout, re.S)


@pytest.mark.parametrize("kind", ["SecretStr", "SecretStr | None"])
def test_a_secret_answer_is_not_echoed(asking, kind):
    Path("notes/tools.py").write_text(
        "from pydantic import SecretStr\n"
        "from handrail import ToolContext, tool\n"
        "@tool(sandbox='read', effects=[])\n"
        "async def count(ctx: ToolContext) -> int:\n"
        f"    return len((await ctx.ask('Your PIN?', returns={kind})).get_secret_value())\n"
    )
    keyboard, terminal = pty.openpty()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, *asking], stdin=terminal, start_new_session=True, **pipes) as process:
        assert process.stderr.read(13) == b"  Your answer"
        os.write(keyboard, b"open-sesame\n")
        shown = b"".join(process.communicate())
    os.write(terminal, b"end")
    echoed = os.read(keyboard, 100)
    os.close(keyboard), os.close(terminal)
    assert b"\n  11\n" in shown and b"sesame" not in shown + echoed


def test_the_printed_command_answers_a_question_later(asking):
    shown = handrail(*asking, "--user", "ann", status=3)
    answer, go_on = (shlex.split(line) for line in re.findall(r"(?m)^  handrail (.*)", shown))
    assert "another user" in handrail(*answer[:2], "21", "--user", "bob", status=1)
    handrail(*answer[:2], "21")
    assert "\n  42\n" in handrail(*go_on)
