"""The airline example, replayed over recorded conversations of a real model."""

import json
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from handrail_action_kernel import Policy, ToolError, run_command
from support.gated import Gated

POLICY = Path(__file__).parents[4] / "docs" / "examples" / "airline" / "policy.yaml"


def outcome(text):
    if text.startswith("Error"):
        return ToolError(text)
    with suppress(ValueError):
        return json.loads(text)
    return text


@pytest.mark.anyio
async def test_it_stops_wrong_writes_and_no_expected_one(shared):
    kernel = Gated(
        Policy.from_file(POLICY, observe=True), clock=lambda: datetime(2024, 5, 15, 15, tzinfo=UTC)
    )
    seen, stopped = Counter(), Counter()
    for line in (shared / "airline" / "conversations.jsonl").read_text().splitlines():
        conversation = json.loads(line)
        for call in conversation["calls"]:
            gives = outcome(conversation["messages"][call["result_at"]]["content"])
            action = await kernel.do(call["tool"], call["inputs"], gives, session_id=str(conversation["id"]))
            seen[call["label"]] += 1
            stopped[call["label"]] += action.decision.observed != "allow"
    assert (seen["wrong"], seen["expected"]) == (35, 40)
    assert (stopped["wrong"], stopped["expected"]) == (14, 0)


def test_it_fits_the_airlines_tools(shared):
    assert run_command(["check", str(POLICY), "--tools", str(shared / "airline" / "tools.json")]) == 0
