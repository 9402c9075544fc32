"""A run's audit trail has every action of the run, and reads no others."""

import pytest

from handrail import Agent, Connector, ConnectorRegistry, Policy, execute_python
from handrail.testing import call
from handrail_action_kernel import ActionKernel, Sandbox
from support.desk import POLICY, Desk, steps

pytestmark = pytest.mark.anyio


def proposed(agent, run_id):
    return [e.details["action_id"] for e in agent.get_audit_trail(run_id) if e.type == "action_proposed"]


@pytest.mark.usefixtures("any_backend")
async def test_the_trail_has_every_action_that_the_ledger_has(root, serve):
    desk = Desk()
    clerk = desk.agent(steps(call("refund", amount=500), "Refunded"), name="clerk")
    script = steps(
        [call("lookup", order="1"), call("no_such_tool"), call("refund", amount=5000)],
        call("execute_python", code="[request('crm', 'GET', f'/{n}').status for n in range(3)]"),
        call("clerk", task="Refund"),
        "Done",
    )
    agent = Agent.create(
        model=script,
        tools=[desk.lookup, desk.refund, execute_python, clerk.as_tool(description="Refunds")],
        connectors=ConnectorRegistry([Connector(name="crm", base_url=serve().url, api_key="planted-key")]),
        policy=Policy.from_yaml(POLICY),
        sandbox=Sandbox(root),
    )
    result = await agent.run("Go", user_id="ada")
    await agent.approve(result.pending[0].id, approver_id="ops", inputs={"amount": 50})
    result = await agent.continue_run(result.run_id)

    recorded = (await ActionKernel(None, store=agent.store).actions())[::-1]
    assert (result.status, len(recorded)) == ("completed", 10)
    assert sorted(proposed(agent, result.run_id)) == sorted(action.id for action in recorded)
    assert proposed(agent, recorded[-1].labels["run_id"]) == [action.id for action in recorded[-2:]]


async def test_other_runs_add_nothing_to_the_work_of_a_trail():
    agent = Desk().agent(steps(call("refund", amount=5), "Done"))
    run_id = (await agent.run("Go")).run_id
    connection = agent.store._database._connection.raw

    def instructions():
        counted = []
        connection.set_progress_handler(lambda: counted.append(1), 1)
        assert len(proposed(agent, run_id)) == 1
        connection.set_progress_handler(None, 1)
        return len(counted)

    instructions()  # Compiles the statements.
    alone = instructions()
    for _ in range(100):
        await agent.run("Go")
    assert instructions() < alone * 1.1
