import asyncio
import json

import anyio
import pytest
from pydantic import SecretStr

from handrail import (
    Agent,
    ConfigurationError,
    Image,
    Limits,
    Middleware,
    Policy,
    ProviderError,
    Reply,
    RunError,
    ToolCall,
    ToolContext,
    tool,
)
from handrail._base.messages import Usage
from handrail.testing import ScriptedModel, call, replay
from support.desk import Desk, results, steps

pytestmark = pytest.mark.anyio


@pytest.fixture
def desk():
    return Desk()


async def test_a_run_calls_tools_and_answers(desk, store_url):
    model = ScriptedModel([call("lookup", order="1"), call("refund", amount=5), "Done."])
    async with desk.agent(model, store=store_url) as agent:
        result = await agent.run("Refund order 1")
    assert (result.status, result.text, result.output, result.pending) == ("completed", "Done.", "Done.", [])
    assert desk.done == ["lookup 1", "refund 5"]
    assert [each.text for each in results(model)] == ["order 1 exists", "refunded 5"]


async def test_an_approval_from_another_agent_runs_the_call_once(desk, store_url):
    script = (call("refund", amount=500), "Done.")
    async with desk.agent(steps(*script), store=store_url) as first:
        waiting = await first.run("Refund")
    (item,) = waiting.pending
    assert (waiting.status, item.kind, item.rule, item.inputs) == (
        "waiting",
        "approval",
        "large",
        {"amount": 500},
    )
    with pytest.raises(RunError, match=f"{item.id}.*approve.*continue_run"):
        _ = waiting.output

    async with desk.agent(steps(*script), store=store_url) as second:
        events = len(second.get_audit_trail(waiting.run_id))
        assert (await second.continue_run(waiting.run_id)).pending == [item]
        assert len(second.get_audit_trail(waiting.run_id)) == events
        await second.approve(item.id, approver_id="ops")
        ends = await asyncio.gather(*(second.continue_run(waiting.run_id) for _ in range(3)))
        assert [end.text for end in ends] == ["Done."] * 3
        assert desk.done == ["refund 500"]
        assert "ops" in [entry.details.get("by") for entry in second.get_audit_trail(waiting.run_id)]


async def test_a_denial_reaches_the_model_with_its_reason(desk):
    agent = desk.agent(model := steps(call("refund", amount=500), "Sorry."))
    waiting = await agent.run("Refund")
    await agent.deny(waiting.pending[0].id, approver_id="ops", reason="Not this customer")
    assert (await agent.continue_run(waiting.run_id)).text == "Sorry."
    assert desk.done == []
    assert results(model)[0].is_error
    assert "Not this customer" in results(model)[0].text


async def test_an_approvers_edit_runs_and_the_model_is_told(desk):
    agent = desk.agent(model := steps(call("refund", amount=500), "Done."))
    waiting = await agent.run("Refund")
    await agent.approve(waiting.pending[0].id, approver_id="ops", inputs={"amount": 50})
    assert (await agent.continue_run(waiting.run_id)).status == "completed"
    assert desk.done == ["refund 50"]
    assert '"amount": 50' in results(model)[0].text


async def test_effects_keep_their_order_behind_a_wait_and_all_asks_show_at_once(desk):
    calls = [
        call("refund", amount=500),
        call("refund", amount=5),
        call("refund", amount=600),
        call("lookup", order="1"),
    ]
    agent = desk.agent(model := steps(calls, "Done."))
    waiting = await agent.run("Refund")
    first, second = waiting.pending
    assert desk.done == ["lookup 1"]
    await agent.approve(second.id, approver_id="ops")
    assert (await agent.continue_run(waiting.run_id)).pending == [first]
    assert desk.done == ["lookup 1"]
    await agent.approve(first.id, approver_id="ops")
    await agent.continue_run(waiting.run_id)
    assert desk.done == ["lookup 1", "refund 500", "refund 5", "refund 600"]
    assert [each.name for each in results(model)] == ["refund", "refund", "refund", "lookup"]


