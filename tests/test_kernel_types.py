"""A user's type checker catches wrong declarations, and passes right ones."""

import re
import subprocess
import sys

PROGRAM = """
from collections.abc import Sequence
from pathlib import Path
from typing import assert_type

from handrail_action_kernel import Action, ActionKernel, Decision, Facts, Policy, ToolContext, strictest, tool


@tool(sandbox="read", effects=["external_call"], timeout=3, unknown_on=[KeyError])
def pay(amount: int, ctx: ToolContext[Path], bare: ToolContext) -> str:
    assert_type(ctx.deps, Path)
    return str(bare.deps.anything)


class Closed:
    files: Sequence[Path] = ()

    def decide(self, action: Action, facts: Facts) -> Decision:
        return Decision.deny(str(facts.now))


async def asks(action: Action) -> Decision:
    return Decision.ask()


kernel = ActionKernel(strictest(Policy.allow_all(), Closed(), asks), tools=[pay, print])


@kernel.guard(sandbox="read", effects=[], key=lambda order, **_: str(order))
def refund(order: int) -> str:
    return ""


assert_type(refund(1), str)
refund("1")  # wrong
tool(sandbox="raed", effects=[])  # wrong
tool(sandbox="read", effects=["externl_call"])  # wrong
tool(sandbox="read", effects=[], timout=3)  # wrong
tool(sandbox="read", effects=[], permissions=["network"])  # wrong
kernel.guard(print, sandbox="raed")  # wrong
kernel.call_sync(pay, {}, proposed_by="a", sesion_id="s")  # wrong
ActionKernel(asks, tools=["pay"])  # wrong
ActionKernel("policy.yaml")  # wrong
ActionKernel(lambda action: True)  # wrong
ActionKernel(lambda: Decision.allow())  # wrong
"""


def test_mypy_flags_exactly_the_wrong_lines(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\n")
    mypy = [sys.executable, "-m", "mypy", "--config-file", tmp_path / "mypy.ini", tmp_path / "app.py"]
    report = subprocess.run(mypy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"app\.py:(\d+): error", report)} == wrong, report
