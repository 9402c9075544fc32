"""Handing work to a sub-agent changes nothing about what is checked, heard or done."""

import pytest

from handrail import Agent, Limits, Policy, tool
from handrail.testing import ScriptedModel, call
from support.desk import Desk, results, steps

pytestmark = pytest.mark.anyio


def asking_for(*tools):
    return Policy.from_yaml(f"{{default: allow, rules: [{{id: ask, tools: {list(tools)}, decision: ask}}]}}")


@pytest.mark.parametrize("objector", ["top", "middle", "bottom", None])
async def test_every_ancestors_checker_must_hold_and_every_listener_hears(objector):
    paid, heard = [], []

    @tool(sandbox="read", effects=["external_call"], preconditions=["open"])
    async def pay() -> str:
        """Pay."""
        paid.append(1)
        return "Paid."

    def make(name, tool, first, **more):
        return Agent.create(
            model=steps(first, "Done."),
            name=name,
            description="Works.",
            tools=[tool],
            precondition_checker=lambda _: {"holds": name != objector},
            observation_sink=lambda seen: heard.append((name, seen.tool)),
            on_pending=lambda action: heard.append((name, "pending")),
            **more,
        )

    bottom = make("bottom", pay, call("pay"))
    middle = make("middle", bottom.as_tool(), call("bottom", task="Pay"))
    top = make("top", middle.as_tool(), call("middle", task="Pay"), policy=asking_for("pay"))
    result = await top.run("Go")
    await top.approve(result.pending[0].id, approver_id="ops")
    await top.continue_run(result.run_id)

    everyone = ["top", "middle", "bottom"]
    assert [name for name, what in heard if what == "pending"] == everyone
    assert [name for name, what in heard if what == "pay"] == ([] if objector else everyone)
    assert len(paid) == (objector is None)


async def test_effects_behind_a_sub_agent_that_waits_wait_too():
    desk = Desk()
    clerk = desk.agent(steps(call("refund", amount=500), "Done."), name="clerk", description="Pays.")
    reply = [call("clerk", task="Pay"), call("refund", amount=1)]
    boss = desk.agent(steps(reply, "Done."), tools=[clerk.as_tool(), desk.refund])
    result = await boss.run("Go")
    assert desk.done == []
    await boss.approve(result.pending[0].id, approver_id="ops")
    await boss.continue_run(result.run_id)
    assert desk.done == ["refund 500", "refund 1"]


async def edited_in_mid_run(desk, clerks_model, tmp_path):
    """A parent and its run, whose sub-agent had begun before an approver changed its task."""

    def boss(policy):
        clerk = desk.agent(clerks_model, name="clerk", description="Pays.")
        model = steps(call("clerk", task="Pay all three"), "Done.")
        return Agent.create(model=model, tools=[clerk.as_tool()], policy=policy, store=tmp_path / "s.db")

    result = await boss(Policy.allow_all()).run("Go")
    stricter = boss(asking_for("clerk"))
    await stricter.approve(result.pending[0].id, approver_id="ops")
    [delegation] = (await stricter.continue_run(result.run_id)).pending
    await stricter.approve(delegation.id, approver_id="ops", inputs={"task": "Leave out the last"})
    return stricter, result


async def test_an_edited_delegation_goes_on_from_what_is_done(tmp_path):
    desk = Desk()
    later = [call("refund", amount=500), call("refund", amount=2)]
    clerks_model = steps(call("refund", amount=1), later, "Done.")
    stricter, result = await edited_in_mid_run(desk, clerks_model, tmp_path)

    assert (await stricter.continue_run(result.run_id)).status == "completed"
    assert desk.done == ["refund 1", "refund 500"]
    assert clerks_model.requests[-1].messages[-1].text.endswith("Leave out the last")
    assert len({entry.run_id for entry in await stricter.aget_audit_trail()}) == 2


async def test_a_parent_is_told_what_a_child_did_before_it_gave_up():
    desk = Desk()
    clerk = desk.agent([call("refund", amount=5)], name="clerk", description="Pays.", limits=Limits(steps=1))
    model = ScriptedModel([call("clerk", task="Pay"), "Done."])
    await desk.agent(model, tools=[clerk.as_tool()]).run("Go")
    assert 'Done: refund {"amount": 5}' in results(model)[0].text


async def test_a_reworded_description_does_not_cancel_a_sub_agent(tmp_path):
    desk = Desk()

    def boss(description):
        clerk = desk.agent(steps(call("refund", amount=500), "Done."), name="clerk", description=description)
        model = steps(call("clerk", task="Pay"), "Done.")
        return desk.agent(model, tools=[clerk.as_tool()], store=tmp_path / "s.db")

    waiting = await boss("Pays.").run("Go")
    deployed = boss("Pays customers back.")
    await deployed.approve(waiting.pending[0].id, approver_id="ops")
    result = await deployed.continue_run(waiting.run_id)
    assert (result.status, result.warnings, desk.done) == ("completed", [], ["refund 500"])


async def test_compaction_keeps_the_edited_task_and_not_the_first(tmp_path):
    desk = Desk()
    script = [call("refund", amount=500), *[call("lookup", order="word " * 100)] * 5, "Done."]
    clerks_model = ScriptedModel(script, context_window=800)
    stricter, result = await edited_in_mid_run(desk, clerks_model, tmp_path)
    await stricter.continue_run(result.run_id)

    _, heading, task = clerks_model.requests[-1].messages[0].text.partition("you are working on]")
    assert heading and task.endswith("Leave out the last")


async def test_a_sub_agent_that_is_renamed_behind_its_tool_goes_on(tmp_path):
    desk = Desk()

    def boss(name):
        clerk = desk.agent(steps(call("refund", amount=500), "Done."), name=name, description="Pays.")
        model = steps(call("clerk", task="Pay"), "Done.")
        return desk.agent(model, tools=[clerk.as_tool(name="clerk")], store=tmp_path / "s.db")

    waiting = await boss("clerk").run("Go")
    deployed = boss("cashier")
    await deployed.approve(waiting.pending[0].id, approver_id="ops")
    assert ((await deployed.continue_run(waiting.run_id)).status, desk.done) == ("completed", ["refund 500"])
