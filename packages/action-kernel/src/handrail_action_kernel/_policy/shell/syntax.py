"""A command line as commands and words, read as a shell reads it. Nothing is expanded or run."""

from __future__ import annotations

import re
from functools import lru_cache

Source = str | list[str]
"""A line for a shell, or the words of one command."""

MAX_NESTING = 32
SUBSTITUTED = "$()"
"""Stands in a word for what a substitution would print."""

_TOKEN = re.compile(
    r"""
      (?P<blank>[ \t]+)
    | (?P<joined>\\\n)
    | (?P<harmless>(?<![^ \t])(?:2>&1|[12]?>[ ]?/dev/null)(?![^ \t\n;|&]))
    | (?P<substitution>[$<>]\(|`)
    | (?P<redirect>[0-9]?(?:<<[<-]?|<[>&]?|>[>&|]?)|&>>?)
    | (?P<operator>&&|\|[|&]?|[;\n&()])
    | (?P<single>\$?'[^']*')
    | (?P<double>")
    | (?P<escaped>\\.)
    | (?P<variable>\$\w+|\$\{\w+\}|\$\?)
    | (?P<bare>[^\s'"\\;|&<>()`${}\#!\x00-\x1f\x7f]+)
    | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(
    r"""
      (?P<escaped>\\[$`"\\\n])
    | (?P<substitution>\$\(|`)
    | (?P<variable>\$\w+|\$\{\w+\}|\$\?)
    | (?P<text>[^$`"\\]+|\\|\$(?=["|)/ ]|\\\|))
    | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL,
)


class Word:
    """A word without its quotes."""

    def __init__(self, text: str = "") -> None:
        self.text = text
        self.is_quoted = False
        self.is_glob = False
        self.has_braces = False
        self.variables: list[str] = []

    @property
    def has_choices(self) -> bool:
        """Whether braces may make several words of it."""
        inner = self.text.partition("{")[2].rpartition("}")[0]
        return self.has_braces and ("," in inner or ".." in inner)

    def alternatives(self) -> list[str]:
        """The words that ``a.{js,ts}`` stands for. With braces of any other kind, the text itself."""
        return choices_in(self.text) if self.has_braces and not self.is_quoted else [self.text]


class Command:
    """One simple command, with its redirects."""

    def __init__(self, piped_from: Command | None = None) -> None:
        self.words: list[Word] = []
        self.redirects: list[tuple[str, Word]] = []
        self.documents: list[str] = []  # Heredocs and here-strings.
        self.substitutions: list[Command] = []
        self.piped_from = piped_from
        self.ended_by = ""

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]


class Line:
    """Every command of a line, those in substitutions too.

    ``features`` names what it uses beyond words, quotes, pipes and lists: "variable", "input" (a file as
    standard input), "mark" (a brace, ``!``, a comment or a line that goes on after a space) and "other",
    which covers what cannot be parsed.
    """

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.features: set[str] = set()


def choices_in(text: str) -> list[str]:
    """The texts that one plain list in braces stands for, or else the text itself."""
    found = re.fullmatch(r"([^{}]*){([\w.-]+(?:,[\w.-]+)+)}([^{}]*)", text)
    return [found[1] + choice + found[3] for choice in found[2].split(",")] if found else [text]


def parse(source: Source) -> Line:
    """The line's commands. Callers share the result, and must not change it."""
    if isinstance(source, str):
        return _parse_text(source)
    if not all(isinstance(word, str) for word in source):
        raise ValueError("a command given as a list must hold only strings")
    line = Line()
    if source:
        line.commands.append(Command())
        line.commands[0].words = [Word(text) for text in source]
    return line


@lru_cache(maxsize=4)  # Each rule of a policy asks about the same line.
def _parse_text(text: str) -> Line:
    line = Line()
    _Scanner(text, 0, line, 0).read_commands(None)
    return line


class _Scanner:
    """Reads one list of commands: a whole line, or the inside of a substitution."""

    def __init__(self, text: str, position: int, line: Line, depth: int) -> None:
        if depth > MAX_NESTING:
            raise ValueError(f"the command nests over {MAX_NESTING} levels deep")
        self._text = text
        self._position = position
        self._line = line
        self._depth = depth
        self._command = Command()
        self._word = Word()
        self._parts: list[str] = []
        self._redirect = ""
        self._heredocs: list[tuple[Command, str, Word]] = []
        self._open_brackets = 0

    def read_commands(self, closer: str | None) -> int:
        """Read up to ``closer`` or the end, and return the position after it."""
        while token := _TOKEN.match(self._text, self._position):
            self._position = token.end()
            if token[0] == closer and not self._open_brackets:
                break
            self._take(token.lastgroup or "", token[0])
        self._end_command("")
        return self._position

    def _take(self, kind: str, text: str) -> None:
        if kind in ("blank", "harmless"):
            self._end_word()
        elif kind == "operator":
            self._take_operator(text)
        elif kind == "redirect":
            self._end_word()
            self._redirect = text.lstrip("0123456789")
            self._line.features.add("input" if text == "<" else "other")
        elif kind == "joined":
            is_between_words = self._text.endswith(" \\\n", 0, self._position)
            self._line.features.add("mark" if is_between_words else "other")  # It can split an operator.
        elif text == "#" and not self._parts:
            self._line.features.add("mark")
            self._position = self._end_of_line()
        else:
            self._add_to_word(kind, text)

    def _take_operator(self, operator: str) -> None:
        if operator in ("&", "|&", "(", ")"):
            self._line.features.add("other")
        if operator == "(":
            self._open_brackets += 1
        elif operator == ")" and self._open_brackets:
            self._open_brackets -= 1
        self._end_command(operator)
        if operator == "\n":
            for heredoc in self._heredocs:
                self._read_heredoc(*heredoc)
            self._heredocs.clear()

    def _add_to_word(self, kind: str, text: str) -> None:
        self._word.is_quoted |= kind in ("single", "double", "escaped")
        if kind == "bare":
            self._word.is_glob |= any(mark in text for mark in "*?[")
            self._parts.append(text)
        elif kind == "single":
            if text.startswith("$"):
                self._line.features.add("other")
            self._parts.append(text.removeprefix("$")[1:-1])
        elif kind == "double":
            self._read_quoted('"')
        elif text in ("{", "}", "!"):
            self._line.features.add("mark")
            self._word.has_braces |= text == "{"
            self._parts.append(text)
        else:
            self._add_special(kind, text)

    def _add_special(self, kind: str, text: str) -> None:
        """What means the same inside double quotes and outside them."""
        if kind == "escaped":
            text = text[1].strip("\n")
        elif kind == "variable":
            self._line.features.add("variable")
            self._word.variables.append(text.strip("${}"))
        else:
            self._line.features.add("other")
        if kind == "substitution":
            first = len(self._line.commands)
            inner = _Scanner(self._text, self._position, self._line, self._depth + 1)
            self._position = inner.read_commands("`" if text == "`" else ")")
            self._command.substitutions += self._line.commands[first:]
            text = SUBSTITUTED
        self._parts.append(text)

    def _read_quoted(self, closer: str | None) -> None:
        self._parts.append("")
        while token := _QUOTED.match(self._text, self._position):
            self._position = token.end()
            if token[0] == closer:
                return
            if token.lastgroup == "text":
                self._parts.append(token[0])
            else:
                self._add_special(token.lastgroup or "", token[0])
        self._line.features.add("other")

    def _read_heredoc(self, command: Command, operator: str, delimiter: Word) -> None:
        rows = []
        while self._position < len(self._text):
            end = self._end_of_line()
            row = self._text[self._position : end]
            self._position = end + 1
            if (row.lstrip("\t") if operator == "<<-" else row) == delimiter.text:
                break
            rows.append(row)
        body = "\n".join(rows)
        if not delimiter.is_quoted:  # The shell then runs the substitutions in it.
            inner = _Scanner(body, 0, self._line, self._depth + 1)
            inner._read_quoted(None)
            body = "".join(inner._parts)
        command.documents.append(body)

    def _end_of_line(self) -> int:
        end = self._text.find("\n", self._position)
        return len(self._text) if end < 0 else end

    def _end_word(self) -> None:
        if not self._parts:
            return
        word = self._word
        word.text = "".join(self._parts)
        if self._redirect in ("<<", "<<-"):
            self._heredocs.append((self._command, self._redirect, word))
        elif self._redirect == "<<<":
            self._command.documents.append(word.text)
        elif self._redirect:
            self._command.redirects.append((self._redirect, word))
        else:
            self._command.words.append(word)
        self._word, self._parts, self._redirect = Word(), [], ""

    def _end_command(self, operator: str) -> None:
        self._end_word()
        if self._redirect:
            self._line.features.add("other")
            self._redirect = ""
        command = self._command
        if command.words or command.redirects:
            command.ended_by = operator
            self._line.commands.append(command)
            self._command = Command(piped_from=command if operator in ("|", "|&") else None)
