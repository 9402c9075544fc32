from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolApproved,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel

from handrail_action_kernel.adapters.pydantic_ai import HandrailGate

from . import Run


def model(*calls, tries=1):
    """Makes the calls, then repeats what it was told."""

    async def reply(messages, info):
        if len(messages) < 2 * tries:
            return ModelResponse(
                [ToolCallPart(*call, f"call_{n}") for n, call in enumerate(calls)], run_id="as-from-a-cache"
            )
        return ModelResponse([TextPart("\n".join(str(part.content) for part in messages[-1].parts))])

    return FunctionModel(reply)


def agent(shop, tools, *calls, name="clerk", capabilities=()):
    return Agent(
        model(*calls, tries=shop.tries),
        name=name,
        tools=tools,
        output_type=[str, DeferredToolRequests],
        capabilities=[HandrailGate(shop.gate, **shop.options()), *capabilities],
    )


def _team(shop, arguments, sub_agent):
    clerk = agent(shop, [shop.refund], ("refund", arguments))

    async def delegate() -> str:
        result = await clerk.run("Refund 50.")
        if isinstance(result.output, DeferredToolRequests):
            raise ApprovalRequired(next(iter(result.output.metadata.values())))
        return result.output

    return agent(shop, [delegate], ("delegate", {}), name="boss") if sub_agent else clerk


def _run(result, *script):
    if isinstance(result.output, str):
        return Run(result.output, None)
    return Run(None, (script, result.all_messages_json(), result.output))


async def start(shop, arguments, sub_agent=False):
    team = _team(shop, arguments, sub_agent)
    result = await team.run(shop.prompt, user_id=shop.user, conversation_id=shop.session)
    return _run(result, arguments, sub_agent)


async def resume(shop, run, answer=None, arguments=None):
    script, messages, requests = run.saved
    results = HandrailGate.from_ledger(requests)
    if arguments or answer is not None:
        answer = ToolApproved(override_args=arguments) if arguments else answer
        results = DeferredToolResults(approvals={"call_0": answer})
    history = ModelMessagesTypeAdapter.validate_json(messages)
    return _run(
        await _team(shop, *script).run(message_history=history, deferred_tool_results=results), *script
    )


async def one_reply(shop, *amounts):
    calls = [("refund", {"amount": amount}) for amount in amounts]
    return (await agent(shop, [shop.refund], *calls).run(shop.prompt)).output
