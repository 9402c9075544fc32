"""What a POSIX shell would run for a command line.

``only_runs`` grants, so it accepts only the small part of the language whose meaning is fixed by the text.
``may_run`` refuses, so it looks everywhere that it can.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

Command = str | list[str]

_TOKEN = re.compile(
    r"""
      (?P<blank>[ \t]+)
    | (?P<joined>\\\n)
    | (?P<harmless>(?<![^ \t])(?:2>&1|[12]?>[ ]?/dev/null)(?![^ \t\n;|&]))
    | (?P<chain>&&|\|\||[;|\n])
    | (?P<redirect>[0-9]*[<>]+[&|]?|&>+)
    | (?P<nested>\$\(|[()`&])
    | '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\]|\\.)*+)"
    | \\(?P<escaped>.)
    | (?P<bare>[^\s'"\\;|&<>()`${}\#!\x00-\x1f\x7f]+)
    | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r'\\([$`"\\])|\\\n')
_ASSIGNMENT = re.compile(r"\w+\+?=")
_KEYWORDS = frozenset(["!", "{", "do", "elif", "else", "if", "then", "until", "while"])
_LAUNCHERS = frozenset(
    {"bash", "builtin", "busybox", "command", "dash", "doas", "env", "eval", "exec", "find", "nice", "nohup"}
    | {"setsid", "sh", "ssh", "stdbuf", "su", "sudo", "time", "timeout", "watch", "xargs", "zsh"}
)
_MAX_NESTING = 8


@dataclass(frozen=True, slots=True)
class _Line:
    commands: list[list[str]]
    targets: list[str]  # of redirects
    expanded: list[str]  # the insides of double quotes that hold a substitution
    plain: bool


def only_runs(command: Command, allowed: str | list[str]) -> bool:
    """Whether each command in the line starts with an allowed prefix, and the line does nothing else."""
    line = _parse(command)
    prefixes = _prefixes(allowed)
    return (
        line.plain
        and bool(line.commands)
        and all(any(words[: len(prefix)] == prefix for prefix in prefixes) for words in line.commands)
    )


def may_run(command: Command, named: str | list[str]) -> bool:
    """Whether a named program appears as a command anywhere in the line, with the named arguments."""
    patterns = _prefixes(named)
    for words, launches in _every_command(command, 0):
        programs = [word.rpartition("/")[2] for word in (words if launches else words[:1])]
        for program, *arguments in patterns:
            if program in programs and set(arguments) <= set(words[programs.index(program) + 1 :]):
                return True
    return False


def shell_words(command: Command) -> list[str]:
    """Every word of the line, without its quotes."""
    line = _parse(command)
    return [word for words in line.commands for word in words] + line.targets


def _prefixes(prefixes: str | list[str]) -> list[list[str]]:
    lines = [_parse(prefix) for prefix in ([prefixes] if isinstance(prefixes, str) else prefixes)]
    if not all(line.plain and len(line.commands) == 1 for line in lines):
        raise ValueError("each listed command must be a program and its first arguments")
    return [line.commands[0] for line in lines]


def _every_command(command: Command, depth: int) -> Iterator[tuple[list[str], bool]]:
    if depth > _MAX_NESTING:
        raise ValueError(f"the command nests over {_MAX_NESTING} shells deep")
    line = _parse(command)
    inner = [text[found.start() :] for text in line.expanded if (found := re.search(r"\$\(|`", text))]
    for words in line.commands:
        start = next((n for n, w in enumerate(words) if w not in _KEYWORDS and not _ASSIGNMENT.match(w)), 0)
        launches = words[start].rpartition("/")[2] in _LAUNCHERS
        yield words[start:], launches
        if launches:
            inner += [word for word in words[start + 1 :] if re.search(r"[\s;|&]", word)]
    for text in inner:
        yield from _every_command(text, depth + 1)


def _parse(command: Command) -> _Line:
    if not isinstance(command, str):
        if not all(isinstance(word, str) for word in command):
            raise ValueError("a command given as a list must hold only strings")
        return _Line([command] if command else [], [], [], plain=True)
    commands: list[list[str]] = [[]]
    targets: list[str] = []
    expanded: list[str] = []
    parts: list[str] = []
    plain, redirected = True, False
    for token in _TOKEN.finditer(command + "\n"):
        kind = token.lastgroup or ""
        text = token[kind]
        if kind == "joined":
            plain = False  # It can split an operator, or swallow the closing newline.
        elif kind == "double":
            if re.search(r"[$`]", _ESCAPE.sub("", text)):
                plain = False
                expanded.append(text)
            parts.append(_ESCAPE.sub(lambda escape: escape[1] or "", text))
        elif kind in ("single", "escaped", "bare", "other"):
            plain &= kind != "other"
            parts.append(text)
        else:
            if parts:
                (targets if redirected else commands[-1]).append("".join(parts))
                parts, redirected = [], False
            plain &= kind in ("blank", "harmless", "chain")
            redirected |= kind == "redirect"
            if kind in ("chain", "nested"):
                commands.append([])
                redirected = False
    if parts:
        commands[-1].append("".join(parts))
    return _Line([words for words in commands if words], targets, expanded, plain)
