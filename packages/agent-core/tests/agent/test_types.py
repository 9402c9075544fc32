"""What a user's ``mypy --strict`` makes of their program."""

import re
import subprocess
import sys

PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

from pydantic import BaseModel

from handrail import Agent, Decision, Fleet, Limits, MCPServer, Middleware, Policy, RunResult, Schema
from handrail import SkillfulAgent, ToolContext, ask_user, tool
from handrail.testing import ScriptedModel
from handrail_action_kernel import Action


class Verdict(BaseModel):
    refund: bool


@dataclass
class Deps:
    limit: int


@tool(sandbox="read", effects=[])
def look(order: int, ctx: ToolContext[Deps]) -> int:
    assert_type(ctx.deps, Deps)
    return order


async def confirm(ctx: ToolContext) -> None:
    assert_type(await ctx.ask("Why?"), str)
    assert_type(await ctx.ask("Which?", returns=list[int]), list[int])
    assert_type(await ctx.ask("Which?", returns={"type": "integer"}), Any)
    await ctx.ask("Which?", returns=int | None)
    await ctx.ask("Which?", retruns=int)  # wrong


def plain(order: int) -> str:
    return str(order)


def gate(action: Action) -> Decision:
    return Decision.allow()


def wrong_gate(action: Action) -> int:
    return 1


class Support(SkillfulAgent):
    def base_instructions(self) -> str:
        return "Help."


async def main(bare: Agent, result: RunResult) -> None:
    model = ScriptedModel([])
    assert_type((await bare.run("Hi")).output, str)
    assert_type(result.output, str)
    assert_type(Agent.create(model=model).run_sync("Hi").output, str)
    assert_type(Agent(model=model).run_sync("Hi").output, str)
    assert_type(Support.create(model=model), Support)
    typed: Agent[Verdict] = Agent.create(model=model, returns=Verdict)
    assert_type((await typed.continue_run("run_1")).output, Verdict)
    assert_type((await Fleet(typed, "localhost:7233").run("Hi")).output, Verdict)
    assert_type(Agent(model=model, returns=list[Verdict]).run_sync("Hi").output, list[Verdict])
    assert_type(Agent.create(model=model, returns=Schema()).run_sync("Hi").output, Any)
    Agent.create(tools=[look, plain, ask_user, MCPServer(["server"]), typed.as_tool()], policy=gate)
    Agent.create(policy=Policy.allow_all(), middleware=[Middleware()], limits=Limits(steps=3))
    Agent.create(policy="policy.yaml", deps=lambda run: Deps(1))

    Agent.create(instuctions="Help.")  # wrong
    Agent(model=model, returns=Verdict, polcy=gate)  # wrong
    Agent.create(tools=[42])  # wrong
    Agent.create(tools=["look"])  # wrong
    Agent.create(tools=[typed])  # wrong
    Agent.create(policy=42)  # wrong
    Agent.create(policy=plain)  # wrong
    Agent.create(policy=wrong_gate)  # wrong
    Agent.create(middleware=[plain])  # wrong
    Agent.create(template_updates="rewite")  # wrong
    tool(sandbox="raed", effects=[])  # wrong
    tool(sandbox="read", effects=[], idempotant=True)  # wrong
    await bare.run("Hi", sesion_id="s")  # wrong
    await bare.run("Hi", if_waiting="beside")  # wrong
    print((await typed.run("Hi")).output.refnd)  # wrong
"""


def test_mypy_finds_each_mistake_and_nothing_else(tmp_path, request):
    file = tmp_path / "program.py"
    file.write_text(PROGRAM)
    cache = request.config.cache.mkdir("mypy-of-a-user")
    # Not in this process, whose recursion limit and garbage collector mypy would change for later tests.
    mypy = [sys.executable, "-m", "mypy", "--strict", "--config-file=", f"--cache-dir={cache}", file]
    report = subprocess.run(mypy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    found = {int(line) for line in re.findall(r"program\.py:(\d+): error", report)}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, report
