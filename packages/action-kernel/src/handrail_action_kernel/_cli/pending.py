"""``handrail-gate pending``."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from .display import describe
from .options import add_json, add_store, with_kernel

if TYPE_CHECKING:
    from .._actions.action import Action


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    return show(args, find(args))


def find(args: argparse.Namespace) -> list[Action]:
    return with_kernel(args, lambda kernel: kernel.pending(), may_be_missing=True)


def show(args: argparse.Namespace, actions: list[Action]) -> int:
    if args.json:
        print(json.dumps([action.to_json() for action in actions], indent=2))
        return 0
    for action in actions:
        answers = (
            f"settle {action.id} --happened, or --not-happened"
            if action.phase == "unknown"
            else f"approve {action.id}, or deny"
        )
        print(f"{describe(action)}\n  {'next':<10}{args.prog} {answers}\n")
    if not actions:
        print("Nothing waits for a person.")
    return 0
