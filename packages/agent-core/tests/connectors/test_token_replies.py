"""Token endpoints as real services run them."""

from urllib.parse import parse_qs, urlsplit

import pytest

from handrail import Connector, ConnectorRegistry, OAuth
from support.relay import KEY, prompt, refusal, relay_agent, use

pytestmark = pytest.mark.anyio

FIRST = (200, {"access_token": "expired-token", "refresh_token": "refresh-token"})
GOOD = {"access_token": "good-token"}


@pytest.fixture
def signed_in(serve):
    """An agent whose user has signed in, and the service. The token endpoint gives ``replies`` in turn."""

    async def sign_in(*replies, **params):
        left = list(replies)

        def answer(request):
            if request.path == "/token":
                return left.pop(0)
            return (200, {}) if request.headers["authorization"] == "Bearer good-token" else (401, {})

        service = serve(answer)
        urls = {"authorize_url": "/auth", "token_url": "/token", "redirect_uri": "/back"}
        auth = OAuth(client_id="desk", params=params, **{k: service.url + v for k, v in urls.items()})
        registry = ConnectorRegistry([Connector(name="crm", base_url=service.url, auth=auth)], keys=KEY)
        agent = relay_agent(registry)
        accounts = registry.accounts(agent.store, "ada")
        service.asked = parse_qs(urlsplit(await accounts.sign_in_url("crm")).query)
        await accounts.finish_sign_in({"code": "c", "state": service.asked["state"][0]})
        return agent, service

    return sign_in


@pytest.mark.parametrize(
    "body",
    [
        {"ok": True, "authed_user": GOOD},
        {"ok": True, **GOOD, "authed_user": {"access_token": "other-token"}},
        {"data": GOOD},
        {"accessToken": "good-token", "expiresIn": 3600},
        {**GOOD, "error": None, "refresh_token": None},
        *({**GOOD, "expires_in": value} for value in ("3600", "3600.0", "never", -1, None, [])),
        b"access_token=good-token&scope=repo&token_type=bearer",
        b'\xef\xbb\xbf{"access_token": "good-token"}',
    ],
)
async def test_a_token_is_found_in_a_reply_that_is_not_standard(signed_in, body):
    agent, _ = await signed_in((200, body))
    assert (await use(agent, "crm_read", path="/me"))["status"] == 200


@pytest.mark.parametrize("resource", ["urn:a", ["urn:a", "urn:b"]])
async def test_a_resource_goes_on_every_request(signed_in, resource):
    agent, service = await signed_in(FIRST, (200, GOOD), resource=resource, prompt="consent")
    await use(agent, "crm_read", path="/me")
    forms = [parse_qs(request.body.decode()) for request in service.requests if request.path == "/token"]
    wanted = [resource] if isinstance(resource, str) else resource
    assert [each["resource"] for each in (service.asked, *forms)] == [wanted] * 3
    assert not any("prompt" in form for form in forms)


@pytest.mark.parametrize(
    "reply",
    [
        (400, {"error": "interaction_required"}),
        (400, {"status": "BAD_REFRESH_TOKEN"}),
        (400, {"error": {"message": "Session has expired", "code": 190}}),
        (400, b"error=invalid_request"),
        (401, b""),
        (403, {"error": "unauthorized_client"}),
        (200, {"ok": False, "error": "token_revoked"}),
        (200, {"errcode": 40030}),
        (200, {"code": 20026, "msg": "The refresh token has expired"}),
        (422, {"detail": "Not valid"}),
        (500, {"error": "invalid_grant"}),
    ],
)
async def test_any_refusal_of_a_refresh_token_asks_for_a_sign_in(signed_in, reply):
    agent, _ = await signed_in(FIRST, reply)
    assert [item.kind for item in (await agent.run(prompt("crm_read", path="/me"))).pending] == ["sign_in"]


@pytest.mark.parametrize(
    "reply",
    [
        (429, {"error": "invalid_request"}),
        (400, {"error": "temporarily_unavailable"}),
        (200, {"ok": False, "error": "ratelimited"}),
        (401, {"error": "invalid_client"}),
        (403, b"<html>Blocked</html>"),
        (404, b""),
        (200, {}),
        None,
    ],
)
async def test_trouble_that_is_not_the_tokens_signs_nobody_out(signed_in, reply):
    agent, _ = await signed_in(FIRST, reply, (200, GOOD))
    assert "sign-in server" in await refusal(agent, "crm_read", path="/me")
    assert (await use(agent, "crm_read", path="/me"))["status"] == 200
