"""A server's elicitation is a question to the run's user."""

import json
import sys

import anyio
import pytest

from handrail import MCPServer
from support import mcp_counter
from support.desk import until
from support.mcp_plain import Plain
from support.relay import prompt, relay_agent

pytestmark = pytest.mark.anyio


def asking(**fields):
    form = {"message": "Which?", "requestedSchema": {"type": "object", "properties": fields}}
    return prompt("act", what="ask", form=form)


async def answered(agent, waiting, answer):
    (question,) = waiting.pending
    assert question.kind == "question"
    await agent.answer(question.id, answer)
    return await agent.continue_run(waiting.run_id)


SEAT = {"seat": {"type": "integer"}}


@pytest.mark.parametrize(
    ("fields", "answer", "sent"),
    [
        (SEAT, {"seat": 7}, {"action": "accept", "content": {"seat": 7}}),
        (SEAT, 7, {"action": "accept", "content": {"seat": 7}}),
        (SEAT, None, {"action": "decline"}),
        ({}, True, {"action": "accept", "content": {}}),
        ({}, False, {"action": "decline"}),
    ],
)
async def test_a_call_that_asks_goes_on_with_the_answer_and_is_sent_once(tmp_path, fields, answer, sent):
    plain = Plain(tmp_path)
    async with relay_agent(tools=[MCPServer(plain.command)]) as agent:
        result = await answered(agent, await agent.run(asking(**fields)), answer)
    assert (json.loads(result.text), plain.effects) == (sent, ["ask"])


async def test_two_users_get_their_own_answers(tmp_path):
    async with relay_agent(tools=[MCPServer(Plain(tmp_path).command)], user_id=None) as agent:
        first, second = [await agent.run(asking(**SEAT), user_id=user) for user in ("ann", "bob")]
        assert "2" in (await answered(agent, second, 2)).text
        assert "1" in (await answered(agent, first, 1)).text


async def test_a_question_that_could_be_another_users_is_shown_to_nobody(tmp_path):
    plain = Plain(tmp_path)
    async with relay_agent(tools=[MCPServer(plain.command)]) as agent, anyio.create_task_group() as tasks:
        tasks.start_soon(agent.run, prompt("act", what="hold"))
        await until(lambda: plain.effects)
        assert (await agent.run(asking(**SEAT))).status == "completed"
        await agent.run(prompt("act", what="release"))


async def test_a_call_that_was_held_by_a_process_that_ended_is_unknown(tmp_path):
    plain, store = Plain(tmp_path), str(tmp_path / "s.db")
    async with relay_agent(tools=[MCPServer(plain.command)], store=store) as agent:
        waiting = await agent.run(asking(**SEAT))
    async with relay_agent(tools=[MCPServer(plain.command)], store=store) as agent:
        result = await answered(agent, waiting, 7)
    assert ([item.kind for item in result.pending], plain.effects) == (["unknown"], ["ask"])


async def test_a_real_servers_questions_are_answered_in_both_eras():
    async with relay_agent(tools=[MCPServer([sys.executable, mcp_counter.__file__])]) as agent:
        again = await answered(agent, await agent.run(prompt("total")), 3)
        assert (await answered(agent, again, 4)).text == "3+4 in 3 rounds"

        assert "part of it" in (await agent.run(prompt("seat"))).text.lower()
        assert (await answered(agent, await agent.run(prompt("seat")), 7)).text == "7"
