"""Record a store of today's format in tests/released/, with what today's code reads from it.

    uv run scripts/record_store.py

Run it once for each new format. tests/test_stored_format.py holds all later code to every such store.
"""

import argparse
import asyncio
import json
import platform
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

from handrail_action_kernel import Action, ActionKernel, OutcomeUnknown, Tool

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from released.shop import PASSWORD, RECEIPT, TOKEN, USER, Shop  # noqa: E402

FAR_OFF = datetime(2500, 1, 1, tzinfo=UTC).timestamp()
WHO = {"proposed_by": "agent-1", "user_id": USER}


async def record_actions(shop: Shop) -> None:
    """An action in each phase, and a few that got there another way. The tests find each by its key."""
    kernel = shop.kernel

    async def refund(
        key: str, amount: int, order: str = "A-1", on: ActionKernel = kernel, **options: Any
    ) -> Action:
        return await on.call("refund", {"order": order, "amount": amount}, key=key, **WHO, **options)

    def lose(inputs: object, ctx: object) -> None:
        raise OutcomeUnknown("The line went dead.")

    await refund("completed", 10, intent="A small refund", labels={"ticket": "7"})
    await refund("failed", 10, "closed")
    await refund("rejected", 5000)
    await refund("pending_approval", 200)
    await kernel.approve((await refund("approved", 300)).id, approver_id="ops", reason="A good customer")
    await kernel.deny((await refund("denied", 400)).id, approver_id="ops")
    await kernel.cancel((await refund("cancelled", 500)).id, by="ops")
    await kernel.call("set_password", {"password": PASSWORD}, key="secret", **WHO)

    # An edit stays "proposed" until it meets a gate.
    edited = {"order": "A-1", "amount": 150}
    gateless = ActionKernel(None, store=shop.store)
    await gateless.approve((await refund("edited", 600)).id, approver_id="ops", inputs=edited)

    yesterday = Shop(shop.store, clock=lambda: datetime.now(UTC) - timedelta(days=1))
    await kernel.get((await refund("expired", 10, "brief", on=yesterday.kernel)).id)

    handed = kernel.propose(tool="refund", inputs={"order": "A-1", "amount": 20}, key="executing", **WHO)
    await kernel.hand_off(handed)
    lapsed = kernel.propose(tool="refund", inputs={"order": "A-1", "amount": 21}, key="unreported", **WHO)
    await kernel.hand_off(lapsed, timeout=0.001, host_decides=True)
    await asyncio.sleep(0.01)
    await kernel.get(lapsed.id)

    await kernel.call(wire(lose), {}, key="unknown", **WHO)
    settled = await kernel.call(wire(lose), {"to": "bob"}, key="settled", **WHO)
    await kernel.settle(settled.id, happened=True, by="ops")


async def record_memory_and_budgets(shop: Shop) -> None:
    """A vote that is half cast, a memory and a charge."""
    await shop.treasury.call("refund", {"order": "C-1", "amount": 60}, key="charged", session_id="s", **WHO)
    large = await shop.treasury.call("refund", {"order": "C-2", "amount": 35}, key="signed", **WHO)
    await shop.treasury.approve(large.id, approver_id="ops")


async def record_runs(shop: Shop) -> None:
    await shop.agent.run("Refund B-1 30", key="finished", session_id="chat")
    await shop.agent.run("Refund B-2 700", key="waiting")
    await shop.connectors.accounts(shop.store, USER).set_token("crm", TOKEN)
    await shop.data.files.put("receipts/B-1.pdf", RECEIPT, "application/pdf")


def wire(execute: Callable[..., Any]) -> Tool:
    declaration = {"sandbox": "read", "effects": ["external_call"], "inputs": {"type": "object"}}
    return Tool(name="wire", description="Wire money.", execute=execute, **declaration)


async def record(path: Path) -> tuple[int, str, str]:
    """The format, the dump and the reading."""
    shop = Shop(path)
    await record_actions(shop)
    await record_memory_and_budgets(shop)
    await record_runs(shop)
    reading = json.dumps(await shop.read(), indent=1, ensure_ascii=False)
    with closing(sqlite3.connect(":memory:")) as copy:

        async def crash(inputs: object, ctx: object) -> None:
            """A copy made while a tool runs is what a crash would leave."""
            with closing(sqlite3.connect(path)) as live:
                live.backup(copy)

        await shop.kernel.call(wire(crash), {"to": "cy"}, key="crashed", **WHO)
        await shop.kernel.aclose()
        # Whenever it is read, the crashed claim has lapsed and the one that was handed off has not.
        statement = "UPDATE handrail_streams SET expires = iif(holder IS NULL, ?, 0) WHERE token IS NOT NULL"
        copy.execute(statement, (FAR_OFF,))
        [(version,)] = copy.execute("SELECT version FROM handrail_format")
        return version, "\n".join(copy.iterdump()), reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--unreleased", action="store_true", help="replace the files: no release has the format"
    )
    unreleased = parser.parse_args().unreleased
    # A claim names its machine and process, inside the hash chain, where nothing can be changed afterwards.
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("handrail_action_kernel._store.holder._describe", return_value="another-machine|1|1"),
    ):
        version, dump, reading = asyncio.run(record(Path(folder, "store.db")))
    for private in (folder, str(ROOT), f"{Path.home()}/", f"{platform.node()} "):
        if private in dump + reading:
            sys.exit(f"The store holds {private!r}, which is this machine's. Nothing was written.")
    target = ROOT / f"tests/released/store-{version}.sql"
    if target.exists() and not unreleased:
        sys.exit(f"Format {version} is recorded already. If no release has it, pass --unreleased.")
    target.write_text(dump + "\n", encoding="utf-8")
    target.with_suffix(".json").write_text(reading + "\n", encoding="utf-8")
    print(f"Recorded {target.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
