"""The OAuth flows, against npm's oidc-provider."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from urllib.parse import parse_qsl, urlsplit

import anyio
import pytest

from handrail import ConfigurationError, Connector, ConnectorRegistry, Identity, OAuth, SignInError, UserData
from handrail_action_kernel import Store
from support.relay import KEY, prompt, refusal, relay_agent, use

pytestmark = pytest.mark.anyio

WHO = prompt("crm_read", path="/me")


def query(url):
    return dict(parse_qsl(urlsplit(url).query))


@pytest.fixture
def connectors(oauth_server):
    return ConnectorRegistry([oauth_server.connector()], keys=[KEY])


@pytest.fixture
async def agent(connectors, tmp_path):
    async with relay_agent(connectors, store=f"sqlite:///{tmp_path}/agent.db") as agent:
        yield agent


@pytest.fixture
def ada(agent, connectors):
    return connectors.accounts(agent.store, "ada")


@pytest.fixture
def sign_in(ada, oauth_server):
    async def sign_in(login="ada-at-crm", account_id="default", *, expired=False):
        oauth_server.set_lifetime(1 if expired else 3600)
        await ada.finish_sign_in(oauth_server.sign_in(await ada.sign_in_url("crm", account_id), login))
        oauth_server.set_lifetime(3600)
        if expired:
            await anyio.sleep(1.05)
        return oauth_server.issued()[-1]

    return sign_in


async def test_a_run_waits_for_a_sign_in_and_goes_on_after_the_callback(agent, ada, oauth_server):
    first, second = await agent.run(WHO), await agent.run(WHO)
    [item] = first.pending
    assert (first.status, item.kind, item.tool) == ("waiting", "sign_in", "crm_read")
    assert query(item.url)["code_challenge_method"] == "S256"
    assert second.pending[0].url == item.url == (await agent.continue_run(first.run_id)).pending[0].url

    signed_in = await ada.finish_sign_in(oauth_server.sign_in(item.url, "ada-at-crm"))

    assert signed_in.run_ids == (first.run_id, second.run_id)
    for run_id in signed_in.run_ids:
        assert json.loads((await agent.continue_run(run_id)).text)["body"] == {"who": "ada-at-crm"}
    assert (await agent.run(WHO, user_id="bob")).status == "waiting"


async def test_a_callback_is_good_once_even_when_it_arrives_twice_at_once(ada, oauth_server):
    callback = oauth_server.sign_in(await ada.sign_in_url("crm"), "ada-at-crm")
    outcomes = []

    async def finish():
        try:
            outcomes.append((await ada.finish_sign_in(query(callback))).connector)
        except SignInError:
            outcomes.append("refused")

    async with anyio.create_task_group() as group:
        group.start_soon(finish)
        group.start_soon(finish)
    await finish()
    assert sorted(outcomes) == ["crm", "refused", "refused"]
    # The server revokes a grant whose code it sees twice.
    assert oauth_server.accepts(oauth_server.issued()[0]["access_token"])


async def test_a_callback_with_a_wrong_state_or_for_another_user_is_refused(
    agent, ada, connectors, oauth_server
):
    callback = query(oauth_server.sign_in(await ada.sign_in_url("crm"), "ada-at-crm"))
    for who, parameters in [
        (ada, callback | {"state": "made-up"}),
        (ada, {"code": callback["code"]}),
        (connectors.accounts(agent.store, "bob"), callback),
        (connectors.accounts(agent.store, None), callback),
    ]:
        with pytest.raises(SignInError, match="unknown, used, expired or another user's"):
            await who.finish_sign_in(parameters)
    assert oauth_server.issued() == []
    assert (await ada.finish_sign_in(callback)).account_id == "default"


async def test_a_code_from_another_sign_in_fails_the_pkce_check(agent, ada, connectors, oauth_server):
    bobs = query(
        oauth_server.sign_in(await connectors.accounts(agent.store, "bob").sign_in_url("crm"), "bob")
    )
    with pytest.raises(SignInError, match="refused the code"):
        await ada.finish_sign_in(bobs | {"state": query(await ada.sign_in_url("crm"))["state"]})
    assert [account.signed_in for account in await ada.list()] == [False]


async def test_a_callback_from_another_issuer_is_refused(ada, oauth_server):
    callback = query(oauth_server.sign_in(await ada.sign_in_url("crm"), "ada-at-crm"))
    with pytest.raises(SignInError, match="does not come from"):
        await ada.finish_sign_in(callback | {"iss": "https://other.example"})


async def test_an_old_sign_in_url_expires_and_the_run_gets_a_new_one(agent, ada, oauth_server, monkeypatch):
    waiting = await agent.run(WHO)
    callback = oauth_server.sign_in(waiting.pending[0].url, "ada-at-crm")
    later = time.time() + 3700
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await agent.continue_run(waiting.run_id)).pending[0].url != waiting.pending[0].url
    with pytest.raises(SignInError, match="expired"):
        await ada.finish_sign_in(callback)


async def test_a_user_who_declines_can_try_again(agent, ada, oauth_server):
    waiting = await agent.run(WHO)
    with pytest.raises(SignInError, match="access_denied"):
        await ada.finish_sign_in(oauth_server.sign_in(waiting.pending[0].url, "ada-at-crm", agree=False))
    again = await agent.continue_run(waiting.run_id)
    signed_in = await ada.finish_sign_in(oauth_server.sign_in(again.pending[0].url, "ada-at-crm"))
    assert signed_in.run_ids == (waiting.run_id,)


async def test_runs_that_meet_an_expired_token_at_once_make_one_refresh(agent, sign_in, oauth_server):
    await sign_in(expired=True)
    answers = []

    async def ask():
        answers.append((await use(agent, "crm_read", path="/me"))["body"])

    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(ask)
    assert answers == [{"who": "ada-at-crm"}] * 10
    assert len(oauth_server.issued("refresh_token")) == 1


async def test_a_run_that_is_cancelled_in_mid_refresh_does_not_lose_the_new_token(
    agent, sign_in, oauth_server, serve
):
    await sign_in(expired=True)
    spent, cancelled = threading.Event(), threading.Event()

    def slowly(request):
        headers = {name: request.headers[name] for name in ("authorization", "content-type")}
        reply = oauth_server.http.post("/token", content=request.body, headers=headers)
        spent.set()
        cancelled.wait()
        return reply.status_code, reply.content

    slow = ConnectorRegistry([oauth_server.connector(token_url=serve(slowly).url)], keys=KEY)
    run = asyncio.create_task(relay_agent(slow, store=agent.store).run(WHO))
    await anyio.to_thread.run_sync(spent.wait)
    run.cancel()
    await asyncio.wait([run])
    cancelled.set()
    assert (await use(agent, "crm_read", path="/me"))["body"] == {"who": "ada-at-crm"}
    assert len(oauth_server.issued("refresh_token")) == 1


CHILD = """
import sys, anyio
from handrail import Connector, ConnectorRegistry, OAuth
from handrail_action_kernel import Store
import authlib.integrations.httpx_client

