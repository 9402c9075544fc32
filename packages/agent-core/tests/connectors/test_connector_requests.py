"""Where a credential goes, what comes back, and what a failure means."""

import asyncio
import base64
import json
import threading
from urllib.parse import quote

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from handrail import (
    ApiKey,
    BearerToken,
    ConfigurationError,
    Connector,
    ConnectorRegistry,
    ToolContext,
    UserData,
    tool,
)
from handrail._base.files import Storage
from handrail.testing import ScriptedModel
from handrail_action_kernel import ActionKernel, Ledger, StoreError
from support.relay import KEY, prompt, refusal, relay, relay_agent, use

pytestmark = pytest.mark.anyio

TOKEN = "planted/Token+9f3a=="


def crm(service, **settings):
    connector = Connector(name="crm", base_url=f"{service.url}/v1", **{"api_key": TOKEN} | settings)
    return ConnectorRegistry([connector], keys=KEY)


def in_turn(*answers):
    remaining = iter(answers)
    return lambda request: next(remaining)


@pytest.mark.parametrize(
    ("auth", "where", "name", "value"),
    [
        (None, "headers", "authorization", f"Bearer {TOKEN}"),
        (BearerToken(), "headers", "authorization", f"Bearer {TOKEN}"),
        (ApiKey(), "headers", "x-api-key", TOKEN),
        (ApiKey(header="Authorization", prefix="Token "), "headers", "authorization", f"Token {TOKEN}"),
        (ApiKey(query="key"), "query", "key", TOKEN),
    ],
)
async def test_the_credential_goes_where_the_service_reads_it(serve, auth, where, name, value):
    service = serve()
    agent = relay_agent(crm(service, auth=auth, api_key=f" {TOKEN}\n"))
    result = await use(
        agent, "crm_write", method="PUT", path="/items/7?a=1", query={"b": "é &"}, json={"n": 1}
    )
    [request] = service.requests
    assert (request.method, request.path, request.json) == ("PUT", "/v1/items/7", {"n": 1})
    assert (request.query["a"], request.query["b"], getattr(request, where)[name]) == ("1", "é &", value)
    assert (result["status"], result["body"]) == (200, {"ok": True})


async def test_reads_and_writes_are_separate_tools_that_say_what_they_do(serve):
    service = serve()
    agent = relay_agent(crm(service), policy=None)
    declared = []
    for text in (prompt("crm_read", path="/a"), prompt("crm_write", method="DELETE", path="/a")):
        [item] = (await agent.run(text)).pending
        declaration = (await ActionKernel(None, store=agent.store).get(item.id)).declaration
        declared.append((set(declaration.effects), declaration.idempotent, declaration.reversibility))
    assert declared == [
        ({"external_call"}, True, "reversible"),
        ({"external_call", "world_state_change"}, False, "irreversible"),
    ]
    await refusal(relay_agent(crm(service)), "crm_read", method="DELETE", path="/a")
    assert service.requests == []


async def test_a_path_cannot_leave_the_base_url_or_hide_from_a_policy(serve):
    service, other = serve(), serve()
    agent = relay_agent(crm(service))
    host = other.url.removeprefix("http://")
    for path in [
        *(f"{other.url}/v1/a", f"//{host}/a", f"@{host}/a", "-admin", "", "/a#b", "/a\r\nHost: b"),
        *("/../a", "/a/..", "/./a", "/%2e%2e/a", "/%252e%252e/a", "/..%2fa", "/..;/a", "/..\\a", "/%61dmin"),
    ]:
        assert "not a plain path" in await refusal(agent, "crm_read", path=path), path
    assert service.requests == other.requests == []
    for path in ("/groups/a%2Fb", "/a..b/.github", "/caf%C3%A9?next=https://a/../b"):
        await use(agent, "crm_read", path=path)
        assert service.requests[-1].path == "/v1" + path.partition("?")[0]


@pytest.mark.parametrize("auth", [None, ApiKey(), ApiKey(query="key")])
async def test_a_redirect_is_followed_only_inside_the_connector(serve, auth):
    other = serve()
    service = serve(
        lambda r: (302, b"", {"location": r.query["to"]}) if "to" in r.query else (200, "arrived")
    )
    agent = relay_agent(crm(service, auth=auth))
    for outside in (
        f"{other.url}/v1/a",
        "/v1-admin",
        "/v1/../admin",
        "/v1/%2e%2e/admin",
        "../admin",
        "http://[",
    ):
        result = await use(agent, "crm_read", path="/go", query={"to": outside})
        assert (result["status"], result["headers"]["location"]) == (302, outside)
    assert {request.path for request in service.requests} == {"/v1/go"} and other.requests == []
    assert (await use(agent, "crm_read", path="/go", query={"to": "/v1/there"}))["body"] == "arrived"
    assert TOKEN in repr(service.requests[-1])


