"""What an auditor asks of the inbox."""

import csv
import io
import re
from datetime import UTC, datetime, timedelta

from handrail import Decision
from handrail_action_kernel import ActionKernel
from support import inbox
from support.inbox import link, words

shop, url, ops = inbox.shop, inbox.url, inbox.ops


def listed(page):
    return re.findall(r'class="what">\s*<a class="mono" href="/actions/(\w+)', page.text)


def test_each_kind_of_decision_is_told_apart_and_found(shop, ops):
    kernel = shop.kernel
    # A search for three digits would now and then find them in a random id.
    notes = enumerate(["", "torn", "", ""])
    approved, denied, edited, withdrawn = (shop.refund(200 + n, note, user_id="ann") for n, note in notes)
    kernel.approve_sync(approved.id, approver_id="ada")
    shop.advance(approved)
    kernel.deny_sync(denied.id, approver_id="bo", reason="Paid before")
    new = kernel.approve_sync(edited.id, approver_id="ada", inputs={"amount": 150})
    shop.advance(new)
    kernel.cancel_sync(withdrawn.id, by="cy")
    refused = shop.refund(5000)
    long_ago = datetime.now(UTC) - timedelta(days=400)
    earlier = ActionKernel(
        lambda action: Decision.ask(expires_in=60),
        tools=shop.tools,
        store=kernel.store,
        clock=lambda: long_ago,
    )
    expired = earlier.call_sync("keep", {"value": 1}, proposed_by="clerk")

    kinds = {"approved": approved, "denied": denied, "edited": edited, "withdrawn": withdrawn}
    for kind, action in {"expired": expired, "refused": refused, **kinds}.items():
        page = ops.get("/history", params={"decision": kind})
        assert (listed(page), f'class="badge {kind}"' in page.text) == ([action.id], True)
    page, today = words(ops.get("/history")), datetime.now().astimezone()
    assert re.search(
        r"for ann Approved Completed amount: 200 Approved by ada · \d+ \w+ 20\d\d, \d\d:\d\d \S+", page
    )
    assert "amount: 150 Approved with changes by ada" in page
    assert re.search("Denied by bo · [^·]* · Paid before", page)
    day = timedelta(days=1)
    for params, found in (
        ({"by": "ada"}, [edited, approved]),
        ({"by": "ada", "decision": "denied"}, []),
        ({"tool": "keep"}, [expired]),
        ({"user": "ann", "q": "torn"}, [denied]),
        ({"by": "bo", "since": f"{today - day:%F}", "until": f"{today:%F}"}, [denied]),
        ({"tool": "keep", "until": f"{today - 2 * day:%F}"}, []),
        ({"since": f"{today + day:%F}"}, []),
    ):
        assert listed(ops.get("/history", params=params)) == [each.id for each in found], params


def test_a_long_history_comes_in_pages_and_is_exported_whole(shop, ops):
    ids = [shop.refund(200 + n).id for n in range(105)]
    for id in ids[:32]:
        shop.kernel.deny_sync(id, approver_id="bo")
    assert listed(ops.get(link(ops.get("/history"), "Older"))) == ids[::-1][30:60]
    page = ops.get(link(ops.get("/history?by=bo"), "Older"))
    assert listed(page) == [ids[1], ids[0]]
    assert len(ops.get(link(page, "Export CSV")).text.splitlines()) == 1 + 32
    assert len(ops.get("/history.csv").text.splitlines()) == 1 + 105


def test_in_the_export_text_stays_text_and_secrets_stay_out(shop, ops):
    users = ["=1+1", " @x", "-2", "007", "3/4", "TRUE", 'Zoë "Z", jr;\nx']
    for user in users:
        action = shop.call("deploy", {"service": "web", "key": "key-secret", "logins": []}, user_id=user)
        shop.kernel.deny_sync(action.id, approver_id="+ada")
    export = ops.get("/history.csv")
    rows = list(csv.DictReader(io.StringIO(export.content.decode("utf-8-sig"), newline="")))
    assert [row["user"] for row in reversed(rows)] == [*(f"'{user}" for user in users[:-1]), users[-1]]
    assert {(row["decision"], row["decided_by"]) for row in rows} == {("Denied", "'+ada")}
    assert datetime.fromisoformat(rows[0]["decided_at"]).tzinfo
    assert "key-secret" not in export.text
