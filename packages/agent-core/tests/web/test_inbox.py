"""The inbox over HTTP: who gets in, what they see, and what their decisions do."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from fastapi import FastAPI, HTTPException
from pydantic import SecretStr

from handrail import ConfigurationError, Inbox, Tool
from handrail.testing import call
from support import inbox
from support.desk import Desk, steps
from support.inbox import TOKENS, Person, Shop, served, words

LOGINS = [{"host": "a", "password": "first-secret"}, {"host": "b", "password": "second-secret"}]
DEPLOY = {"service": "web", "key": "key-secret", "logins": LOGINS}
HIDDEN = [{"host": "a", "password": "[redacted]"}, {"host": "b", "password": "[redacted]"}]


shop, url, ops = inbox.shop, inbox.url, inbox.ops


def test_a_store_that_only_the_kernel_wrote_shows_what_waits_and_why(shop, ops):
    action = shop.refund(200, "Came broken", user_id="user-7", agents=["desk", "clerk"])
    page = ops.get("/")
    for fact in ("amount 200", "note Came broken", "User user-7", "desk › clerk", "Rule large", "Over 100"):
        assert fact in words(page)
    assert f'datetime="{action.expires_at.isoformat()}"' in page.text
    assert "No agent has run" in words(ops.get("/runs"))
    assert f"/actions/{action.id}" in ops.get("/history").text


def test_approving_covers_one_action_and_names_the_person(shop, ops):
    chosen, other = shop.refund(200), shop.refund(300)
    assert "Approved by ops." in words(ops.decide(chosen, "approve"))
    assert shop.done == []
    assert (shop.advance(chosen).approver_id, shop.advance(other).phase) == ("ops", "pending_approval")
    assert shop.done == [(200, "")]


def test_a_denial_keeps_its_reason(shop, ops):
    action = shop.refund()
    ops.decide(action, "deny", reason="Déjà remboursé & closed")
    assert shop.advance(action).reason == "Denied by ops: Déjà remboursé & closed"
    assert shop.done == []


@pytest.mark.parametrize(("finding", "phase"), [("happened", "completed"), ("not-happened", "failed")])
def test_an_unknown_outcome_is_settled_and_not_approved(shop, ops, finding, phase):
    action = shop.call("mail", {})
    assert ops.decide(action, "approve").status_code == 409
    ops.decide(action, finding, reason="I looked")
    assert shop.get(action).phase == phase


def test_only_a_rules_approvers_decide(shop, url, ops):
    action, open_to_all = shop.refund(600), shop.refund(200)
    page = ops.get("/")
    assert "Only finance can decide this." in words(page)
    assert page.text.index(open_to_all.id) < page.text.index(action.id)
    refused = ops.decide(action, "approve"), ops.decide(action, "deny"), ops.edit(action, amount="150")
    assert [each.status_code for each in refused] == [403] * 3
    with Person(url, TOKENS["finance"]) as finance:
        finance.decide(action, "approve")
    assert shop.get(action).approver_id == "finance"


def test_two_people_at_two_inboxes_make_one_decision(store_url):
    with (
        Shop(store_url) as shop,
        served(Inbox(store_url, tokens=TOKENS)) as one,
        served(Inbox(store_url, tokens=TOKENS)) as two,
        Person(one, TOKENS["ops"]) as ops,
        Person(two, TOKENS["finance"]) as finance,
        ThreadPoolExecutor(2) as pool,
    ):
        for _ in range(8):
            action = shop.refund()
            racing = pool.submit(ops.decide, action, "approve"), pool.submit(finance.decide, action, "deny")
            won, lost = sorted((each.result() for each in racing), key=lambda page: page.status_code)
            assert (won.status_code, lost.status_code) == (200, 409)
            assert shop.get(action).reason in words(lost)
            history = shop.wait(shop.kernel.history(action.id))
            assert sum(event.type in ("approved", "denied") for event in history) == 1


def test_an_edit_runs_in_place_of_the_original(shop, ops):
    action = shop.refund(400, "All of it")
    assert "Approved with changes" in words(ops.edit(action, amount=" 150 ", note='Part,\r\n"as agreed"'))
    assert shop.advance(action).phase == "completed"
    assert shop.done == [(150, 'Part,\n"as agreed"')]


def test_an_edit_meets_the_policy_again(shop, ops):
    action = shop.refund()
    ops.edit(action, amount="600")
    assert (shop.advance(action).phase, shop.done) == ("pending_approval", [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,500", "A comma can be read two ways"),
        ("$200", "no currency sign"),
        ("", "amount must be a whole number"),
        ("12.5", "amount must be a whole number"),
        ("NaN", "amount must be a whole number"),
        ("3499", "Far too much"),
    ],
)
def test_a_bad_edit_names_its_cause_and_keeps_what_was_typed(shop, ops, text, cause):
    action = shop.refund()
    page = ops.edit(action, amount=text, note="A long explanation")
    assert page.status_code == 422
    assert cause in words(page)
    assert f'value="{text}"' in page.text
    assert 'value="A long explanation"' in page.text
    assert shop.get(action).phase == "pending_approval"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1,", "must be JSON"),
        ('{"a": 1, "a": 2}', "is there twice"),
        ("[NaN]", "NaN"),
        pytest.param("[" * 100_000, "nests too deeply", id="deep"),
    ],
)
def test_bad_json_in_an_edit_names_its_cause(shop, ops, text, cause):
    action = shop.call("keep", {"value": [1]})
    page = ops.edit(action, value=text)
    assert (page.status_code, cause in words(page), shop.get(action).phase) == (422, True, "pending_approval")


def test_secrets_are_on_no_page_and_survive_an_edit(shop, ops):
    action = shop.call("deploy", DEPLOY)
    pages = [ops.get("/"), ops.edit(action, key="typed-secret", logins="[")]
    more = [*HIDDEN, {"host": "c", "password": "third-secret"}]
    pages.append(ops.edit(action, service="api", key="", logins=json.dumps(more)))
    new = shop.advance(action)
    pages += [ops.get(path) for path in ("/history", f"/actions/{action.id}", f"/actions/{new.id}")]
    assert shop.done == [
        ("api", "key-secret", [("a", "first-secret"), ("b", "second-secret"), ("c", "third-secret")])
    ]
    assert [page.url for page in pages if "-secret" in page.text] == []


def test_a_secret_that_only_the_caller_marked_stays_hidden_after_an_edit(shop, ops):
    action = shop.call("refund", {"amount": 200, "note": SecretStr("note-secret")})
    ops.edit(action, amount="150")
    new = shop.advance(action)
    assert shop.done == [(150, "note-secret")]
    assert "note-secret" not in ops.get(f"/actions/{new.id}").text


def test_a_secret_can_be_replaced(shop, ops):
    action = shop.call("deploy", DEPLOY)
    ops.edit(action, key="12345")
    shop.advance(action)
    assert shop.done[0][1] == "12345"


@pytest.mark.parametrize(
    "texts",
    [
        {"key": "[redacted]2"},
        {"service": "[redacted]"},
        {"logins": json.dumps(HIDDEN[1:])},
        {"logins": json.dumps(HIDDEN[::-1])},
        {"logins": json.dumps([*HIDDEN, {"host": "c", "password": "[redacted]"}])},
    ],
)
def test_a_redaction_mark_never_becomes_an_input_or_another_items_secret(shop, ops, texts):
    action = shop.call("deploy", DEPLOY)
    page = ops.edit(action, **texts)
    assert (page.status_code, shop.get(action).phase) == (422, "pending_approval")
    assert "Write the real value" in words(page)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("invoice\u202efdp.exe", "invoice \\u202e fdp.exe"),
        ("half \ud83d", "half \\ud83d"),
        ("100", '"100"'),
        ("", '""'),
        ({"a\u200b": None}, '{"a\\u200b": null}'),
        ("{{ 7 * 7 }} مرحبا", '"{{ 7 * 7 }} مرحبا"'),
    ],
    ids=ascii,
)
def test_an_input_shows_what_it_really_holds(shop, ops, value, shown):
    shop.call(Tool(name="raw", inputs={"type": "object"}, undeclared=True, execute=print), {"value": value})
    assert f"value {shown}" in words(ops.get("/"))


@pytest.mark.parametrize("padding", ["x" * 300_000, "\n" * 100], ids=["long", "tall"])
def test_nobody_is_offered_an_approval_of_inputs_that_are_cut(shop, ops, padding):
    action = shop.refund(200, f"Start{padding}the end")
    listed, whole = ops.get("/").text, ops.get(f"/actions/{action.id}").text
    assert ('value="approve"' in listed, "the end" in listed) == (False, False)
    assert ('value="approve"' in whole, "the end</dd>" in whole) == (True, True)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/actions/nothing", 404),
        ("/actions/%00", 404),
        ("/runs/run_nothing", 404),
        ("/runs/%00", 404),
        ("/history?before=x", 400),
        ("/?after=-1", 400),
        ("/?decided=%00&after=%00", 400),
        ("/history?since=12/04/2026", 400),
        ("/history?decision=maybe", 400),
        ("/runs?status=lost", 400),
        ("/runs?before=7", 400),
        ("/nowhere", 404),
    ],
)
def test_a_bad_link_gets_a_page_that_leads_back(ops, path, status):
    page = ops.get(path)
    assert (page.status_code, "Back to the inbox" in page.text) == (status, True)


def test_a_form_past_a_limit_or_without_a_decision_changes_nothing(shop, ops):
    action = shop.refund()
    assert ops.decide(action, "deny", reason="x" * 2001).status_code == 422
    assert ops.decide(action, "deny", reason="x" * 4_000_001).status_code == 413
    assert ops.decide(action, "").status_code == 422
    assert shop.get(action).phase == "pending_approval"


def test_a_runs_page_has_its_sub_agents_decisions_tokens_and_cost(shop, ops):
    desk = Desk()
    models = (
        steps(call("refund", amount=200), "Refunded."),
        steps(call("billing", task="Refund."), "All done."),
    )
    for model in models:
        model.vendor, model.name = "openai", "gpt-4.1"
    billing = desk.agent(models[0], name="billing").as_tool(description="Bills.")
    agent = desk.agent(models[1], name="support", tools=[billing], store=shop.kernel.store)
    result = agent.run_sync("My <b>money</b>, please.", user_id="user-7")
    assert "It waits for an approval Over 100" in words(ops.get(f"/runs/{result.pending[0].run_id}"))
    ops.decide(result.pending[0], "approve")
    shop.wait(agent.continue_run(result.run_id))
    page, used = words(ops.get(f"/runs/{result.run_id}")), agent.get_metrics(result.run_id)
    assert f"Tokens in {used.input_tokens} Tokens out {used.output_tokens} Cost ${used.cost:.4f}" in page
    story = (
        "My <b>money</b>",
        r"support › billing \d+ tokens in, \d+ out · Cost \$0.\d+ Task Refund.",
        "rule large",
        "Approved by ops",
        "refunded 200",
        "All done",
    )
    assert re.search(".*".join(story), page)
    assert "Completed support for" in words(ops.get("/runs"))


def test_without_the_token_nothing_is_seen_or_decided(shop, url, ops):
    action = shop.refund(200, "private words")
    with Person(url) as stranger:
        pages = [
            stranger.get(path) for path in ("/", "/history", "/runs", "/runs/x", f"/actions/{action.id}")
        ]
        pages += [stranger.get("/", params={"token": token}) for token in ("", "wrong", "é")]
        pages.append(stranger.post(f"/actions/{action.id}", data={"decision": "approve", "csrf": ops.csrf()}))
    assert {(page.status_code, "private words" in page.text) for page in pages} == {(401, False)}
    assert shop.get(action).phase == "pending_approval"


def test_signing_in_leads_to_the_page_that_was_asked_for_and_never_elsewhere(shop, url):
    with Person(url) as person:
        for to, lands in (("/actions/abc", "/actions/abc"), ("//other.test", "/")):
            form = {"token": f" {TOKENS['ops']}\n", "to": to}
            answer = person.post("/sign-in", data=form, follow_redirects=False)
            assert answer.headers["location"] == lands
            assert "HttpOnly" in answer.headers["set-cookie"]
            assert TOKENS["ops"] not in answer.headers["set-cookie"]
        assert person.post("/sign-out", data={"csrf": person.csrf()}).status_code == 401


def test_a_session_ends_after_twelve_hours(ops, monkeypatch):
    for hours, status in ((11, 200), (13, 401)):
        clock = SimpleNamespace(time=lambda hours=hours: time.time() + hours * 3600)
        monkeypatch.setattr("handrail._web.access.time", clock)
        assert ops.get("/").status_code == status


def test_a_form_from_elsewhere_decides_nothing(shop, url, ops):
    action = shop.refund()
    with Person(url, TOKENS["finance"]) as finance:
        tries = [("", {}), (finance.csrf(), {})]
    foreign = ({"origin": "http://other.test"}, {"origin": "null"}, {"sec-fetch-site": "same-site"})
    for csrf, headers in [*tries, *((ops.csrf(), each) for each in foreign)]:
        page = ops.post(f"/actions/{action.id}", data={"decision": "approve", "csrf": csrf}, headers=headers)
        assert page.status_code == 403
    ops.get(f"/actions/{action.id}", params={"decision": "approve", "csrf": ops.csrf()})
    assert shop.get(action).phase == "pending_approval"
    assert "frame-ancestors 'none'" in ops.get("/").headers["content-security-policy"]


@pytest.mark.parametrize("allowed", ["Inbox.test", "inbox.test:8443", "https://inbox.test/"])
def test_only_allowed_hosts_are_answered(shop, allowed):
    with (
        served(Inbox(shop.store, identify=lambda _: "ops", allowed_hosts=allowed)) as url,
        Person(url) as ops,
    ):
        hosts = ("inbox.test", "inbox.test:80", "inbox.test.other.test", "localhost", "[")
        assert [ops.get("/", headers={"host": host}).status_code for host in hosts] == [
            200,
            200,
            400,
            400,
            400,
        ]


def test_mounted_in_a_host_it_goes_by_the_hosts_sign_in(shop):
    async def identify(request):
        if "staff" not in request.cookies:
            raise HTTPException(303, headers={"location": "/login"})
        return request.cookies["staff"] or None

    host, action = FastAPI(), shop.refund()
    host.mount("/team/inbox", Inbox(shop.kernel.store, identify=identify))
    with served(host) as url, Person(f"{url}/team/inbox") as person:
        assert person.get("/").url.path == "/login"
        assert person.get("/", headers={"cookie": "staff="}).status_code == 401
        person.cookies["staff"] = "ops"
        for link in set(re.findall(r'(?:href|src)="(/[^"]*)"', person.get("/").text)):
            assert person.get(url + link).status_code == 200
        assert person.decide(action, "approve").url.path == "/team/inbox/"
    assert shop.get(action).approver_id == "ops"


def test_a_store_that_is_down_is_said_to_be(tmp_path):
    (tmp_path / "store.db").write_text("This is not a database. " * 50)
    with served(Inbox(tmp_path / "store.db", identify=lambda _: "ops")) as url, Person(url) as ops:
        page = ops.get("/")
    assert (page.status_code, str(tmp_path) in page.text) == (503, False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "must know who decides"),
        ({"tokens": TOKENS, "identify": print}, "either"),
        ({"tokens": "a-token-without-a-name"}, "maps each approver"),
        ({"tokens": {"ops": "short"}}, "at least 16"),
        ({"tokens": {"a": "t" * 20, "b": "t" * 20}}, "share a token"),
        ({"tokens": TOKENS, "allowed_hosts": ["*"]}, "in full"),
        ({"tokens": TOKENS, "on_pending": "a-url"}, "must be a function"),
    ],
)
def test_an_unsafe_setup_is_refused(tmp_path, options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Inbox(tmp_path / "store.db", **options)