async def test_a_redirect_loop_ends(serve):
    service = serve(lambda request: (302, b"", {"location": "/v1/again"}))
    assert "more than 10 times" in await refusal(relay_agent(crm(service)), "crm_read", path="/a")


@pytest.mark.parametrize(("status", "sent"), [(301, 1), (302, 1), (303, 1), (307, 2)])
async def test_a_write_is_sent_on_only_by_a_redirect_that_asks_for_it(serve, status, sent):
    service = serve(in_turn((status, b"", {"location": "/v1/b"}), (201, {})))
    await use(relay_agent(crm(service)), "crm_write", method="POST", path="/a", json={"n": 1})
    assert [(request.method, request.json) for request in service.requests] == [("POST", {"n": 1})] * sent


@pytest.mark.parametrize("failure", ["hangs up", "never answers", 500, 502, 503, 504])
async def test_a_write_with_an_unclear_outcome_waits_for_a_person_and_is_not_sent_again(serve, failure):
    done = threading.Event()

    def answer(request):
        if failure == "never answers":
            done.wait()
        return (failure, {}, {"retry-after": "0"}) if isinstance(failure, int) else None

    service = serve(answer)
    agent = relay_agent(crm(service, timeout=2 if failure == "never answers" else 30))
    waiting = await agent.run(prompt("crm_write", method="POST", path="/charges"))
    again = await agent.continue_run(waiting.run_id)
    done.set()
    assert [item.kind for item in waiting.pending + again.pending] == ["unknown", "unknown"]
    assert [request.headers["idempotency-key"] for request in service.requests] == [waiting.pending[0].id]


async def test_a_write_that_surely_did_or_did_not_happen_needs_no_person(serve):
    service = serve(in_turn((422, {"error": "no name"}), (201, b'{"cut', {"content-length": 99})))
    agent = relay_agent(crm(service))
    assert "no name" in await refusal(agent, "crm_write", method="POST", path="/a")
    assert (await use(agent, "crm_write", method="POST", path="/a"))["status"] == 201
    service.__exit__()
    assert "changed nothing" in await refusal(agent, "crm_write", method="POST", path="/a")


async def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_kept_to(serve):
    service = serve(in_turn((429, {}, {"retry-after": "0"}), (200, 1), (429, {}, {"retry-after": "600"})))
    agent = relay_agent(crm(service))
    assert (await use(agent, "crm_read", path="/a"))["body"] == 1
    for _ in range(2):
        assert "Try again after" in await refusal(agent, "crm_read", path="/a")
    assert len(service.requests) == 3


async def test_a_binary_or_long_body_goes_to_the_users_storage(serve):
    pdf, rows = b"%PDF\xff\x00", b"a,b\n" * 100_000
    service = serve(
        in_turn((200, pdf, {"content-type": "application/pdf"}), (200, rows, {"content-type": "text/csv"}))
    )
    agent = relay_agent(crm(service))
    for content, suffix in [(pdf, ".pdf"), (rows, ".csv")]:
        result = json.dumps(await use(agent, "crm_read", path="/a"))
        name = json.loads(result)["stored"]["name"]
        assert name.endswith(suffix) and len(result) < 50_000
        assert await UserData(agent.store, "ada").files.get(name) == content


async def test_no_cookie_passes_from_one_request_to_the_next(serve):
    service = serve(lambda request: (200, {}, {"set-cookie": "session=adas"}))
    agent = relay_agent(crm(service))
    for user_id in ("ada", "bob"):
        assert "adas" not in (await agent.run(prompt("crm_read", path="/a"), user_id=user_id)).text
    assert ["cookie" in request.headers for request in service.requests] == [False, False]


