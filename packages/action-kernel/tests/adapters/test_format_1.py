"""A run that paused under store format 1, and was approved there, goes on once."""

import json
import sqlite3
from base64 import b64decode
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest

from support.hosts import Run, Shop

pytestmark = pytest.mark.anyio

RECORDED = json.loads((Path(__file__).parents[4] / "tests/released/hosts-1.json").read_text())
SCRIPT = ({"amount": 500}, False)


def pydantic_ai(host, messages):
    requests = host.DeferredToolRequests(
        approvals=[host.ToolCallPart("refund", SCRIPT[0], "call_0")],
        metadata={"call_0": {"handrail_action": "as it was told"}},
    )
    return SCRIPT, json.dumps(messages), requests


def openai_agents(host, state):
    return SCRIPT, json.dumps(state)


def langchain(host, saved):
    def typed(pair):
        return pair[0], b64decode(pair[1])

    saver = host.InMemorySaver()
    for name, checkpoint, metadata, parent in saved["checkpoints"]:
        saver.storage["1"][""][name] = typed(checkpoint), typed(metadata), parent
    for key, writes in saved["writes"]:
        saver.writes[tuple(key)] = {tuple(k): (task, to, typed(v), path) for k, task, to, v, path in writes}
    saver.blobs.update({tuple(key): typed(value) for key, value in saved["blobs"]})
    return *SCRIPT, saver


@pytest.mark.parametrize("restore", [pydantic_ai, openai_agents, langchain])
async def test_an_approval_that_waited_through_the_upgrade_holds(tmp_path, restore):
    pytest.importorskip(restore.__name__.removeprefix("openai_"))
    host, recorded = import_module(f"support.hosts.{restore.__name__}"), RECORDED[restore.__name__]
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as database:
        database.executescript("\n".join(recorded["store"]))
    shop, run = Shop(tmp_path), Run(None, restore(host, recorded["saved"]))
    for _ in range(2):
        assert (await host.resume(shop, run)).told == "Refund 1: 500"
    assert (shop.refunds, await shop.phases()) == ([500], ["completed"])
