"""A long queue, several people, and the decisions that must not be recorded."""

import html
import re
from decimal import Decimal

import pytest
from starlette.exceptions import HTTPException

from handrail import Inbox
from support import inbox
from support.inbox import TOKENS, Person, link, served, words

shop, url, ops = inbox.shop, inbox.url, inbox.ops
PAY = {"price": "249.00", "speed": "slow", "gift": False, "tip": None}


def listed(page):
    return re.findall(r'data-waits="(\w+)"', page.text)


def fields(page):
    """What a browser would send of a page that has one form."""
    found = re.findall(r'<input type="hidden" name="([\w-]+)" value="([^"]*)"', page.text)
    found += re.findall(r'<textarea name="([\w-]+)"[^>]*>\n([^<]*)', page.text)
    return {name: html.unescape(value) for name, value in found}


def test_a_page_keeps_its_actions_whatever_is_decided_before_it(shop, ops):
    ids = [shop.refund(200 + n).id for n in range(25)]
    second = link(ops.get("/"), "Next")
    third = ops.get(link(ops.get(second), "Next"))
    assert (listed(third), link(third, "Previous")) == (ids[20:], second)
    for id in ids[:3]:
        shop.kernel.deny_sync(id, approver_id="finance")
    page = ops.get(f"{second}&shown={ids[10]},{ids[0]}")
    assert listed(page) == ids[10:20]
    assert re.findall(r'id="over-(\w+)"', page.text) == [ids[0]]
    assert "22 actions wait" in words(page)


def test_the_queue_is_filtered_and_counted(shop, ops):
    ann, bob = shop.refund(200, "Café table", user_id="ann"), shop.refund(600, user_id="bob")
    kept = shop.call("keep", {"value": 1}, user_id="ann", proposed_by="archivist")
    for params, found in (
        ({"user": "ann"}, [ann, kept]),
        ({"tool": "refund", "user": "ann", "rule": ""}, [ann]),
        ({"rule": "large", "user": "ann"}, [ann]),
        ({"agent": "archivist"}, [kept]),
        ({"q": "TABLE café"}, [ann]),
        ({"q": "600"}, [each for each in (ann, bob, kept) if each is bob or "600" in each.id]),
        ({"q": "nothing%"}, []),
    ):
        page = ops.get("/", params=params)
        assert listed(page) == [each.id for each in found]
        assert f"{len(found)} waiting action" in words(page)
    assert "User Any ann (2) bob (1) Tool Any refund (2) keep (1)" in words(ops.get("/"))
    assert listed(ops.get("/?mine=1")) == [ann.id, kept.id]
    ops.decide(ann, "deny")
    assert "ann (1)" in words(ops.get("/"))


def test_every_list_is_searched_on_each_kind_of_store(store_url):
    with (
        inbox.Shop(store_url) as shop,
        served(Inbox(store_url, tokens=TOKENS)) as url,
        Person(url, TOKENS["ops"]) as ops,
    ):
        denied, *rest = (shop.refund(200, "Lamp", user_id="ann") for _ in range(12))
        ops.decide(denied, "deny")
        assert listed(ops.get(link(ops.get("/?q=lamp&user=ann"), "Next"))) == [rest[-1].id]
        for path in ("/history", "/history.csv"):
            assert denied.id in ops.get(path, params={"by": "ops", "since": "2020-01-01"}).text
        for path in ("/", "/history", "/runs"):
            page = ops.get(path, params={"q": "a\0", "user": "\0", "before": "", "shown": "é,\0"})
            assert (page.status_code, listed(page)) == (200, [])


def test_a_very_long_queue_has_its_total_at_once_and_its_other_counts_soon(shop, ops, monkeypatch):
    monkeypatch.setattr("handrail._web.inbox.waiting.LONG", 1)
    shop.refund(200), ops.get("/"), shop.refund(300)
    assert "2 actions wait" in words(ops.get("/"))
    inbox.eventually(lambda: "refund (2)" in words(ops.get("/")))