@pytest.mark.parametrize("auth", [BearerToken(), ApiKey(query="key")])
async def test_a_token_that_the_service_echoes_reaches_no_store_log_trace_or_model(
    serve, auth, tmp_path, caplog, monkeypatch
):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracing)
    escaped = "".join(f"\\u{ord(c):04x}" for c in TOKEN)
    encoded = base64.b64encode(f"Bearer {TOKEN}".encode()).decode()
    echoes = [
        (200, {TOKEN: [TOKEN, quote(TOKEN, safe=""), encoded]}, {"etag": TOKEN}),
        (200, f'["{escaped}", "{TOKEN.replace("/", chr(92) + "/")}"]'.encode()),
        (200, TOKEN.encode("utf-16"), {"content-type": "text/plain; charset=utf-16"}),
        (200, [], {"link": f'</v1/a?page=2&key={quote(TOKEN, safe="")}>; rel="next"'}),
        (200, b"\x00" + TOKEN.encode(), {"content-type": "image/png"}),
        (302, b"", {"location": f"/elsewhere?t={quote(TOKEN)}"}),
        (403, {"error": f"{TOKEN} may not"}),
        (403, f'"{escaped}"'.encode()),
        (200, b"", {"bad header": TOKEN}),
    ]
    caplog.set_level("DEBUG")
    service, model = serve(in_turn(*echoes)), ScriptedModel(relay)
    connectors = crm(service, auth=auth, api_key=None)
    agent = relay_agent(connectors, model=model, store=f"sqlite:///{tmp_path}/agent.db")
    await connectors.accounts(agent.store, "ada").set_token("crm", TOKEN)
    for _ in echoes:
        assert (await agent.run(prompt("crm_read", path="/a"))).status == "completed"

    files = UserData(agent.store, "ada").files
    seen = (
        repr(model.requests) + caplog.text + repr([await files.get(file.name) for file in await files.list()])
    )
    seen += b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode("latin-1")
    seen += "".join(span.to_json() for span in spans.get_finished_spans())
    assert "execute_tool crm_read" in seen
    assert len(service.requests) == len(echoes) and "[redacted] may not" in seen and "HTTP Request" in seen
    assert [form for form in ("planted", "+9f3a", "B9f3a", encoded[12:-6], "u0070") if form in seen] == []


async def test_a_missing_or_refused_key_makes_the_run_wait(serve):
    service = serve(lambda request: (200 if request.headers["x-api-key"] == "the-right-key" else 401, {}))
    connectors = crm(service, api_key=None, auth=ApiKey(sign_in_url="https://app.example/keys"))
    agent = relay_agent(connectors)
    result = await agent.run(prompt("crm_read", path="/a"))
    for key in ("a-revoked-key", "the-right-key"):
        assert [(item.kind, item.url) for item in result.pending] == [("sign_in", "https://app.example/keys")]
        [run_id] = (await connectors.accounts(agent.store, "ada").set_token("crm", key)).run_ids
        result = await agent.continue_run(run_id)
    assert result.status == "completed"


async def test_a_refused_key_of_the_host_is_a_failure_since_no_user_can_mend_it(serve):
    service = serve(lambda request: (401, {}))
    assert "status 401" in await refusal(relay_agent(crm(service)), "crm_read", path="/a")
    assert len(service.requests) == 1


@pytest.fixture
def shop(serve):
    """A service with an open connector, and one that the user has to sign in to."""
    service = serve()
    connectors = crm(service, api_key=None, auth=BearerToken())
    connectors.register(Connector(name="billing", base_url=service.url))
    return service, connectors


async def test_a_tool_without_effects_waits_for_a_sign_in_wherever_it_meets_it(shop):
    @tool(sandbox="read", effects=[], permissions=["network.egress"])
    async def look(ctx: ToolContext) -> int:
        return (await ctx.connector_registry.request("crm", "GET", "/a")).status

    assert (await relay_agent(shop[1], tools=[look]).run(prompt("look"))).pending[0].kind == "sign_in"


async def test_a_tool_with_effects_waits_at_require_and_runs_them_once(shop):
    done = []

    @tool(sandbox="read", effects=["external_call", "world_state_change"])
    async def book(ctx: ToolContext) -> int:
        await ctx.connector_registry.require("crm")
        done.append("charged")
        return (await ctx.connector_registry.request("crm", "POST", "/a")).status

    agent = relay_agent(shop[1], tools=[book])
    waiting = await agent.run(prompt("book"))
    await shop[1].accounts(agent.store, "ada").set_token("crm", TOKEN)
    assert (waiting.status, (await agent.continue_run(waiting.run_id)).text, done) == (
        "waiting",
        "200",
        ["charged"],
    )


@pytest.mark.parametrize("step", ["request", "require"])
async def test_a_tool_with_effects_is_not_started_again_from_halfway(shop, step):
    service, connectors = shop

    async def book(ctx: ToolContext) -> None:
        await ctx.connector_registry.request("billing", "POST", "/charges")
        await getattr(ctx.connector_registry, step)("crm", *(["GET", "/a"] if step == "request" else []))

    assert "what the tool did before it stands" in await refusal(
        relay_agent(connectors, tools=[book]), "book"
    )
    assert [request.path for request in service.requests] == ["/charges"]