async def test_calls_without_effects_run_side_by_side():
    barrier = asyncio.Barrier(3)

    @tool(sandbox="read", effects=[], timeout=20)
    async def meet(n: int) -> int:
        await barrier.wait()
        return n

    model = ScriptedModel([[call("meet", n=n) for n in range(3)], "Met."])
    await Agent.create(model=model, tools=[meet]).run("Go")
    assert [each.text for each in results(model)] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (ToolCall("c", "refund", '{"amount": 5'), "JSON"),
        (call("refund", amount="lots"), "amount"),
        (call("nope"), "nope"),
    ],
)
async def test_a_bad_call_runs_nothing_is_recorded_and_may_be_retried(desk, bad, said):
    agent = desk.agent(model := steps(bad, call("refund", amount=5), "Done."))
    await agent.run("Refund")
    assert desk.done == ["refund 5"]
    assert said in results(model)[0].text
    assert [e.details["phase"] for e in agent.get_audit_trail() if e.type == "tool_returned"] == [
        "rejected",
        "completed",
    ]


async def test_with_no_policy_only_reading_runs_unasked(desk):
    def plain(text: str) -> str:
        """Not declared."""
        return text

    @tool(sandbox="read", effects=[], permissions=["network.egress"])
    def fetch() -> str:
        return "fetched"

    calls = [call("lookup", order="1"), call("refund", amount=1), call("plain", text="x"), call("fetch")]
    result = await desk.agent([calls], policy=None, tools=[desk.lookup, desk.refund, plain, fetch]).run("Go")
    assert desk.done == ["lookup 1"]
    assert [item.tool for item in result.pending] == ["refund", "plain", "fetch"]
    assert "@tool(" in result.pending[1].reason
    assert "decision: allow" in result.pending[1].reason


def foreign_tools():
    import agents
    import langchain_core.tools
    import pydantic_ai

    def double(n: int) -> int:
        """Double a number."""
        return n * 2

    return [langchain_core.tools.tool(double), agents.function_tool(double), pydantic_ai.Tool(double)]


@pytest.mark.parametrize("framework", range(3))
async def test_another_frameworks_tool_asks_and_then_runs(framework):
    agent = Agent.create(
        model=(model := steps(call("double", n=21), "Done.")), tools=[foreign_tools()[framework]]
    )
    waiting = await agent.run("Go")
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    await agent.continue_run(waiting.run_id)
    assert results(model)[0].text == "42"


async def test_the_same_key_is_the_same_run(desk):
    agent = desk.agent(model := steps(call("refund", amount=5), "Done."))
    ends = await asyncio.gather(*(agent.run("Refund", key="k") for _ in range(3)))
    assert len({end.run_id for end in ends}) == 1
    assert (desk.done, len(model.requests)) == (["refund 5"], 2)
    with pytest.raises(RunError, match="new key"):
        await agent.run("Something else", key="k")
    assert (await agent.run("Refund", key="k", user_id="other")).run_id != ends[0].run_id


async def test_a_providers_failure_raises_and_the_run_goes_on(desk):
    agent = desk.agent([call("refund", amount=5), ProviderError("Overloaded."), "Done."])
    with pytest.raises(ProviderError) as caught:
        await agent.run("Refund")
    assert (await agent.continue_run(caught.value.run_id)).text == "Done."
    assert desk.done == ["refund 5"]


async def test_a_run_is_continued_only_by_its_own_agent_and_user(desk, tmp_path):
    store = tmp_path / "s.db"
    waiting = await desk.agent([call("refund", amount=500)], store=store, user_id="ann").run("Refund")
    with pytest.raises(RunError, match="another user"):
        await desk.agent([], store=store, user_id="bob").continue_run(waiting.run_id)
    with pytest.raises(RunError, match="belongs to the agent"):
        await desk.agent([], store=store, name="other").continue_run(waiting.run_id)
    with pytest.raises(RunError, match="no run"):
        await desk.agent([], store=store).continue_run("run_nope")


