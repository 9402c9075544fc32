"""Ask a policy about a call, with no ledger."""

import json

from handrail_action_kernel import ActionKernel, Policy, Tool


def decide(policy, tool, inputs=None, **caller):
    if isinstance(tool, str):
        tool = Tool(name=tool, undeclared=True)
    return policy(ActionKernel(None).propose(tool=tool, inputs=inputs or {}, proposed_by="agent", **caller))


def holds(when, root=None, **inputs):
    """True or False, or the reason when the condition fails."""
    text = json.dumps({"default": "ask", "rules": [{"when": when, "decision": "allow"}]})
    decision = decide(Policy.from_yaml(text, root=root), "t", inputs)
    return {"allow": True, "ask": False, "deny": decision.reason}[decision.verdict]
