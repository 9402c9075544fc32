"""Finding out what the customer wants, before the model may act. A larger model would need less of this."""

import json
import re
from dataclasses import replace

from handrail import Middleware, Reply, ToolCall, ToolContext, ToolResult, UserMessage, tool

OWN_STEPS = ("triage", "which_order")
REFUND = {"wants": "refund"}
HELP = "Hello! I can tell you how an order stands, or refund it in full if you ask. I need its number."

ORDER = re.compile(r"(?<![$\d])(?<!\d[.,])\d{1,9}(?![.,]?\d)")
TOPIC = re.compile(r"refund|reimburs|money|pay|return|cancel|back")
MONEY_BACK = r"\b(refund|reimburse|money back|pay me back)\b"
ASKING = r"\b(want|need|like|demand|give|send|issue|please|(can|could|would) (i|you))\b"
REQUEST = re.compile(rf"{ASKING}.*{MONEY_BACK}|^\W*{MONEY_BACK}(?! (for|on|of|is|was|has)\b)")
DOUBT = re.compile(
    r"n['’]t\b|\b(no|not|dont|never|without|instead|cancel|stop|withdraw|hold|avoid|might|maybe|later|after"
    r"|within|still|how|what|when|where|why|whether|know|tell|about|check|explain|policy|status)\b"
)
SECOND_THOUGHTS = re.compile(
    r"\b(actually|wait|never ?mind|kidding|joking|yet|if|unless|keep)\b|[?.,!] *(no|nope|nah)\b"
)
QUOTED = re.compile(r"\b(said|says|wrote|told|asked|means?)\b|[\"“”]")
# As in "the refund receipt", where the word only describes something else.
OTHER_THING = re.compile(
    r"\brefund +(?!(for|on|of|to|order|my|me|the|it|this|that|now|please|because)\b)[a-z]"
)


@tool(sandbox="read", effects=[])
async def which_order(ctx: ToolContext) -> int:
    """Ask the customer which order to refund. It returns 0 for none."""
    answer = await ctx.ask("Which order should I refund? Give its number, or say none.")
    named = re.fullmatch(r"(order)?[ #]*(\d{1,9})", answer.strip().lower())
    return int(named[2]) if named else 0


def is_plain_request(message: str) -> bool:
    """A second opinion, from the words alone."""
    clauses = re.split(r"[.,;:!?\n]| - ", message.lower())
    about_money = [clause for clause in clauses if re.search(MONEY_BACK, clause)]
    if any(each.search(message.lower()) for each in (SECOND_THOUGHTS, QUOTED, OTHER_THING)):
        return False
    return any(map(REQUEST.search, about_money)) and not any(map(DOUBT.search, about_money))


def reading(message: str, wish: dict | None) -> str:
    """Return "refund" or "enquiry" where triage and the words agree, and else "unclear"."""
    is_plain = is_plain_request(message)
    if wish == REFUND and is_plain and len(set(ORDER.findall(message))) == 1:
        return "refund"
    if is_plain or (wish == REFUND and TOPIC.search(message.lower())):
        return "unclear"
    return "enquiry"


class Triage(Middleware):
    async def wrap_model_call(self, request, call_next, run):
        last = request.messages[-1]
        if request.step == 0:
            return calling("triage", request, task=last.text)
        found = next(each for each in reversed(request.messages) if is_own_result(each))
        messages = [each for each in request.messages if not is_own(each)]
        turn = max(index for index, each in enumerate(messages) if isinstance(each, UserMessage))
        text, wish = messages[turn].text, None if found.is_error else json.loads(found.text)
        if found.name == "which_order":
            if not wish:
                return Reply("All right. I have refunded nothing.")
            messages[turn] = UserMessage(f"Refund order {wish}.")
        elif reading(text, wish) == "unclear":
            return calling("which_order", request)
        elif reading(text, wish) == "enquiry":
            return enquiry(text, request)
        tools = [each for each in request.tools if each.name in ("lookup_order", "issue_refund")]
        return await call_next(replace(request, messages=messages, tools=tools))


def enquiry(text: str, request) -> Reply:
    """Answer in the shop's own words. Left to itself, a model this small makes up the facts."""
    last = request.messages[-1]
    if last.name == "order_status":
        return Reply(HELP if last.is_error else last.text)
    order = ORDER.search(text)
    return calling("order_status", request, order_id=int(order[0])) if order else Reply(HELP)


def calling(name: str, request, **arguments) -> Reply:
    return Reply(calls=(ToolCall(f"{name}_{len(request.messages)}", name, arguments),), stop="tool_calls")


def is_own_result(message) -> bool:
    return isinstance(message, ToolResult) and message.name in OWN_STEPS


def is_own(message) -> bool:
    calls = message.calls if isinstance(message, Reply) else ()
    return is_own_result(message) or any(each.name in OWN_STEPS for each in calls)


middleware = [Triage()]
