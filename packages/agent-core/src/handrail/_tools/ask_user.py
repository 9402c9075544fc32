"""The tool through which a model asks its user."""

from typing import Annotated

from pydantic import Field

from handrail_action_kernel import ToolContext, tool


@tool(sandbox="read", effects=[])
async def ask_user(
    question: Annotated[str, Field(pattern=r"\S", max_length=2_000)],
    ctx: ToolContext,
    choices: Annotated[list[str] | None, Field(description="The only answers that make sense.")] = None,
) -> str:
    """Ask the user a question, and wait for the answer. Use it for what you need and cannot look up."""
    schema = {"type": "string", "enum": list(dict.fromkeys(choices))} if choices else str
    return str(await ctx.ask(question, returns=schema))
