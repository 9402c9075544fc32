"""The names under which a run, its stream and its calls are stored."""

from __future__ import annotations

import hashlib
import json
import secrets

from handrail._base.errors import RunError


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def new_run_id(key: str | None, user_id: str | None) -> str:
    return "run_" + (secrets.token_hex(10) if key is None else digest(user_id, key))


def child_run_id(parent_id: str, action_id: str) -> str:
    """The id follows from the calling action's, so a call that is made again finds the same child."""
    return f"{parent_id}.{digest(action_id)[:12]}"


def root_of(run_id: str) -> str:
    return run_id.partition(".")[0]


def check_run_id(run_id: object) -> str:
    # An empty id, as from a form, must not come to mean every run.
    if not (isinstance(run_id, str) and run_id):
        raise RunError(f"A run's id is text, such as result.run_id, not {run_id!r:.40}.")
    return run_id


def stream_of(run_id: str) -> str:
    """The name of the run's stream, and of the lease under which it is written."""
    return f"run/{run_id}"


def call_key(run_id: str, step: int, position: int) -> str:
    return f"{run_id}/{step}/{position}"


def inner_key(key: str, number: int) -> str:
    """The key of a call made from inside another."""
    return f"{key}/{number}"
