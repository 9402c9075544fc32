"""Who a run acts for, and which connectors and accounts it sees."""

import json
import random
import re

import anyio
import pytest

from handrail import (
    Agent,
    BearerToken,
    Connector,
    ConnectorRegistry,
    Identity,
    Policy,
    RunError,
    ToolContext,
    UserData,
    default_registry,
    tool,
)
from handrail.testing import ScriptedModel, call
from support.relay import KEY, prompt, refusal, relay, relay_agent, use

pytestmark = pytest.mark.anyio


@tool(sandbox="read", effects=[])
async def scope(ctx: ToolContext) -> dict:
    seen = [f"{each.connector}:{each.account_id}" for each in await ctx.connector_registry.identities()]
    return {"user": ctx.user_id, "names": ctx.connector_registry.list(), "identities": seen}


def registry(*names, base_url="https://service.example", **options):
    connectors = [Connector(name=name, base_url=base_url, auth=BearerToken()) for name in names]
    return ConnectorRegistry(connectors, keys=KEY, **options)


async def test_the_user_is_set_on_the_agent_its_context_by_the_setter_or_for_one_run():
    async def user(agent, **options):
        return json.loads((await agent.run(prompt("scope"), **options)).text)["user"]

    agent = relay_agent(tools=[scope], user_id=None, context={"user_id": "from-context"})
    assert await user(agent) == agent.user_id == "from-context"
    agent.user_id = "from-setter"
    assert await user(agent, user_id="for-one-run") == "for-one-run"
    assert await user(agent) == agent.context.user_id == "from-setter"
    agent.context.clear()
    assert (await user(agent), agent.user_id) == (None, None)
    assert await user(relay_agent(tools=[scope], user_id="from-agent")) == "from-agent"


async def test_the_user_reaches_templates_policy_audit_and_sessions():
    model = ScriptedModel(relay)
    policy = Policy.from_yaml("""
        default: deny
        rules: [{id: only-bob, tools: [scope], when: 'user_id == "bob"', decision: allow}]
    """)
    agent = relay_agent(model=model, tools=[scope], policy=policy, instructions="You serve {{USER_ID}}.")
    await refusal(agent, "scope")
    result = await agent.run(prompt("scope"), user_id="bob", session_id="talk")
    assert json.loads(result.text)["user"] == "bob"
    assert [request.instructions for request in model.requests[1:3]] == ["You serve ada.", "You serve bob."]
    assert "'bob'" in repr(agent.get_audit_trail(result.run_id))
    assert await UserData(agent.store, "bob").sessions() == ["talk"]
    with pytest.raises(RunError, match="another user"):
        await agent.run(prompt("scope"), session_id="talk")


@pytest.mark.parametrize(("name", "value"), [("user_id", "bob"), ("identities", [])])
async def test_the_setters_are_refused_during_a_run(name, value):
    @tool(sandbox="read", effects=[])
    async def change() -> None:
        setattr(agent, name, value)

    agent = relay_agent(tools=[change])
    await refusal(agent, "change")
    assert (agent.user_id, agent.identities) == ("ada", None)


async def test_identities_narrow_what_the_access_policy_shows_and_can_be_lifted():
    connectors = registry(
        "github", "slack", "stripe", access=lambda user, c: c.name != "stripe" or user == "boss"
    )
    model = ScriptedModel(relay)
    agent = relay_agent(
        connectors, model=model, tools=[scope], identities=[Identity("github"), Identity("stripe")]
    )
    assert (await use(agent, "scope"))["names"] == ["github"]
    assert {spec.name for spec in model.requests[0].tools} == {"scope", "github_read", "github_write"}
    agent.user_id = "boss"
    assert (await use(agent, "scope"))["names"] == ["github", "stripe"]
    agent.identities = []
    assert (await use(agent, "scope"))["names"] == []
    agent.identities = None
    assert (await use(agent, "scope"))["names"] == ["github", "slack", "stripe"]


@pytest.mark.parametrize("access", [lambda user, c: 1 / 0, lambda user, c: "no", lambda user, c: None])
async def test_an_access_policy_that_fails_hides_the_connector(access):
    assert (await use(relay_agent(registry("github", access=access), tools=[scope]), "scope"))["names"] == []


