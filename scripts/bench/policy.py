# /// script
# requires-python = ">=3.11"
# dependencies = ["cedarpy", "handrail-action-kernel"]
#
# [tool.uv.sources]
# handrail-action-kernel = { path = "../../packages/action-kernel", editable = true }
# ///
"""The cost of one decision at 10 and 1,000 rules, beside cedarpy on the same rules."""

import time
import timeit
from collections.abc import Callable

import cedarpy

from handrail_action_kernel import ActionKernel, Policy, Tool

ROUNDS, CALLS = 25, 100
AMOUNTS = {50: True, 5000: False}


def handrail(rules: int) -> Callable[[int], bool]:
    lines = [
        f"  - {{id: r{n}, tools: [tool_{n}], when: 'inputs.amount <= {100 + n}', decision: allow}}"
        for n in range(rules)
    ]
    policy = Policy.from_yaml("\n".join(["rules:", *lines]))
    tool = Tool(name=f"tool_{rules // 2}", undeclared=True)
    propose = ActionKernel(None).propose
    actions = {a: propose(tool=tool, inputs={"order": "A-1", "amount": a}, proposed_by="a") for a in AMOUNTS}
    return lambda amount: policy(actions[amount]).verdict == "allow"


def cedar(rules: int, indexed: bool) -> Callable[[int], bool]:
    """Parsed once. ``indexed`` gives Cedar only the called tool's rule, as our index does."""
    texts = {
        f"tool_{n}": f'permit(principal, action == Action::"tool_{n}", resource) '
        f"when {{ context.amount <= {100 + n} }};"
        for n in range(rules)
    }
    name = f"tool_{rules // 2}"
    policies = cedarpy.PolicySet.from_str(texts[name] if indexed else "\n".join(texts.values()))
    entities = cedarpy.Entities.from_json_str("[]")
    request = {
        "principal": {"type": "Agent", "id": "a"},
        "action": {"type": "Action", "id": name},
        "resource": {"type": "Tool", "id": name},
    }
    requests = {a: request | {"context": {"order": "A-1", "amount": a}} for a in AMOUNTS}
    return lambda amount: cedarpy.is_authorized(requests[amount], policies, entities).allowed


def main() -> None:
    engines = {
        "Handrail, 10 rules": handrail(10),
        "Handrail, 1,000 rules": handrail(1000),
        "cedarpy, 1,000 rules, indexed by tool": cedar(1000, indexed=True),
        "cedarpy, 1,000 rules in one set": cedar(1000, indexed=False),
    }
    best = dict.fromkeys(engines, float("inf"))
    for _ in range(ROUNDS):
        for name, decide in engines.items():
            assert {amount: decide(amount) for amount in AMOUNTS} == AMOUNTS
            timer = timeit.Timer("decide(50); decide(5000)", timer=time.process_time, globals=locals())
            best[name] = min(best[name], timer.timeit(CALLS) / (2 * CALLS))
    print("| Engine | CPU time a decision |\n| --- | --- |")
    for name, seconds in best.items():
        print(f"| {name} | {seconds * 1e6:.1f} µs |")
    small, large, indexed, _ = best.values()
    print("\n| Target | Ratio | At most | Met |\n| --- | --- | --- | --- |")
    for name, ratio, most in (
        ("1,000 rules against 10", large / small, 2),
        ("1,000 rules against indexed cedarpy", large / indexed, 1 / 3),
    ):
        print(f"| {name} | {ratio:.2f} | {most:.2f} | {'yes' if ratio <= most else 'NO'} |")


if __name__ == "__main__":
    main()
