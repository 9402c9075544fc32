"""The programs that a line starts, also behind ``sudo``, ``xargs``, ``sh -c`` and their like."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import dropwhile, takewhile

from .syntax import MAX_NESTING, Command, Source, parse

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "fish", "su"})
FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")

_KEYWORDS = frozenset({"!", "{", "do", "elif", "else", "if", "then", "until", "while"})
_ASSIGNMENT = re.compile(r"\w+\+?=")
_CONTAINER_OPTIONS = "-e -u -w -n -c --env --user --workdir --namespace --container"
# Launcher -> its options that take a value, and how many operands come before the command.
_LAUNCHERS = {
    **dict.fromkeys(("builtin", "busybox", "command", "eval", "nohup", "setsid", "bunx"), ("", 0)),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "bundle exec", "pnpm exec"), ("", 0)),
    **dict.fromkeys(("docker exec", "podman exec", "kubectl exec"), (_CONTAINER_OPTIONS, 1)),
    "docker compose exec": (_CONTAINER_OPTIONS, 1),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "exec": ("-a", 0),
    "flock": ("-w -E", 1),
    "ionice": ("-c -n", 0),
    "nice": ("-n", 0),
    "npx": ("-p --package", 0),
    "ssh": ("-b -c -D -E -F -i -J -L -l -o -p -R -S -W", 1),
    "stdbuf": ("-i -o -e", 0),
    "sudo": ("-u -g -h -p -C -D -R -T -U --user --group", 0),
    "time": ("-f -o", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "uv run": ("-p --python --with --extra --group --package --project --directory --env-file", 0),
    "watch": ("-n --interval", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --max-args --max-procs --delimiter", 0),
}
# These join their words, and give them to a shell.
_JOINERS = ("eval", "ssh", "watch")


class Run:
    """One program that would start. ``command`` is where the line names it or its ``launcher``."""

    def __init__(self, words: list[str], command: Command, launcher: Run | None) -> None:
        self.program = words[0].rpartition("/")[2] if words else ""
        self.arguments = words[1:]
        self.command = command
        self.launcher = launcher


def runs(source: Source, depth: int = 0) -> Iterator[Run]:
    """Every program that the line names, in order."""
    for command in parse(source).commands:
        yield from _with_launched(command.texts, command, None, depth)


def fed_text(command: Command) -> list[str]:
    """What the line itself writes to the command's standard input."""
    feeder = command.piped_from
    if feeder is None:
        return command.documents
    echoed = feeder.texts[1:] if feeder.texts[:1] in (["echo"], ["printf"]) else []
    return [*command.documents, *feeder.documents, *echoed]


def launched_words(run: Run) -> list[str] | None:
    """The command that a launcher starts, or None if this is no launcher."""
    for length in range(3):
        name = " ".join([run.program, *run.arguments[:length]])
        if name in _LAUNCHERS:
            valued, operands = _LAUNCHERS[name]
            return _after_options(run.arguments[length:], valued.split(), operands)
    return None


def _with_launched(words: list[str], command: Command, launcher: Run | None, depth: int) -> Iterator[Run]:
    if depth > MAX_NESTING:
        raise ValueError(f"the command nests over {MAX_NESTING} levels deep")
    words = list(dropwhile(lambda word: word in _KEYWORDS or _ASSIGNMENT.match(word), words))
    run = Run(words, command, launcher)
    yield run
    for inner in _launched(run):
        if isinstance(inner, str):
            yield from runs(inner, depth + 1)
        else:
            yield from _with_launched(inner, command, run, depth + 1)


def _launched(run: Run) -> list[Source]:
    """The lines and commands that this program starts in its turn."""
    if run.program in SHELLS:
        return [*_scripts(run)]
    if run.program == "find":
        rest = iter(run.arguments)
        actions = (word for word in rest if word in FIND_ACTIONS)
        return [list(takewhile(lambda word: word not in (";", "+"), rest)) for _ in actions]
    if run.program == "command" and run.arguments[:1] in (["-v"], ["-V"]):
        return []
    words = launched_words(run)
    if not words:
        return [*fed_text(run.command)] if run.program == "ssh" else []
    if run.program in _JOINERS or " " in words[0].partition("=")[0]:
        return [" ".join(words)]
    return [words]


def _scripts(run: Run) -> list[str]:
    for position, word in enumerate(run.arguments):
        if word == "--command" or (word.startswith("-") and word[1:].isalpha() and "c" in word):
            return _after_options(run.arguments[position + 1 :], [], 0)[:1]
    return fed_text(run.command)


def _after_options(words: list[str], valued: list[str], operands: int) -> list[str]:
    position = 0
    while position < len(words):
        word = words[position]
        if not word.startswith("-"):
            if not operands:
                break
            operands -= 1
        position += 2 if word in valued else 1
    return words[position:]
