import copy

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from handrail_action_kernel.adapters.langchain import HandrailGate

from . import Run

THREAD = {"configurable": {"thread_id": "1"}}
PROMPT = {"messages": [("user", "Refund.")]}


class Model(BaseChatModel):
    """Makes the calls, then repeats what it was told."""

    calls: list
    tries: int = 1

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *more, **options):
        reply = AIMessage("\n".join(m.text for m in messages if isinstance(m, ToolMessage)))
        if not isinstance(messages[-1], ToolMessage):
            reply = calling(*self.calls).model_copy(update={"id": "as-from-a-cache"})
        elif sum(isinstance(m, ToolMessage) for m in messages) < self.tries:
            reply = calling(*self.calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def calling(*calls):
    made = [{"name": name, "args": args, "id": f"call_{n}"} for n, (name, args) in enumerate(calls)]
    return AIMessage("", tool_calls=made)


def agent(shop, tools, *calls, name="clerk", **options):
    gate = HandrailGate(shop.gate, **shop.options())
    return create_agent(Model(calls=calls, tries=shop.tries), tools, name=name, middleware=[gate], **options)


def _team(shop, arguments, sub_agent, saver):
    clerk = agent(shop, [shop.refund], ("refund", arguments), checkpointer=None if sub_agent else saver)

    async def delegate() -> str:
        """Hand work to the clerk."""
        return (await clerk.ainvoke({"messages": [("user", "Refund 50.")]}))["messages"][-1].text

    return agent(shop, [delegate], ("delegate", {}), name="boss", checkpointer=saver) if sub_agent else clerk


def _run(result, *script):
    return Run(None, script) if result.get("__interrupt__") else Run(result["messages"][-1].text, None)


async def start(shop, arguments, sub_agent=False):
    script = arguments, sub_agent, InMemorySaver()
    config = {"configurable": {"thread_id": shop.session or "1", "user_id": shop.user}}
    return _run(await _team(shop, *script).ainvoke({"messages": [("user", shop.prompt)]}, config), *script)


async def resume(shop, run, answer=None, arguments=None):
    script = copy.deepcopy(run.saved)
    if arguments:
        answer = {"type": "edit", "edited_action": {"args": arguments}}
    command = None if answer is None else Command(resume=answer)
    config = {"configurable": {"thread_id": shop.session or "1"}}
    return _run(await _team(shop, *script).ainvoke(command, config), *script)


async def one_reply(shop, *amounts):
    calls = [("refund", {"amount": amount}) for amount in amounts]
    return (await agent(shop, [shop.refund], *calls).ainvoke(PROMPT))["messages"][-1].text
