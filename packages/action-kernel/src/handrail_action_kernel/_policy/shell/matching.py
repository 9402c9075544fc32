"""A line against the commands that a policy lists."""

from __future__ import annotations

from .arguments import Arguments
from .launchers import Run, runs
from .syntax import Source, parse


def only_runs(command: Source, allowed: str | list[str]) -> bool:
    """Whether each command in the line starts with an allowed prefix, and the line does nothing else."""
    line = parse(command)
    prefixes = _listed(allowed)
    if line.features or not line.commands:
        return False
    return all(any(each.texts[: len(prefix)] == prefix for prefix in prefixes) for each in line.commands)


def may_run(command: Source, named: str | list[str]) -> bool:
    """Whether a named program appears as a command anywhere in the line, with the named arguments."""
    patterns = _listed(named)
    return any(
        run.program == program and _has_all(run, arguments)
        for run in runs(command)
        for program, *arguments in patterns
    )


def shell_words(command: Source) -> list[str]:
    """Every word of the line, without its quotes."""
    commands = parse(command).commands
    targets = [word.text for each in commands for _, word in each.redirects]
    return [text for each in commands for text in each.texts] + targets


def _has_all(run: Run, wanted: list[str]) -> bool:
    given = {*run.arguments, *Arguments(run.program, run.arguments).options}
    for word in wanted:
        is_joined = word.startswith("-") and word[1:].isalnum()
        parts = Arguments(run.program, [word]).options if is_joined else {word}
        if not parts <= given:
            return False
    return True


def _listed(commands: str | list[str]) -> list[list[str]]:
    lines = [parse(text) for text in ([commands] if isinstance(commands, str) else commands)]
    if any(line.features or len(line.commands) != 1 for line in lines):
        raise ValueError("each listed command must be a program and its first arguments")
    return [line.commands[0].texts for line in lines]
