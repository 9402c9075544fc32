"""The refunds desk's tools."""

from typing import Annotated

from pydantic import BaseModel, Field

from handrail import Precondition, ToolContext, ToolError, tool

from .shop import query

OrderId = Annotated[int, Field(ge=0, le=999_999_999)]


class Refund(BaseModel, extra="forbid"):
    order_id: OrderId
    amount: float


def refundable(order_id: int) -> tuple[float, str]:
    """Return how much of an order can be refunded and, if that is nothing, why."""
    order = query("SELECT total FROM orders WHERE id = ?", order_id)
    if order is None:
        return 0, f"There is no order {order_id}."
    if query("SELECT 1 FROM refunds WHERE order_id = ?", order_id):
        return 0, f"Order {order_id} was already refunded."
    return order[0], ""


def check_refund(precondition: Precondition) -> dict:
    """The kernel calls this just before a refund, which may be days after the lookup."""
    refund = Refund(**precondition.parameters)
    total, problem = refundable(refund.order_id)
    if not problem and not 0.01 <= refund.amount <= total:
        problem = f"A refund of order {refund.order_id} must be from $0.01 to its total, ${total:.2f}."
    return {"holds": not problem, "observed": {"total": total}, "reason": problem}


@tool(sandbox="read", effects=[])
def lookup_order(order_id: OrderId) -> dict:
    """Find an order.

    The total is what can still be refunded. Where it is 0, issue_refund says why.
    """
    return {"order_id": order_id, "total": refundable(order_id)[0]}


@tool(sandbox="read", effects=[])
def order_status(order_id: OrderId) -> str:
    """Say how an order stands."""
    order = query("SELECT item, total FROM orders WHERE id = ?", order_id)
    if order is None:
        return f"There is no order {order_id}."
    refunded = "refunded" if query("SELECT 1 FROM refunds WHERE order_id = ?", order_id) else "not refunded"
    return f"Order {order_id} ({order[0]}, ${order[1]:.2f}) was sent, and is {refunded}."


@tool(
    sandbox="write-local",
    effects=["world_state_change"],
    inputs=Refund,
    preconditions=lambda refund: [Precondition("order.refundable", refund.model_dump())],
    precondition_checker=check_refund,
)
def issue_refund(order_id: int, amount: float, ctx: ToolContext) -> str:
    """Pay an order back."""
    # If two runs pass the check at once, the table's key lets only one through.
    row = order_id, round(amount, 2), ctx.action_id
    if not query("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?) RETURNING 1", *row):
        raise ToolError(f"Order {order_id} was already refunded.")
    return f"I refunded ${amount:.2f} for order {order_id}."