@pytest.mark.parametrize("removed", [False, True])
async def test_changed_tools_are_reported_and_run_under_no_old_approval(desk, tmp_path, removed):
    script, store = (call("refund", amount=500), "Sorry."), tmp_path / "s.db"
    waiting = await (first := desk.agent(steps(*script), store=store)).run("Refund")
    await first.approve(waiting.pending[0].id, approver_id="ops")

    @tool(sandbox="read", effects=["external_call", "publication"])
    def refund(amount: int) -> str:
        desk.done.append("changed")

    second = desk.agent(model := steps(*script), store=store, tools=[] if removed else [refund])
    result = await second.continue_run(waiting.run_id)
    assert desk.done == []
    assert "refund" in result.warnings[0]
    assert results(model)[0].text.startswith("Refused")


async def test_middleware_wraps_both_calls_and_the_gate_sees_its_change(desk):
    seen = []

    class Doubles(Middleware):
        async def wrap_model_call(self, request, call_next, run):
            seen.append((run.step, run.deps))
            return await call_next(request)

        async def wrap_tool_call(self, call, call_next, run):
            seen.append("tool")
            try:
                return await call_next(ToolCall(call.id, call.name, {"amount": 100 * len(seen)}))
            except Exception:
                pytest.fail("A wait is no error.")

    agent = desk.agent(steps(call("refund", amount=1), "Done."), middleware=[Doubles()])
    waiting = await agent.run("Refund", deps="db")
    assert waiting.pending[0].inputs == {"amount": 200}
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    await agent.continue_run(waiting.run_id)
    assert desk.done == ["refund 200"]
    assert seen == [(0, "db"), "tool", "tool", (1, None)]


async def test_middleware_that_retries_never_runs_a_tool_twice(desk):
    class Retries(Middleware):
        async def wrap_tool_call(self, call, call_next, run):
            await call_next(call)
            return await call_next(call)

    await desk.agent([call("refund", amount=1), "Done."], middleware=[Retries()]).run("Refund")
    assert desk.done == ["refund 1"]


@pytest.mark.parametrize(
    ("limits", "said", "asked"),
    [(Limits(steps=3), "steps", 3), (Limits(tokens=250), "tokens", 3), (Limits(cost=1), "No price", 1)],
)
async def test_a_limit_stops_a_run(desk, limits, said, asked):
    reply = Reply(calls=(ToolCall("c", "lookup", {"order": "1"}),), usage=Usage(90, 10))
    result = await desk.agent(model := ScriptedModel(lambda _: reply), limits=limits).run("Go")
    assert (result.status, len(model.requests)) == ("limit_reached", asked)
    with pytest.raises(RunError, match=said):
        _ = result.output


async def test_cost_is_limited_and_reported_where_the_price_is_known(desk):
    reply = Reply(calls=(ToolCall("c", "lookup", {"order": "1"}),), usage=Usage(100_000, 0), model="gpt-4.1")
    model = ScriptedModel(lambda _: reply)
    model.vendor = "openai"
    agent = desk.agent(model, limits=Limits(cost=0.5))
    assert (await agent.run("Go")).status == "limit_reached"
    assert agent.get_metrics().cost == pytest.approx(0.6)


async def test_a_limit_holds_across_a_wait(desk):
    agent = desk.agent(ScriptedModel(lambda _: call("refund", amount=500)), limits=Limits(steps=2))
    result = await agent.run("Go")
    while result.pending:
        await agent.approve(result.pending[0].id, approver_id="ops")
        result = await agent.continue_run(result.run_id)
    assert (result.status, len(desk.done)) == ("limit_reached", 2)


async def test_the_time_limit_cuts_off_a_model_call(desk):
    result = await desk.agent(lambda _: anyio.sleep_forever(), limits=Limits(time=0.05)).run("Go")
    assert result.status == "limit_reached"
    assert "time" in result.reason