async def test_what_is_hidden_looks_the_same_as_what_does_not_exist():
    @tool(sandbox="read", effects=[])
    async def reach(name: str, account: str, ctx: ToolContext) -> None:
        await ctx.connector_registry.request(name, "GET", "/a", account_id=account)

    async def told(connectors, accounts, **options):
        agent = relay_agent(connectors, tools=[reach], **options)
        for account in accounts:
            await connectors.accounts(agent.store, "ada").set_token("github", "a-token", account)
        return [
            await refusal(agent, "reach", name="stripe", account="default"),
            await refusal(agent, "reach", name="github", account="home"),
            await refusal(agent, "stripe_read", path="/a"),
            await refusal(agent, "github_read__home", path="/a"),
        ]

    absent = await told(registry("github"), ["work"])
    assert absent == await told(
        registry("github", "stripe", access=lambda _, c: c.name == "github"), ["work"]
    )
    assert absent == await told(
        registry("github", "stripe"), ["work", "home"], identities=[Identity("github", "work")]
    )


@pytest.mark.parametrize(
    ("parent", "child", "seen"),
    [
        (None, [("slack",)], ["slack:default"]),
        ([("github", "work")], None, ["github:work"]),
        ([("github", "work")], [("github",), ("slack",)], ["github:work"]),
        ([("github",)], [("github", "home")], ["github:home"]),
        ([("github", "work")], [("github", "home")], []),
        ([], [("github",)], []),
    ],
)
async def test_a_sub_agent_only_ever_narrows(parent, child, seen):
    def identities(pairs):
        return None if pairs is None else [Identity(*pair) for pair in pairs]

    connectors = registry("github", "slack")
    inner = relay_agent(connectors, name="inner", tools=[scope], identities=identities(child), user_id="boss")
    outer = relay_agent(
        connectors, tools=[inner.as_tool(description="Looks.")], identities=identities(parent)
    )
    for account in ("work", "home"):
        await connectors.accounts(outer.store, "ada").set_token("github", "a-token", account)
    result = await use(outer, "inner", task=prompt("scope"))
    assert (result["user"], result["identities"]) == ("ada", seen)


async def test_a_sub_agents_own_registry_hides_and_never_adds():
    own = registry("github", "slack", "stripe", access=lambda user, connector: connector.name != "slack")
    inner = relay_agent(own, name="inner", tools=[scope])
    outer = relay_agent(registry("github", "slack"), tools=[inner.as_tool(description="Looks.")])
    assert (await use(outer, "inner", task=prompt("scope")))["names"] == ["github"]


async def test_a_sub_agent_cannot_name_its_parents_model_connector_into_sight(serve):
    service = serve(lambda request: (200, next(replies)))
    hand_over = {"id": "1", "function": {"name": "inner", "arguments": json.dumps({"task": prompt("scope")})}}
    replies = (
        {"choices": [{"finish_reason": "stop", "message": message}]}
        for message in ({"tool_calls": [hand_over]}, {"content": "Done"})
    )
    connectors = ConnectorRegistry([Connector(name="llm", base_url=service.url, api_key="the-models-key")])
    inner = relay_agent(name="inner", tools=[scope], identities=[Identity("llm")])
    outer = relay_agent(connectors, connector="llm", model="m", tools=[inner.as_tool(description="Looks.")])
    await outer.run("Hello")
    assert json.loads(service.requests[1].json["messages"][-1]["content"])["names"] == []


async def test_a_sub_agents_sign_in_shows_in_the_root_run_and_names_it(serve):
    connectors = registry("crm", base_url=serve().url)
    inner = relay_agent(name="inner")
    outer = relay_agent(connectors, tools=[inner.as_tool(description="Looks.")])
    waiting = await outer.run(prompt("inner", task=prompt("crm_read", path="/a")))
    assert [item.kind for item in waiting.pending] == ["sign_in"]
    assert (await connectors.accounts(outer.store, "ada").set_token("crm", "a-token")).run_ids == (
        waiting.run_id,
    )
    assert json.loads((await outer.continue_run(waiting.run_id)).text)["status"] == 200


