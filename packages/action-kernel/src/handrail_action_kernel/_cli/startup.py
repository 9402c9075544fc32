"""Shortening the start of the hook, which is a new process for each event of each tool call."""

from __future__ import annotations

import dataclasses
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


@contextmanager
def short_lived() -> Iterator[None]:
    """Skip work that pays only in a process that lasts. Together it is a quarter of a hook's time."""
    # Before 3.13, Python compiles each method of each dataclass by itself, and a hook calls few of them.
    names = vars(dataclasses)
    create = names.get("_create_fn")
    if create:
        names["_create_fn"] = partial(_compiled_when_called, create)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if create:
            names["_create_fn"] = create


@contextmanager
def hidden(name: str) -> Iterator[None]:
    """Keep a module that is not loaded yet from loading meanwhile."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(name, None)
    try:
        yield
    finally:
        if modules[name] is None:
            del modules[name]


def _compiled_when_called(create: Callable[..., Any], name: str, *source: Any, **options: Any) -> Any:
    compiled = None

    def method(*arguments: Any, **named: Any) -> Any:
        nonlocal compiled
        compiled = compiled or create(name, *source, **options)
        return compiled(*arguments, **named)

    method.__name__ = name
    return method