async def test_a_model_that_repeats_a_denied_call_is_stopped(desk):
    result = await desk.agent(model := ScriptedModel(lambda _: call("refund", amount=5000))).run("Go")
    assert (result.status, len(model.requests), desk.done) == ("limit_reached", 3, [])


@pytest.mark.parametrize(("stop", "status"), [("length", "limit_reached"), ("refusal", "completed")])
async def test_a_cut_off_or_refused_reply_is_no_answer(desk, stop, status):
    result = await desk.agent([Reply("I", stop=stop)]).run("Go")
    assert (result.status, result.stop_reason) == (status, stop)
    with pytest.raises(RunError):
        _ = result.output


async def test_an_oversized_result_is_stored_whole_and_shown_in_part():
    @tool(sandbox="read", effects=[])
    def dump() -> str:
        return "a" + "x" * 100_000 + "z"

    agent = Agent.create(
        model=(model := steps(call("dump"), "Done.")), tools=[dump], limits=Limits(result_chars=100)
    )
    await agent.run("Go")
    shown = results(model)[0].text
    assert (shown[0], shown[-1], len(shown) < 200, "99,902 characters" in shown) == ("a", "z", True, True)
    assert any("a" + "x" * 100_000 + "z" in json.dumps(entry.details) for entry in agent.get_audit_trail())


async def test_images_reach_the_model_from_the_user_and_from_a_tool():
    picture = Image.from_bytes(b"\x89PNG", "image/png")

    @tool(sandbox="read", effects=[])
    def shoot():
        return ["A screen", picture]

    model = steps(call("shoot"), "Seen.")
    await Agent.create(model=model, tools=[shoot]).run("Look", images=[picture])
    assert model.requests[0].messages[0].images == (picture,)
    assert (results(model)[0].text, results(model)[0].images) == ("A screen", (picture,))


async def test_a_secret_input_reaches_the_tool_and_no_view():
    got = []

    @tool(sandbox="read", effects=["external_call"])
    def login(password: SecretStr, ctx: ToolContext) -> str:
        got.append((password.get_secret_value(), ctx.user_id, ctx.deps))
        return "in"

    agent = Agent.create(
        model=steps(call("login", password="hunter2"), "Done."), tools=[login], user_id="ann"
    )
    waiting = await agent.run("Go")
    await agent.approve(waiting.pending[0].id, approver_id="ops")
    await agent.continue_run(waiting.run_id, deps=7)
    views = [waiting, *agent.get_audit_trail(), *[event async for event in agent.events(waiting.run_id)]]
    assert got == [("hunter2", "ann", 7)]
    assert "hunter2" not in json.dumps([view.to_json() for view in views])


async def test_a_stream_gives_text_before_its_reply_and_ends_with_the_run(desk):
    events = [event async for event in desk.agent([call("lookup", order="1"), "All is well."]).stream("Go")]
    kinds = [event.type for event in events]
    assert kinds[0] == "run_started"
    assert kinds[-6:] == ["tool_returned", *["text_delta"] * 3, "model_replied", "run_finished"]
    assert "".join(event.details["text"] for event in events if event.type == "text_delta") == "All is well."


async def test_a_stream_raises_what_stopped_its_run(desk):
    with pytest.raises(ProviderError):
        async for _ in desk.agent([ProviderError("Down.")]).stream("Go"):
            pass


async def test_a_started_run_outlives_its_listener_and_is_followed_from_elsewhere(desk, store_url):
    go = asyncio.Event()

    async def script(request):
        await go.wait()
        return "Done."

    async with desk.agent(script, store=store_url) as agent, desk.agent([], store=store_url) as other:
        run_id = await agent.start("Go")
        first = await anext(listener := agent.events(run_id))
        await listener.aclose()
        go.set()
        rest = [event async for event in other.events(run_id, after=first.seq)]
        assert [event.seq for event in rest] == list(range(2, len(rest) + 2))
        assert rest[-1].details["output"] == "Done."
        assert [event async for event in other.events(run_id, after=rest[-1].seq)] == []