store, server, key = sys.argv[1:]
auth = OAuth(client_id="app", client_secret="secret-of-the-app", token_url=server + "/token",
             authorize_url=server + "/auth", redirect_uri="http://127.0.0.1/callback")
connectors = ConnectorRegistry([Connector(name="crm", base_url=server + "/api", auth=auth)], keys=key)
view = connectors._view(store=Store(store), user_id="ada")
print("ready", flush=True)
input()
print(anyio.run(view.request, "crm", "GET", "/me").json()["who"])
"""


async def test_processes_that_meet_an_expired_token_at_once_make_one_refresh(agent, sign_in, oauth_server):
    await sign_in(expired=True)
    command = [sys.executable, "-c", CHILD, agent.store.url, oauth_server.url, KEY]
    children = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    assert [child.stdout.readline() for child in children] == [b"ready\n"] * 3
    for child in children:
        child.stdin.write(b"\n")
        child.stdin.flush()
    assert [child.communicate()[0] for child in children] == [b"ada-at-crm\n"] * 3
    assert len(oauth_server.issued("refresh_token")) == 1


async def test_a_revoked_token_makes_the_run_wait_again(agent, ada, sign_in, oauth_server):
    oauth_server.revoke((await sign_in())["refresh_token"])
    waiting = await agent.run(prompt("crm_write", method="POST", path="/notes"))
    assert [item.kind for item in waiting.pending] == ["sign_in"]
    assert [account.signed_in for account in await ada.list()] == [False]
    await ada.finish_sign_in(oauth_server.sign_in(waiting.pending[0].url, "ada-again"))
    assert "ada-again" in (await agent.continue_run(waiting.run_id)).text


async def test_a_user_has_several_accounts_with_one_connector(agent, sign_in):
    await sign_in("ada-at-work", "work")
    await sign_in("ada-at-home", "home")
    assert (await use(agent, "crm_read__work", path="/me"))["body"] == {"who": "ada-at-work"}
    assert (await use(agent, "crm_read__home", path="/me"))["body"] == {"who": "ada-at-home"}
    agent.identities = [Identity("crm", "work")]
    assert "ada-at-home" not in await refusal(agent, "crm_read__home", path="/me")


async def test_signing_out_and_deleting_a_user_revoke_the_tokens(
    agent, ada, connectors, sign_in, oauth_server
):
    tokens = [(await sign_in(account_id=account))["access_token"] for account in ("default", "work")]
    await ada.sign_out("crm")
    assert [oauth_server.accepts(token) for token in tokens] == [False, True]
    await UserData(agent.store, "ada", connectors=connectors).delete()
    assert not oauth_server.accepts(tokens[1])
    assert await ada.list() == []


async def test_a_client_without_a_secret_signs_in(oauth_server):
    public = oauth_server.connector(client_id="public", client_secret=None)
    connectors, store = ConnectorRegistry([public], keys=KEY), Store()
    ada = connectors.accounts(store, "ada")
    await ada.finish_sign_in(oauth_server.sign_in(await ada.sign_in_url("crm"), "ada-at-crm"))
    assert (await use(relay_agent(connectors, store=store), "crm_read", path="/me"))["body"][
        "who"
    ] == "ada-at-crm"


async def test_client_credentials_serve_every_user_and_are_renewed(oauth_server):
    machine = oauth_server.connector(grant="client_credentials", scopes=[], params={})
    agent = relay_agent(ConnectorRegistry([machine], keys=KEY))
    for user_id in ("ada", "bob"):
        assert json.loads((await agent.run(WHO, user_id=user_id)).text)["body"] == {"who": "app"}
    [token] = oauth_server.issued()
    oauth_server.revoke(token["access_token"])
    assert (await use(agent, "crm_read", path="/me"))["body"] == {"who": "app"}
    assert len(oauth_server.issued()) == 2


async def test_a_wrong_client_secret_is_named_and_not_shown(oauth_server):
    machine = oauth_server.connector(grant="client_credentials", client_secret="not-the-secret", params={})
    said = await refusal(relay_agent(ConnectorRegistry([machine], keys=KEY)), "crm_read", path="/me")
    assert "invalid_client" in said and "not-the-secret" not in said


async def test_a_sign_in_server_that_is_down_does_not_sign_the_user_out(
    agent, ada, sign_in, oauth_server, serve
):
    await sign_in(expired=True)
    down = oauth_server.connector(token_url=serve(lambda request: (503, b"down")).url)
    cut_off = relay_agent(ConnectorRegistry([down], keys=KEY), store=agent.store)
    assert "status 503" in await refusal(cut_off, "crm_read", path="/me")
    assert (await use(agent, "crm_read", path="/me"))["body"] == {"who": "ada-at-crm"}


async def test_keys_can_be_rotated(agent, sign_in, oauth_server):
    await sign_in()
    new = "the-new-key-" * 3

    def under(*keys):
        return ConnectorRegistry([oauth_server.connector()], keys=keys)

    assert "rotate_keys" in await refusal(relay_agent(under(new), store=agent.store), "crm_read", path="/me")
    assert await under(new, KEY).rotate_keys(agent.store) == 1
    assert (await use(relay_agent(under(new), store=agent.store), "crm_read", path="/me"))["status"] == 200
    assert "None of the registry's keys" in await refusal(agent, "crm_read", path="/me")


async def test_no_token_reaches_the_store_or_a_log(agent, sign_in, oauth_server, tmp_path, caplog):
    caplog.set_level("DEBUG")
    await sign_in(expired=True)
    await use(agent, "crm_read", path="/me")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode("latin-1")
    tokens = [token[kind] for token in oauth_server.issued() for kind in ("access_token", "refresh_token")]
    assert len(tokens) == 4 and "ada-at-crm" in stored
    assert [secret for secret in [*tokens, "secret-of-the-app", KEY] if secret in stored + caplog.text] == []


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: OAuth(client_id="a", token_url="https://x/t"), "authorize_url= and redirect_uri="),
        (lambda: OAuth(client_id="a", token_url="https://x/t", grant="client_credentials"), "client_secret="),
        (lambda: OAuth(client_id="a", token_url="https://x/t", grant="password"), "no grant 'password'"),
        (lambda: ConnectorRegistry(keys=["hunter2"]), "32 random characters"),
        (lambda: ConnectorRegistry([Connector(base_url="https://x")]), "cannot name a connector"),
        (lambda: ConnectorRegistry([Connector(name="a"), Connector(name="a")]), "Unregister it first"),
        (
            lambda: ConnectorRegistry([Connector(name="a", base_url="api.example.com")]),
            "base_url must look like",
        ),
        (lambda: ConnectorRegistry([Connector(name="a", base_url="https://u:p@x")]), "no password"),
        (lambda: ConnectorRegistry([Connector(name="a", api_key="one\ntwo")]), "line break"),
    ],
)
def test_a_wrong_setting_is_named(make, words):
    with pytest.raises(ConfigurationError, match=words):
        make()


async def test_the_host_hears_of_missing_keys(oauth_server, monkeypatch, caplog):
    monkeypatch.delenv("HANDRAIL_TOKEN_KEYS", raising=False)
    await refusal(relay_agent(ConnectorRegistry([oauth_server.connector()])), "crm_read", path="/me")
    assert "HANDRAIL_TOKEN_KEYS" in caplog.text