def test_a_decision_keeps_the_filter_and_names_the_action(shop, ops):
    first, second, _ = shop.refund(201, user_id="ann"), shop.refund(202, user_id="ann"), shop.refund()
    page = ops.decide(first, "approve", back=fields(ops.get("/?user=ann"))["back"])
    assert (page.url.params["user"], page.url.fragment) == ("ann", f"card-{first.id}")
    assert "Approved by ops. refund for ann amount: 201" in words(page)
    assert listed(page) == [second.id]


@pytest.mark.parametrize(
    "form", [{"decision": "approve"}, {"decision": "deny"}, {"decision": "edit", "input-0": "150"}]
)
def test_to_repeat_ones_own_decision_is_no_error(shop, url, ops, form):
    action = shop.refund()
    assert [ops.decide(action, **form).status_code for _ in range(2)] == [200, 200]
    assert ops.edit(action, amount="160").status_code == 409
    with Person(url, TOKENS["finance"]) as finance:
        assert finance.decide(action, **form).status_code == 409
    assert sum(event.by == "ops" for event in shop.wait(shop.kernel.history(action.id))) == 1


def test_a_form_answers_only_the_question_that_it_showed(shop, ops):
    action = shop.refund()
    page = ops.decide(action, "approve", asked="0")
    assert (page.status_code, shop.get(action).phase) == (409, "pending_approval")
    assert ops.decide(action, "approve", asked=fields(page)["asked"]).status_code == 200


def test_each_field_takes_what_a_person_types_for_its_type(shop, ops):
    action = shop.call("pay", PAY)
    for text, cause in (("250,00", "use a point"), ("$200", "no currency sign"), ("NaN", "must be a number")):
        page = ops.edit(action, price=text)
        assert (page.status_code, cause in words(page)) == (422, True)
        assert 'price "249.00"' in words(page)
    ops.edit(action, price=" 0.10\n", speed="fast", gift="true", tip=".5")
    shop.advance(action)
    assert shop.done == [(Decimal("0.10"), "fast", True, 0.5)]


def test_enter_leaves_no_line_break_at_the_end_of_a_text(shop, ops):
    action = shop.refund(200, "A long note. " * 9 + "End")
    ops.edit(action, note="Shorter\r\n")
    shop.advance(action)
    assert shop.done == [(200, "Shorter")]


def test_a_decision_after_the_sign_in_has_lapsed_comes_back_without_its_secret(shop, ops):
    action = shop.call("deploy", {"service": "web", "key": "old-secret", "logins": []})
    form = {"csrf": ops.csrf(), "decision": "edit", "secrets": "input-1", "reason": "Wrong <one>"}
    ops.cookies.clear()
    page = ops.post(f"/actions/{action.id}", data={**form, "input-0": "api", "input-1": "new-secret"})
    assert (page.status_code, "not recorded" in page.text, "new-secret" in page.text) == (401, True, False)
    page = ops.post("/sign-in", data={**fields(page), "token": "mistyped"})
    page = ops.post("/sign-in", data={**fields(page), "token": TOKENS["ops"]})
    assert 'value="api"' in page.text
    assert 'value="Wrong &lt;one&gt;"' in page.text
    assert ("not recorded" in page.text, shop.get(action).phase) == (True, "pending_approval")


def test_a_lapse_of_the_hosts_sign_in_keeps_the_decision_too(shop):
    def identify(request):
        if "staff" not in request.cookies:
            raise HTTPException(303, headers={"location": "/login"})
        return request.cookies["staff"]

    action = shop.refund()
    with served(Inbox(shop.store, identify=identify)) as url, Person(url) as person:
        page = person.post(f"/actions/{action.id}", data={"decision": "deny", "reason": "Paid before"})
        assert (page.status_code, link(page, "Sign in, in another")) == (401, "/login")
        person.cookies["staff"] = "ops"
        page = person.post(f"/actions/{action.id}", data=fields(page))
    assert ('value="Paid before"' in page.text, shop.get(action).phase) == (True, "pending_approval")


