"""A tool that counts its effects, a clock that tests move, and ways to look at a store from outside."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, redirect_stdout
from datetime import UTC, datetime, timedelta
from io import StringIO
from pathlib import Path

import anyio

from handrail_action_kernel import Decision, Tool, run_command


def allow(action):
    return Decision.allow("Fine.")


def ask(action):
    return Decision.ask("Over the limit.")


def make_pay(paid, **declaration):
    """A tool with effects, which adds its inputs to the list ``paid``."""

    async def pay(amount: int, to: str = "ada") -> str:
        paid.append((amount, to))
        return f"Paid {amount}."

    return Tool(function=pay, **{"sandbox": "read", "effects": ["external_call"], **declaration})


class Clock:
    def __init__(self):
        self.now = datetime(2026, 4, 12, 14, 30, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)


async def types(kernel, action):
    return [event.type for event in await kernel.history(action.id)]


async def until(condition):
    """The first true value of the async ``condition``."""
    with anyio.fail_after(120):
        while not (value := await condition()):
            await anyio.sleep(0.01)
    return value


async def reaches(kernel, id, phase):
    async def there():
        action = await kernel.get(id)
        return action.phase == phase and action

    return await until(there)


def connect(url):
    if url.startswith("postgresql"):
        import psycopg

        return closing(psycopg.connect(url, autocommit=True))
    path = url.removeprefix("sqlite:///")
    return closing(sqlite3.connect(path, isolation_level=None, timeout=60, check_same_thread=False))


def sql(url, statement):
    """Run a statement as somebody with the database's own client would."""
    with connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def stored_text(url):
    """All that somebody who steals a SQLite store's files, or dumps a Postgres store, can read."""
    if url.startswith("postgresql"):
        tables = sql(url, "SELECT tablename FROM pg_tables WHERE tablename LIKE 'handrail_%'")
        return str([sql(url, f"SELECT * FROM {table}") for (table,) in tables])
    path = Path(url.removeprefix("sqlite:///"))
    return "".join(file.read_text("latin-1") for file in path.parent.glob(f"{path.name}*"))


@contextmanager
def unwritable(url):
    """Make the database refuse new events. File modes would not stop root."""
    if url.startswith("postgresql"):
        sql(url, "ALTER TABLE handrail_events ADD CONSTRAINT no_room CHECK (false) NOT VALID")
        undo = "ALTER TABLE handrail_events DROP CONSTRAINT no_room"
    else:
        sql(
            url, "CREATE TRIGGER no BEFORE INSERT ON handrail_events BEGIN SELECT RAISE(FAIL, 'no_room'); END"
        )
        undo = "DROP TRIGGER no"
    try:
        yield
    finally:
        sql(url, undo)


def command(*argv, status=0):
    """What a ``handrail-gate`` command prints."""
    with redirect_stdout(StringIO()) as printed:
        assert run_command([str(word) for word in argv]) == status, printed.getvalue()
    return printed.getvalue()


def exported(url, *filters):
    return [json.loads(line) for line in command("audit", "--json", "--store", url, *filters).splitlines()]


def assert_accounted_for(url, effects):
    """The three promises, given the id of an action once for each effect that it had."""
    assert len(effects) == len(set(effects)), "an effect happened twice"
    histories = {}
    for event in exported(url):
        histories.setdefault(event["stream"].removeprefix("action/"), []).append(event)
    for id in effects:
        kinds = [event["type"] for event in histories[id]]
        before = kinds[: kinds.index("claimed")]
        assert "allowed" in before and ("asked" not in before or "approved" in before), kinds
        assert histories[id][-1]["data"]["phase"] in ("executing", "unknown", "completed"), kinds
    assert {id for id, events in histories.items() if events[-1]["type"] == "completed"} <= set(effects)
    command("audit", "--verify", "--store", url)


@contextmanager
def worker(job, url, folder, *arguments):
    """A real process that does one of the jobs in ``ledger_worker.py``. It never outlives the block."""
    argv = [sys.executable, "-P", Path(__file__).with_name("ledger_worker.py"), job, url, folder, *arguments]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def effects_in(folder):
    """The id of an action for each effect that workers had."""
    path = Path(folder, "effects")
    return path.read_text().split() if path.exists() else []