async def test_the_models_own_connector_is_out_of_sight_unless_named(serve):
    reply = {"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "Hi"}}]}
    service = serve(lambda request: (200, reply))
    llm = Connector(name="llm", base_url=service.url, api_key="the-models-key")
    default_registry.register(llm)
    try:
        for connector, identities in [("llm", None), (llm, None), ("llm", [Identity("llm")])]:
            await Agent.create(connector=connector, model="m", identities=identities).run("Hello")
    finally:
        default_registry.unregister("llm")
    assert [len(request.json.get("tools", ())) for request in service.requests] == [0, 0, 2]


async def test_any_account_gives_a_tool_name_that_providers_take_and_no_other_has():
    name = "c" * 30
    connectors = ConnectorRegistry([Connector(name=name, vendor="github", auth=BearerToken())], keys=KEY)
    model = ScriptedModel(["Done"])
    agent = relay_agent(connectors, model=model)
    accounts = ["a@b.example", "a.b@example", "A", "a", "仕事", "../x", "x" * 300, "x" * 301]
    for account in accounts:
        await connectors.accounts(agent.store, "ada").set_token(name, "a-token", account)
    await agent.run("Hello")
    names = {spec.name for spec in model.requests[0].tools}
    assert len(names) == 11 * len(accounts) and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", n) for n in names)


async def test_a_token_copied_to_another_users_record_is_of_no_use(serve):
    service = serve()
    connectors = registry("crm", base_url=service.url)
    agent = relay_agent(connectors)
    for user in ("ada", "bob"):
        await connectors.accounts(agent.store, user).set_token("crm", f"token-of-{user}")
    [adas], [bobs] = [await agent.store.records("account", user_id=user) for user in ("ada", "bob")]
    await agent.store.put("account", adas.key, bobs.value, expected_version=None, user_id="ada")
    assert "another account" in await refusal(agent, "crm_read", path="/a")
    assert service.requests == []


async def test_nothing_crosses_over_in_200_interleaved_runs_for_20_users(serve, tmp_path):
    users = [f"user-{n:02}" for n in range(20)]
    jitter = random.Random(7)
    service = serve(lambda request: (200, {"account": request.headers["authorization"][-7:]}))
    connectors = registry("crm", base_url=service.url)
    running = most = 0

    @tool(sandbox="read", effects=[])
    async def diary(entry: str, ctx: ToolContext) -> list:
        nonlocal running, most
        running += 1
        most = max(most, running)
        await ctx.storage.put("diary.txt", entry)
        await anyio.sleep(jitter.random() / 50)
        found = [ctx.user_id, (await ctx.storage.get("diary.txt")).decode(), len(await ctx.storage.list())]
        running -= 1
        return found

    def script(request):
        last = request.messages[-1]
        if hasattr(last, "call_id"):
            return " ".join(result.text for result in request.messages[-2:])
        return [call("crm_read", path="/me", query={"asked_by": last.text}), call("diary", entry=last.text)]

    model = ScriptedModel(script)
    store = f"sqlite:///{tmp_path}/agent.db"
    agent = relay_agent(connectors, model=model, tools=[diary], instructions="For {{USER_ID}}.", store=store)
    for user in users:
        await connectors.accounts(agent.store, user).set_token("crm", f"secret-of-{user}")
    answers = []

    async def talk(user, session):
        for _ in range(2):
            answers.append((user, (await agent.run(user, user_id=user, session_id=f"{user}/{session}")).text))

    async with anyio.create_task_group() as group:
        for user, session in jitter.sample([(user, n) for user in users for n in range(5)], 100):
            group.start_soon(talk, user, session)

    assert (len(answers), len(service.requests), len(model.requests)) == (200, 200, 400) and most > 1
    for user, text in answers:
        assert re.findall(r"user-\d\d", text) == [user] * 3 and text.endswith(", 1]")
    for request in service.requests:
        assert request.headers["authorization"] == f"Bearer secret-of-{request.query['asked_by']}"
    for request in model.requests:
        assert set(re.findall(r"user-\d\d", repr(request))) == {request.instructions[4:-1]}
        assert "secret-of" not in repr(request)
    for user in users:
        assert set(re.findall(r"user-\d\d", json.dumps(await UserData(agent.store, user).export()))) == {user}


async def test_a_misspelt_identity_is_logged_once(caplog):
    agent = relay_agent(
        registry("github"), tools=[scope], identities=[Identity("gihtub"), Identity("github")]
    )
    for _ in range(2):
        assert (await use(agent, "scope"))["names"] == ["github"]
    [record] = caplog.records
    assert "Identity('gihtub') gives no tools" in record.getMessage()
