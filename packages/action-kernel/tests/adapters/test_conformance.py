"""The same promises, under the same policy, in each of the five hosts."""

from contextlib import suppress
from importlib import import_module

import anyio
import pytest

from support.hosts import Shop

pytestmark = pytest.mark.anyio

HOSTS = ["pydantic_ai", "openai_agents", "langchain", "mcp", "claude_code"]


@pytest.fixture(params=HOSTS)
def host(request):
    if request.param != "claude_code":
        pytest.importorskip(request.param.removeprefix("openai_"))
    return import_module(f"support.hosts.{request.param}")


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


async def test_an_allowed_call_runs_and_is_recorded(host, shop):
    run = await host.start(shop, {"amount": 50})
    assert (run.told, shop.refunds) == ("Refund 1: 50", [50])
    (action,) = await shop.actions()
    assert (action.phase, action.inputs, action.decision.rule) == ("completed", {"amount": 50}, "small")
    keeps_output = not host.__name__.endswith("claude_code")
    assert ("Refund 1: 50" in str(action.observation.payload)) == keeps_output


async def test_the_same_call_in_a_new_run_is_a_new_action(host, shop):
    for _ in range(2):
        await host.start(shop, {"amount": 50})
    assert shop.refunds == [50, 50]


async def test_a_denied_call_tells_the_model_why(host, shop):
    run = await host.start(shop, {"amount": 9999})
    assert "Far too much" in run.told
    assert (shop.refunds, await shop.phases()) == ([], ["rejected"])


async def test_an_ask_waits_for_approval_from_another_process(host, shop):
    run = await host.start(shop, {"amount": 500})
    run = await host.resume(shop, run)
    assert (run.told, shop.refunds) == (None, [])
    await shop.answer("approve")
    assert shop.refunds == []
    assert (await host.resume(shop, run)).told == "Refund 1: 500"
    assert [(a.phase, a.approver_id) for a in await shop.actions()] == [("completed", "ops")]


@pytest.mark.parametrize("answer", [None, True])
async def test_a_denial_from_another_process_holds_whatever_the_host_says(host, shop, answer):
    run = await host.start(shop, {"amount": 500})
    await shop.answer("deny", "--reason", "Not today")
    assert "Not today" in (await host.resume(shop, run, answer)).told
    assert (shop.refunds, await shop.phases()) == ([], ["rejected"])


async def test_a_yes_in_the_host_is_recorded_as_the_approval(host, shop):
    run = await host.start(shop, {"amount": 500})
    assert (await host.resume(shop, run, True)).told == "Refund 1: 500"
    (action,) = await shop.actions()
    assert action.phase == "completed"
    assert action.approver_id


@pytest.mark.parametrize("host", HOSTS[:-1], indirect=True)  # Claude Code tells no hook of a no.
async def test_a_no_in_the_host_is_recorded_and_final(host, shop):
    run = await host.start(shop, {"amount": 500})
    assert (await host.resume(shop, run, False)).told
    assert await shop.phases() == ["rejected"]
    await host.resume(shop, run, True)
    assert shop.refunds == []


async def test_a_yes_in_the_host_does_not_stand_in_for_a_named_approver(host, shop):
    run = await host.resume(shop, await host.start(shop, {"amount": 6000}), True)
    assert (run.told, shop.refunds) == (None, [])
    await shop.answer("approve", by="cfo")
    assert (await host.resume(shop, run)).told == "Refund 1: 6000"


async def test_a_gate_that_raises_denies(host, shop):
    shop.gate = lambda action: 1 / 0
    assert "ZeroDivisionError" in (await host.start(shop, {"amount": 50})).told
    assert (shop.refunds, await shop.phases()) == ([], ["rejected"])


async def test_resuming_twice_runs_once(host, tmp_path, store_url):
    shop = Shop(tmp_path, store_url)
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    first, second = await host.resume(shop, run), await host.resume(shop, run, True)
    assert (shop.refunds, await shop.phases()) == ([500], ["completed"])
    assert first.told == "Refund 1: 500"
    assert second.told == first.told or "already run" in second.told


@pytest.mark.parametrize("host", HOSTS[:-1], indirect=True)  # Claude Code runs its tools itself.
async def test_resumes_at_the_same_moment_run_once(host, shop):
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(host.resume, shop, run)
    assert (shop.refunds, await shop.phases()) == ([500], ["completed"])


async def test_arguments_changed_after_approval_are_gated_again(host, shop):
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    assert (await host.resume(shop, run, arguments={"amount": 700})).told is None
    assert (shop.refunds, (await shop.waiting()).inputs) == ([], {"amount": 700})


async def test_an_approvers_edit_is_what_runs(host, shop):
    run = await host.start(shop, {"amount": 500})
    await shop.approve(inputs={"amount": 200})
    assert (await host.resume(shop, run)).told == "Refund 1: 200"


async def test_a_rule_added_during_the_wait_wins_over_the_approval(host, shop):
    run = await host.start(shop, {"amount": 500})
    await shop.approve()
    shop.gate.write_text("rules: [{tools: [refund], decision: deny, reason: Frozen}]")
    assert "Frozen" in (await host.resume(shop, run)).told
    assert shop.refunds == []


async def test_an_argument_of_another_type_cannot_slip_past_a_rule(host, shop):
    shop.gate.write_text("{default: allow, rules: [{when: inputs.amount >= 66, decision: deny}]}")
    await host.start(shop, {"amount": "66"})
    assert (shop.refunds, await shop.phases()) == ([], ["rejected"])


async def test_a_tool_that_raises_is_recorded_as_failed(host, shop):
    with suppress(ValueError):  # Some hosts let a tool's error end the run.
        await host.start(shop, {"amount": 13})
    assert await shop.phases() == ["failed"]


async def test_a_sub_agents_call_is_denied_too(host, shop):
    assert "Far too much" in (await host.start(shop, {"amount": 9999}, sub_agent=True)).told
    (action,) = await shop.actions(tool="refund")
    assert (action.phase, action.agents[-1], shop.refunds) == ("rejected", "clerk", [])
    assert len(action.agents) == (1 if host.__name__.endswith("mcp") else 2)


async def test_a_sub_agents_ask_pauses_the_run_and_runs_once(host, shop):
    run = await host.start(shop, {"amount": 500}, sub_agent=True)
    assert (run.told, shop.refunds) == (None, [])
    await shop.answer("approve")
    assert (await host.resume(shop, run)).told == "Refund 1: 500"
    await host.resume(shop, run)
    assert shop.refunds == [500]
    assert {action.phase for action in await shop.actions()} == {"completed"}