async def test_a_tool_that_declares_no_effects_cannot_write(shop):
    @tool(sandbox="read", effects=[])
    async def look(ctx: ToolContext) -> None:
        await ctx.connector_registry.request("billing", "POST", "/charges")

    assert "declares no effects" in await refusal(relay_agent(shop[1], tools=[look]), "look")
    assert shop[0].requests == []


async def test_a_write_that_waits_for_an_approval_and_then_a_sign_in_is_sent_once(serve):
    service = serve()
    connectors = crm(service, api_key=None, auth=BearerToken())
    agent = relay_agent(connectors, policy=None)
    result = await agent.run(prompt("crm_write", method="POST", path="/a"))
    await agent.approve(result.pending[0].id, approver_id="manager")
    assert [item.kind for item in (await agent.continue_run(result.run_id)).pending] == ["sign_in"]
    await connectors.accounts(agent.store, "ada").set_token("crm", TOKEN)
    assert (await agent.continue_run(result.run_id)).status == "completed"
    assert [request.method for request in service.requests] == ["POST"]


async def test_a_connector_that_is_hidden_during_a_wait_is_not_used_after_it(serve):
    service = serve()
    connectors = crm(service, api_key=None, auth=BearerToken())
    agent = relay_agent(connectors)
    result = await agent.run(prompt("crm_read", path="/a"))
    await connectors.accounts(agent.store, "ada").set_token("crm", TOKEN)
    connectors.access = lambda user_id, connector: False
    assert (await agent.continue_run(result.run_id)).text.startswith("FAILED") and service.requests == []


@pytest.mark.parametrize(
    ("connector", "words"),
    [
        ("github", "not str"),
        (Connector(name="crm", timeout="5"), "number of seconds"),
        (Connector(name="crm", headers={"X-Version": 2}), "'X-Version' one line"),
    ],
)
def test_a_connector_that_could_send_nothing_is_refused_at_once(connector, words):
    with pytest.raises(ConfigurationError, match=words):
        ConnectorRegistry([connector])


@pytest.mark.parametrize("writes_first", [False, True])
async def test_a_read_that_fails_after_a_write_leaves_the_tool_partly_done(serve, writes_first):
    @tool(sandbox="read", effects=["external_call"])
    async def pay_and_check(ctx: ToolContext) -> None:
        if writes_first:
            await ctx.connector_registry.request("bank", "POST", "/pay")
        await ctx.connector_registry.request("bank", "GET", "/balance")

    service = serve(lambda request: (200, {}) if request.method == "POST" else None)
    registry = ConnectorRegistry([Connector(name="bank", base_url=service.url)])
    agent = relay_agent(registry, tools=[pay_and_check])
    await refusal(agent, "pay_and_check")
    (action,) = await Ledger(agent.store).actions()
    assert (action.phase, action.partial) == ("failed", writes_first)


async def test_a_write_whose_answer_cannot_be_stored_has_still_happened(serve, monkeypatch):
    async def full(*_):
        raise StoreError("The store is full.")

    monkeypatch.setattr(Storage, "put", full)
    service = serve(lambda request: (201, b"%PDF\xff", {"content-type": "application/pdf"}))
    result = await use(relay_agent(crm(service)), "crm_write", method="POST", path="/labels")
    assert result["status"] == 201 and "store is full" in result["note"]


@pytest.mark.parametrize("then", ["reads beside it", "looks up a connector"])
async def test_no_connector_error_hides_a_write_of_the_same_tool(serve, then):
    @tool(sandbox="read", effects=["external_call"])
    async def pay(ctx: ToolContext) -> None:
        view = ctx.connector_registry
        paying = view.request("bank", "POST", "/pay")
        if then == "reads beside it":
            _, error = await asyncio.gather(paying, view.request("bank", "GET", "/a"), return_exceptions=True)
            raise error
        await paying
        view.get("crm")

    paid = threading.Event()

    def answer(request):
        if request.method == "POST":
            paid.set()
            return 200, {}
        paid.wait()
        return None

    service = serve(answer)
    agent = relay_agent(ConnectorRegistry([Connector(name="bank", base_url=service.url)]), tools=[pay])
    await refusal(agent, "pay")
    (action,) = await Ledger(agent.store).actions()
    assert (action.phase, action.partial) == ("failed", True)
