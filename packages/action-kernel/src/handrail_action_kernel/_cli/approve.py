"""``handrail-gate approve``."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING, Any

from .._base.errors import InputError
from .display import report
from .options import add_decision, person, with_kernel

if TYPE_CHECKING:
    from .._actions.action import Action
    from .._kernel import ActionKernel


def configure(parser: argparse.ArgumentParser) -> None:
    add_decision(parser)
    edit = parser.add_mutually_exclusive_group()
    edit.add_argument("--inputs", metavar="JSON", help="approve these inputs instead, as a new action")
    edit.add_argument(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        help="change one input and keep the rest; VALUE is JSON unless the input is text",
    )


def run(args: argparse.Namespace) -> int:
    async def approve(kernel: ActionKernel) -> Action:
        inputs = None if args.inputs is None else _parse(args.inputs, "--inputs")
        if args.inputs is not None and not isinstance(inputs, dict):
            raise InputError("""--inputs takes a JSON object, such as '{"amount": 90}'.""")
        if args.set:
            inputs = _changed((await kernel.get(args.id)).shown_inputs, args.set)
        return await kernel.approve(
            args.id, approver_id=person(args), groups=args.group, reason=args.reason, inputs=inputs
        )

    action = with_kernel(args, approve)
    if action.phase == "pending_approval":
        return report(args, action, "Signed. It still waits for others to approve.")
    if action.id == args.id:
        return report(args, action, "Approved. It runs when its caller goes on.")
    return report(args, action, f"This replaces {args.id}, and meets the gate when its caller goes on.")


def _changed(inputs: dict[str, Any], changes: list[str]) -> dict[str, Any]:
    edited = dict(inputs)
    for change in changes:
        name, has_value, text = change.partition("=")
        if not has_value:
            raise InputError("--set takes NAME=VALUE, such as amount=90.")
        edited[name] = text if isinstance(inputs.get(name), str) else _parse(text, f"The value of {name}")
    return edited


def _parse(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not JSON ({error}). Put names and text in double quotes.") from None
