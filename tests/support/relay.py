"""An agent whose model makes the one call that the prompt spells out, and answers with the result."""

import json

from handrail import Agent, Policy
from handrail.testing import ScriptedModel, call

KEY = "a-key-for-tests-0123456789-0123456789"


def relay(request):
    last = request.messages[-1]
    if hasattr(last, "call_id"):
        return f"FAILED {last.text}" if last.is_error else last.text
    name, inputs = json.loads(last.text)
    return call(name, **inputs)


def relay_agent(connectors=None, **options):
    defaults = {"model": ScriptedModel(relay), "policy": Policy.allow_all(), "user_id": "ada"}
    return Agent.create(connectors=connectors, **defaults | options)


def prompt(tool, /, **inputs):
    return json.dumps([tool, inputs])


async def use(agent, tool, /, **inputs):
    """Return the result of a call that must succeed."""
    result = await agent.run(prompt(tool, **inputs))
    assert result.status == "completed" and not result.text.startswith("FAILED"), result
    return json.loads(result.text)


async def refusal(agent, tool, /, **inputs):
    """Return what the model is told about a call that must fail."""
    result = await agent.run(prompt(tool, **inputs))
    assert result.status == "completed" and result.text.startswith("FAILED"), result
    return result.text
