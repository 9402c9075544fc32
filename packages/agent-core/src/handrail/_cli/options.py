"""Flags that several commands take."""

from __future__ import annotations

import argparse
import contextlib
import getpass
import json
import os
import shlex
import sys
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import urlsplit

from handrail._base.errors import ConfigurationError, RunError
from handrail_action_kernel import Store, default_store

if TYPE_CHECKING:
    from handrail._agent.agent import Agent
    from handrail._agent.options import Options
    from handrail._journal.state import RunState

_MODEL_FLAGS = ("connector", "model", "base_url", "api_key_env", "tool_calling")


def add_store(parser: argparse.ArgumentParser, *, as_json: bool = True) -> None:
    parser.add_argument(
        "--store", help="sqlite:///path or postgresql://... (default: HANDRAIL_STORE, else your state folder)"
    )
    if as_json:
        parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def add_if_waiting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--if-waiting",
        choices=["refuse", "alongside", "cancel"],
        default="refuse",
        help="what a message does while an earlier run of its session waits (default: refuse)",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model", "These replace what AGENT.md says.")
    group.add_argument("--model", help="a model's name, or CONNECTOR:NAME such as openai:gpt-4.1")
    group.add_argument("--connector", help="openai, anthropic, gemini, ollama, local, ...")
    group.add_argument("--base-url", help="any OpenAI-compatible endpoint")
    group.add_argument("--api-key-env", metavar="NAME", help="the environment variable that holds its key")
    group.add_argument("--tool-calling", choices=["native", "constrained"])


def open_store(args: argparse.Namespace) -> Store:
    return Store(args.store or default_store())


def existing_store(args: argparse.Namespace) -> Store:
    """Return the store, for a command that must not take a mistyped path for an empty one."""
    store = open_store(args)
    if store.path is not None and not store.path.exists():
        raise ConfigurationError(
            f"There is no store at {store.path}. Name yours with --store or HANDRAIL_STORE."
        )
    return store


def model_flags(args: argparse.Namespace) -> dict[str, str]:
    from handrail._models.open import PRESET_NAMES

    flags = {name: value for name in _MODEL_FLAGS if (value := getattr(args, name))}
    connector, _, model = flags.get("model", "").partition(":")
    if model and connector in PRESET_NAMES and not (args.connector or args.base_url):
        flags |= {"connector": connector, "model": model}
    return flags


def load_agent(args: argparse.Namespace) -> Agent[Any]:
    from handrail._agent.agent import load_folder

    with prints_aside():
        return load_folder(args.path, {"store": open_store(args)}, model_flags(args))


def load_without_model(path: str, **options: Unpack[Options]) -> Agent[Any]:
    """Return a folder's agent for work that asks no model, and so needs no key."""
    from handrail._agent.agent import load_folder
    from handrail.testing import ScriptedModel

    class Unused(ScriptedModel):
        replays_sub_agents = True

    with prints_aside():
        return load_folder(path, {"model": Unused([]), **options})


def enter_folder(args: argparse.Namespace, state: RunState, method: str) -> tuple[str, dict[str, str]]:
    """Go to the working folder that a run began in, and return its agent's folder and its model flags."""
    source = state.start.source or {}
    if not (source or args.agent):
        raise RunError(
            f"Run {state.id} was started from code. Call {method} there, or name its folder with --agent."
        )
    path = os.path.abspath(args.agent or source["path"])
    # Relative paths in approved inputs, and the sandbox's root, must mean what they meant then.
    if source and os.path.isdir(source["cwd"]):
        os.chdir(source["cwd"])
    return path, source.get("flags", {})


def login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def prints_aside() -> contextlib.AbstractContextManager[Any]:
    """Keep what the agent's own code prints out of the output that a script reads."""
    return contextlib.redirect_stdout(sys.stderr)


def typed(message: str) -> str:
    """Return a message with the bytes that the locale could not decode read as UTF-8."""
    try:
        return message.encode(errors="surrogateescape").decode("utf-8-sig")
    except UnicodeError:
        raise ConfigurationError("The message is not UTF-8 text. Send it as UTF-8.") from None


def command_line(args: argparse.Namespace, *words: str) -> str:
    """Return a command for the user to run next, on the same store."""
    store = args.store
    if store and (urlsplit(store).password or "password=" in store):
        store = "STORE"
    # Who came through `uv run` has no `handrail` on their PATH.
    program = ["uv", "run", "handrail"] if "UV_RUN_RECURSION_DEPTH" in os.environ else ["handrail"]
    return shlex.join([*program, *words, *(["--store", store] if store else [])])


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
