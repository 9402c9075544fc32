"""A program's arguments as options and operands."""

from __future__ import annotations

from collections.abc import Collection, Sequence

# Programs whose long options have one dash, so that `-delete` is not six options.
_ONE_DASH = frozenset({"find", "go", "java", "openssl", "sqlite3", "terraform", "tofu", "Remove-Item"})


class Arguments:
    """``-am`` counts as ``-a`` and ``-m``. ``valued`` names the options that take a value."""

    def __init__(self, program: str, words: Sequence[str], valued: Collection[str] = ()) -> None:
        self.options: set[str] = set()
        self.values: list[tuple[str, str]] = []
        self.operands: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word == "-" or not word.startswith("-"):
                self.operands.append(word)
            else:
                names, value = _split_option(program, word, valued)
                self.options.update(names)
                if value is None and names[-1] in valued:
                    value = next(rest, "")
                if value is not None:
                    self.values.append((names[-1], value))

    def has(self, *options: str) -> bool:
        return not self.options.isdisjoint(options)

    def values_of(self, *options: str) -> list[str]:
        return [value for option, value in self.values if option in options]


def _split_option(program: str, word: str, valued: Collection[str]) -> tuple[list[str], str | None]:
    """The options in one word, and the value that is joined to the last."""
    if word.startswith("--") or program in _ONE_DASH:
        name, equals, value = word.partition("=")
        return [name], value if equals else None
    names: list[str] = []
    for position, letter in enumerate(word[1:], 1):
        if names and not letter.isalnum():
            return names, word[position:]
        names.append(f"-{letter}")
        if names[-1] in valued:
            return names, word[position + 1 :] or None
    return names, None
