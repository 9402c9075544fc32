"""Property names as the wire spells them."""

import re
from collections.abc import Callable, Collection, Container

_UNDERSCORES = re.compile(r"(?<=[^_])_+([^_])")
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_.-]")
_LONGEST = 64


def camel_case(name: str) -> str:
    """``max_points`` as ``maxPoints``."""
    return _UNDERSCORES.sub(lambda match: match[1].upper(), name)


def snake_case(name: str) -> str:
    """``maxPoints`` as ``max_points``."""
    return _HUMP.sub("_", name).replace("-", "_").lower()


def plain_key(name: str) -> str:
    """A name in the letters and length that Anthropic takes."""
    if name.isascii() and name.isidentifier():
        return name[:_LONGEST]
    return _NOT_PLAIN.sub("_", name)[:_LONGEST] or "_"


def unused(name: str, taken: Container[str], after: int = 0) -> str:
    """``name``, with a number after it if it is taken."""
    candidate, number = name, max(after, 1)
    while candidate in taken:
        number += 1
        candidate = f"{name[: _LONGEST - 8]}_{number}"
    return candidate


def respell(names: Collection[str], spell: Callable[[str], str]) -> dict[str, str]:
    """A different wire name for each name that ``spell`` changes. The others keep theirs."""
    taken = set(names)
    changed = {}
    clashes: dict[str, int] = {}
    for name in names:
        spelled = spell(name)
        # Any name will do for camelCase, so one whose new spelling is taken keeps the old.
        if spelled != name and not (spell is camel_case and spelled in taken):
            # Names in another script all turn to underscores, so each starts from a number of its own.
            changed[name] = unused(spelled, taken, after=clashes.setdefault(spelled, 0))
            clashes[spelled] += 1
            taken.add(changed[name])
    return changed