def test_deciding_together_covers_what_was_shown_and_nothing_else(shop, ops):
    one, two, raced, unticked = (shop.refund(amount) for amount in (201, 202, 203, 204))
    apart = [shop.refund(600), shop.call("mail", {}), shop.refund(205, "x" * 5000)]
    page = ops.get("/review", params={"id": [each.id for each in (one, two, raced, *apart)]})
    assert listed(page) == [one.id, two.id, raced.id]
    assert "Approve 3 actions" in words(page)
    shop.kernel.deny_sync(raced.id, approver_id="finance")
    page = ops.post("/review", data={**fields(page), "decision": "approve", "reason": "Recall"})
    assert re.search("not recorded for 1.*203 Denied by finance.*You approved 2 actions", words(page))
    assert [shop.get(each).reason for each in (one, two)] == ["Approved by ops: Recall"] * 2
    assert set(listed(page)) == {each.id for each in (unticked, *apart)}


def test_all_that_match_are_decided_together_but_not_one_that_came_later(shop, ops):
    mine = [shop.refund(200 + n, user_id="ann").id for n in range(12)]
    other = shop.refund(user_id="bob")
    page = ops.get(link(ops.get("/?user=ann"), "Review all"))
    assert listed(page) == mine
    late = shop.refund(300, user_id="ann")
    page = ops.post("/review", data={**fields(page), "decision": "deny"})
    assert (listed(page), listed(ops.get("/"))) == ([late.id], [other.id, late.id])


def test_a_card_has_what_the_rule_read_the_budget_and_an_earlier_call(shop, ops):
    paid = shop.call("wire", {"amount": 3000}, user_id="ann")
    for name in TOKENS:
        shop.kernel.approve_sync(paid.id, approver_id=name)
    shop.advance(paid)
    shop.call("wire", {"amount": 1500}, user_id="ann", said=["Hello.", "Pay the rent."])
    page = words(ops.get("/"))
    assert "2,000 left of 5,000; this takes 1,500" in page
    assert "The user asked Pay the rent." in page
    assert "may repeat" not in page
    first, again = shop.refund(200, user_id="ann"), shop.refund(200, user_id="ann")
    page = ops.get(f"/actions/{again.id}")
    assert "inputs.amount = 200" in words(page)
    assert link(page, "The same call") == f"/actions/{first.id}"


def test_a_card_knows_an_earlier_call_whose_amount_was_written_otherwise(shop, ops):
    first, again = (shop.call("pay", PAY | {"price": price}, user_id="ann") for price in ("249.0", "249.00"))
    assert link(ops.get(f"/actions/{again.id}"), "The same call") == f"/actions/{first.id}"


def test_groups_come_from_the_host_and_a_quorum_shows_who_has_signed(shop):
    groups = {"ann": ["audit"], "bob": {"audit"}, "eve": []}

    def identify(request):
        return request.cookies["staff"], groups.get(request.cookies["staff"], "audit")

    action = shop.call("wire", {"amount": 100}, user_id="ann")
    with served(Inbox(shop.store, identify=identify)) as url, Person(url) as person:
        for name, status, offered in (("eve", 403, []), ("ann", 403, ["deny"]), ("bob", 200, ["deny"])):
            person.cookies["staff"] = name
            csrf = fields(person.get("/review", params={"id": shop.refund().id}))["csrf"]
            form = {"decision": "approve", "csrf": csrf}
            assert person.post(f"/actions/{action.id}", data=form).status_code == status
            page = person.get(f"/actions/{action.id}")
            assert re.findall(r'name="decision" value="(\w+)"', page.text) == offered
        assert "Signed 1 of 2: bob" in words(page)
        person.cookies["staff"] = "cy"
        person.decide(action, "approve")
    assert shop.get(action).reason == "Approved by bob and cy."
