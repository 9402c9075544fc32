import json

from agents import Agent, Runner, RunState, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from handrail_action_kernel.adapters.openai_agents import HandrailGate

from . import Run


def model(*calls, tries=1):
    """Makes the calls, then repeats what it was told."""

    def reply(request):
        told = [str(item["output"]) for item in request.input if item.get("type") == "function_call_output"]
        if len(told) >= tries:
            return [assistant_message("\n".join(told))]
        return [function_call(*call, call_id=f"call_{n}") for n, call in enumerate(calls, len(told))]

    return ScriptedModel([ModelStep.respond(reply)] * 9)


def _team(shop, arguments, sub_agent):
    script = model(("refund", arguments), tries=shop.tries)
    agent = Agent("clerk", model=script, tools=[function_tool(shop.refund)])
    if sub_agent:
        delegate = agent.as_tool("delegate", "Hand work to the clerk.")
        agent = Agent("boss", model=model(("delegate", {"input": "Refund 50."})), tools=[delegate])
    names = {"user_id": lambda c: c.get("user"), "session_id": lambda c: c.get("session")}
    gate = HandrailGate(shop.gate, **names, **shop.options())
    return gate, gate.attach(agent)


def _run(result, *script):
    if result.interruptions:
        return Run(None, (script, result.to_state().to_string()))
    return Run(result.final_output, (script, None))


async def start(shop, arguments, sub_agent=False):
    agent, context = _team(shop, arguments, sub_agent)[1], {"user": shop.user, "session": shop.session}
    return _run(await Runner.run(agent, shop.prompt, context=context), arguments, sub_agent)


async def resume(shop, run, answer=None, arguments=None):
    script, text = run.saved
    if text is None:  # The run has ended, so the model makes the call again.
        return await start(shop, *script)
    gate, agent = _team(shop, *script)
    saved = json.loads(text)
    if arguments:
        old, new = (json.dumps(json.dumps(a, separators=(",", ":"))) for a in (script[0], arguments))
        saved = json.loads(text.replace(old, new))
        saved["context"]["tool_invocations"] = {}  # Or the SDK itself would notice.
    state = await RunState.from_json(agent, saved, context_override={})
    if answer is None:
        await gate.from_ledger(state)
    else:
        (state.approve if answer else state.reject)(state.get_interruptions()[0])
    return _run(await Runner.run(agent, state), *script)


async def one_reply(shop, *amounts):
    calls = [("refund", {"amount": amount}) for amount in amounts]
    clerk = Agent("clerk", model=model(*calls), tools=[function_tool(shop.refund)])
    return (
        await Runner.run(HandrailGate(shop.gate, **shop.options()).attach(clerk), shop.prompt)
    ).final_output
