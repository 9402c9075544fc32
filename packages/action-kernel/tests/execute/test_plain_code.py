"""The kernel from code that never awaits."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from unittest.mock import Mock

import pytest
from pydantic import BaseModel

from handrail_action_kernel import ActionKernel, ActionNotRunError, DeclarationError, Tool, ToolError
from support.ledger import allow, ask, make_pay

PAYS = {"sandbox": "read", "effects": ["external_call"]}


def by_order(order, **_):
    return f"refund-{order}"


def test_a_guarded_function_runs_on_its_callers_thread_with_no_event_loop():
    kernel = ActionKernel(allow)

    @kernel.guard(**PAYS)
    def inner() -> int:
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return threading.get_ident()

    @kernel.guard
    def outer() -> list[int]:
        return [threading.get_ident(), inner()]

    assert outer() == [threading.get_ident()] * 2
    here = Tool(name="here", execute=lambda inputs, ctx: threading.get_ident(), **PAYS)
    assert kernel.call_sync(here, {}, proposed_by="job").observation.payload == threading.get_ident()


def test_each_call_has_its_own_key_user_and_session():
    kernel = ActionKernel(allow)

    @kernel.guard(**PAYS, key=by_order, user_id=lambda who, **_: who, session_id=lambda chat, **_: chat)
    def refund(order: int, who: str, chat: str = "web"): ...

    refund(7, "ann")
    refund(8, who="bob", chat="phone")
    made = [(each.key, each.user_id, each.session_id) for each in asyncio.run(kernel.actions())]
    assert made == [("refund-8", "bob", "phone"), ("refund-7", "ann", "web")]
    with pytest.raises(DeclarationError, match=r"\*\*_"):
        kernel.guard(lambda order, amount: 0, key=lambda order: "k")(1, 2)


def test_a_retried_job_pays_once_and_gets_the_same_type_back(store_url):
    class Receipt(BaseModel):
        day: date

    paid = []

    def refund(order: int) -> Receipt:
        paid.append(order)
        return Receipt(day=date(2026, 4, 12))

    with ActionKernel(allow, store=store_url) as kernel, ThreadPoolExecutor(4) as threads:
        receipts = list(threads.map(kernel.guard(refund, **PAYS, key=by_order), [7] * 8))
    assert (paid, receipts) == ([7], [Receipt(day=date(2026, 4, 12))] * 8)


@pytest.mark.parametrize(
    ("error", "raised", "runs"),
    [
        (ToolError("Declined."), ToolError, 2),
        (ConnectionRefusedError(), ConnectionRefusedError, 2),
        (KeyError("receipt"), KeyError, 1),
        (TimeoutError(), ActionNotRunError, 1),
        (KeyboardInterrupt(), KeyboardInterrupt, 1),
    ],
    ids=repr,
)
def test_a_job_tries_again_only_after_a_sure_failure(error, raised, runs):
    tried = []

    @ActionKernel(allow).guard(**PAYS, key=by_order)
    def refund(order: int) -> str:
        tried.append(order)
        if len(tried) == 1:
            raise error
        return "Paid."

    with pytest.raises(raised):
        refund(7)
    for _ in range(2):
        try:
            assert refund(7) == "Paid."
        except ActionNotRunError:
            assert runs == 1
    assert len(tried) == runs


def test_the_callers_own_loop_casts_no_doubt_on_an_error_that_is_raised_anew():
    bank = Mock(side_effect=ConnectionRefusedError())

    @ActionKernel(allow).guard(**PAYS, key=by_order)
    def refund(order: int) -> str:
        return bank(order)

    for _ in range(3):
        with pytest.raises(ConnectionRefusedError):
            refund(7)
    assert bank.call_count == 3


def test_rivals_for_a_retry_make_one_new_action_linked_both_ways(store_url):
    tried = []

    def pay(inputs, ctx):
        tried.append(ctx.action_id)
        if len(tried) == 1:
            raise ToolError("Declined.")

    def call(retry_failed):
        return kernel.call_sync("pay", {}, proposed_by="job", key="k", retry_failed=retry_failed)

    with ActionKernel(allow, tools=[Tool(name="pay", execute=pay, **PAYS)], store=store_url) as kernel:
        failed = call(True)
        assert call(False) == failed
        with ThreadPoolExecutor(4) as threads:
            [done] = {action.id for action in threads.map(call, [True] * 4)}
        assert (tried, call(False).retries, kernel.get_sync(failed.id).replaced_by) == (
            [failed.id, done],
            failed.id,
            done,
        )


def test_a_kernel_goes_on_with_a_guarded_call_that_another_began():
    def kernel_with_refund():
        kernel = ActionKernel(ask)
        return kernel, kernel.guard(lambda order: f"Refunded {order}.", name="refund", key=by_order)

    (_, refund), (other, _) = kernel_with_refund(), kernel_with_refund()
    for order in (7, 8):
        with pytest.raises(ActionNotRunError):
            refund(order)
    first, second = other.pending_sync()
    other.approve_sync(first.id, approver_id="ops")
    assert other.deny_sync(second.id, approver_id="ops").phase == "rejected"
    assert other.advance_sync(first.id).observation.payload == refund(7) == "Refunded 7."


def test_a_method_can_be_guarded():
    class Till:
        def __init__(self, rate):
            self.rate = rate

        @ActionKernel(allow).guard(**PAYS, key=by_order)
        def price(self, order: int) -> int:
            return order * self.rate

    assert [Till(2).price(3), Till(10).price(4), Till(99).price(3)] == [6, 40, 6]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_uses_its_parents_kernel(store_url):
    with ActionKernel(allow, tools=[make_pay([])], store=store_url) as kernel:

        def pay(key):
            return kernel.call_sync("pay", {"amount": 1}, proposed_by="job", key=key)

        pay("parent")
        child = multiprocessing.get_context("fork").Process(target=pay, args=("child",), daemon=True)
        child.start()
        child.join(60)
        assert [action.phase for action in asyncio.run(kernel.actions())] == ["completed"] * 2


def test_with_no_store_a_kernel_uses_the_commands(monkeypatch, tmp_path):
    assert ActionKernel(allow).store.path.name == "store.db"
    monkeypatch.setenv("HANDRAIL_STORE", str(tmp_path / "named.db"))
    pay = make_pay(paid := [])
    for store in (None, None, ":memory:"):
        ActionKernel(allow, store=store).call_sync(pay, {"amount": 1}, proposed_by="job", key="k")
    assert len(paid) == 2 and (tmp_path / "named.db").exists()


def test_a_function_with_loose_annotations_gets_its_callers_own_values():
    @ActionKernel(allow).guard
    def book(amount, details: dict, day: date, name: str, **more):
        return amount, details, day, name, more

    details, day = {"fee": Decimal("0.10"), 7: (1, 2)}, date(2026, 4, 12)
    got = book(Decimal("1.10"), details, "2026-04-12", day, until=day)
    assert got == (Decimal("1.10"), details, day, "2026-04-12", {"until": day})


def test_an_approvers_edit_wins_over_the_callers_own_value():
    kernel = ActionKernel(ask)
    book = kernel.guard(lambda amount, fee: (amount, fee), name="book", key="k")
    with pytest.raises(ActionNotRunError) as waits:
        book(Decimal(500), Decimal(1))
    kernel.approve_sync(waits.value.action.id, approver_id="ops", inputs={"amount": "200", "fee": "1"})
    assert book(Decimal(500), Decimal(1)) == ("200", Decimal(1))


@pytest.mark.parametrize("declaration", [PAYS, {}])
@pytest.mark.parametrize("value", [Decimal("1.10"), None])
def test_a_retried_job_gets_what_the_first_got_even_against_the_annotation(declaration, value):
    paid = []

    @ActionKernel(allow).guard(key=lambda order: order, **declaration)
    def refund(order: int) -> Decimal:
        paid.append(order)
        return value

    assert (refund(7), refund(7), paid) == (value, value, [7])