async def test_a_recorded_run_replays_with_no_provider(desk, tmp_path):
    recorded = await desk.agent([call("refund", amount=5), "Done."], store=tmp_path / "s.db").run("Go")
    again = Desk()
    assert (await again.agent(replay(tmp_path / "s.db", recorded.run_id)).run("Go")).text == "Done."
    assert again.done == ["refund 5"]


async def test_run_sync_works_inside_a_running_loop(desk):
    agent = desk.agent(steps(call("lookup", order="1"), "Done."))
    assert [agent.run_sync("Go").text, agent.run_sync("Go").text] == ["Done.", "Done."]


async def test_many_runs_at_once_share_nothing():
    agent = Agent.create(
        model=ScriptedModel(lambda r: f"{r.instructions} {len(r.messages)}"), instructions="{{USER_ID}}"
    )
    ends = await asyncio.gather(*(agent.run("Hi", user_id=f"u{n}") for n in range(200)))
    assert [end.text for end in ends] == [f"u{n} 1" for n in range(200)]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"model": "m"}, "no connector"),
        ({"connector": "opnai", "model": "m"}, "opnai.*openai"),
        ({"model": ScriptedModel([]), "polcy": Policy.allow_all()}, "Did you mean 'policy'"),
        ({"model": ScriptedModel([]), "tools": [42]}, "42 cannot be called"),
        ({"model": ScriptedModel([]), "tools": [Desk().refund, Desk().refund]}, "Two tools"),
        ({"model": ScriptedModel([]), "middleware": [print]}, "no middleware"),
        ({"model": ScriptedModel([]), "tools": Desk().refund}, "tools must be a list"),
        ({"model": ScriptedModel([]), "instructions": ["Be kind."]}, "instructions must be text"),
        ({"model": ScriptedModel([]), "sandbox": "read"}, "sandbox must be a Sandbox"),
        ({"model": ScriptedModel([]), "limits": {"steps": 1}}, "limits must be a Limits"),
        ({"model": ScriptedModel([]), "user_id": 7}, "user_id must be text"),
        ({"model": ScriptedModel([]), "examples": [[{"user": "Hi"}]]}, "end with an assistant"),
    ],
)
def test_a_wrong_option_names_its_cause(options, said):
    with pytest.raises(ConfigurationError, match=said):
        Agent.create(**options)


async def test_an_idempotent_tool_that_times_out_is_tried_once_for_each_continue():
    tries = []

    @tool(sandbox="read", effects=["external_call"], idempotent=True, timeout=0.05)
    async def put() -> str:
        tries.append(1)
        await anyio.sleep(0 if len(tries) == 3 else 60)
        return "put"

    agent = Agent.create(model=steps(call("put"), "Done."), tools=[put], policy=Policy.allow_all())
    run_id = (await agent.run("Go")).run_id
    assert [item.kind for item in (await agent.continue_run(run_id)).pending] == ["unknown"]
    assert ((await agent.continue_run(run_id)).text, len(tries)) == ("Done.", 3)


@pytest.mark.parametrize("options", [{"images": ["a.png"]}, {"images": Image("a.png")}, {"context": "ada"}])
async def test_a_wrong_option_of_a_run_names_its_cause(desk, options):
    with pytest.raises(ConfigurationError, match=f"{next(iter(options))} must be"):
        await desk.agent([]).run("Go", **options)


async def test_a_limit_may_be_written_as_a_float(desk):
    model = steps(call("lookup", order="x" * 200), "Done.")
    await desk.agent(model, limits=Limits(result_chars=1e2)).run("Go")
    assert "left out" in results(model)[0].text


async def test_a_tool_that_cancels_itself_beside_another_is_not_tried_for_ever(desk):
    @tool(sandbox="read", effects=[])
    async def fetch() -> str:
        raise asyncio.CancelledError

    agent = desk.agent([[call("lookup", order="1"), call("fetch")]], tools=[desk.lookup, fetch])
    with pytest.raises(RunError, match="fetch"), anyio.fail_after(10):
        await agent.run("Go")
