"""Read frontmatter as people write it, by one rule: a field that YAML refuses is taken as typed."""

import re
import textwrap
from typing import Any

from .._errors import Problem, SkillManifestError
from .document import Document
from .yaml_fields import MAX_NESTING, Field, FieldReader, LimitError, RefusedError, too_deep

QUOTE_FIX = "Put the value in single quotes (doubling any inside), or indent it under a '>-' line."

# A field starts at the margin with `key: `. The spec's keys are also known with a slip after them.
_KEY = re.compile(
    r"""(?P<quote>["']?)(?P<key>[A-Za-z_$][\w.$/-]*)(?P=quote)[ \t]*:(?=\s|\Z)"""
    r"|(?P<known>[Nn]ame|[Dd]escription|license|compatibility|allowed-tools|metadata)[ \t]*[:：]"
)
_KEY_WITHOUT_COLON = re.compile(r"(?P<key>[a-z][a-z_-]*)[ \t]*(?=\n[ \t]+(?:- |[\w-]+:\s))")
_BLOCK_HEADER = re.compile(r"[|>][+\-\d]{0,2}(?:\s+#.*)?")
_BODY_TEXT = re.compile(r"\n\n#+ .*\n+[^\s#]|\n```")
_PARAGRAPH = re.compile(r"\n\n[^\s#]")
_LINE = re.compile(r".*\n")
_NO_BREAK_AT_MARGIN = re.compile(r"(?m)^(?:[\w-]+:|-)?\xa0")
_BEFORE_VALUE = re.compile(r"(?m)^[ \xa0]*(?:-[ \xa0]+)?(?:[\w-]+:\xa0+)?")
_QUOTED_SPAN = 50


def read_fields(document: Document, warnings: list[Problem]) -> list[Field]:
    """The top-level fields. Each one that had to be taken as typed adds a warning."""
    text, line = _with_plain_spaces(document, warnings), document.frontmatter_line
    try:
        try:
            return FieldReader().read(text, line)
        except RefusedError:
            return _Mender(document, warnings).fields(text, line, 1)
    except LimitError as error:
        raise SkillManifestError(document.path, *error.args) from None


def _with_plain_spaces(document: Document, warnings: list[Problem]) -> str:
    """Text copied from a web page is laid out with no-break spaces, which YAML takes for letters."""
    text = document.frontmatter
    found = "\xa0" in text and _NO_BREAK_AT_MARGIN.search(text)
    if not found:
        return text
    line = document.frontmatter_line + text.count("\n", 0, found.start())
    message = "The frontmatter is laid out with no-break spaces, which are read as spaces."
    warnings.append(Problem(document.path, line, message, "Replace them with plain spaces."))
    return _BEFORE_VALUE.sub(lambda layout: layout[0].replace("\xa0", " "), text)


def as_typed(typed: str) -> str:
    """The text that an author meant by the source after a key's colon."""
    first, *rest = typed.split("\n")
    first = first.strip()
    rest = [line.strip() for line in rest if not re.match(r"#+(\s|$)|#[\w-]+:", line)]
    if _BLOCK_HEADER.fullmatch(first):
        return "\n".join(rest).strip() if first[0] == "|" else _folded(rest)
    return _unquoted(_folded([first, *rest]))


def _folded(lines: list[str]) -> str:
    paragraphs = re.split(r"\n{2,}", "\n".join(lines).strip())
    return "\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)


def _unquoted(text: str) -> str:
    """Drop quotes that wrap the whole text, but not those of `"one" and "two"`."""
    quote, inner = text[:1], text[1:-1]
    if len(text) < 2 or quote not in "\"'" or text[-1] != quote:
        return text
    before, found, after = inner.partition(quote)
    closes_early = found and before[-1:] not in " \\([" and after[:1] in (" ", ",", ":", ";", ".")
    return text if closes_early else inner


class _Mender:
    """Cuts refused YAML into one piece a field, and gives YAML each piece alone."""

    def __init__(self, document: Document, warnings: list[Problem]) -> None:
        self._path = document.path
        self._warnings = warnings
        self._reader = FieldReader()

    def fields(self, text: str, line: int, depth: int) -> list[Field]:
        if depth > MAX_NESTING:
            raise too_deep(line)
        pieces = _pieces(textwrap.dedent(text))
        fields: list[Field] = []
        start = 0
        while start < len(pieces):
            end = start + 1
            found = self._yaml(pieces[start], line)
            if found is None and (closed := _end_of_quote(pieces, start)):
                found = self._yaml("".join(pieces[start:closed]), line)
                end = closed if found else end
            fields += self._mended(pieces[start], line, depth) if found is None else found
            line += sum(piece.count("\n") for piece in pieces[start:end])
            start = end
        return fields

    def _yaml(self, piece: str, line: int) -> list[Field] | None:
        try:
            return self._reader.read(piece, line)
        except RefusedError:
            return None

    def _mended(self, piece: str, line: int, depth: int) -> list[Field]:
        start = _KEY.match(piece) or _KEY_WITHOUT_COLON.match(piece)
        if not start:
            stray = next((n for n, text in enumerate(piece.split("\n")) if text.strip()[:1] not in "#"), 0)
            self._warn(
                line + stray, "This line belongs to no field and is ignored.", "Write it as 'key: value'."
            )
            return []
        key, typed = start["key"] or start["known"], piece[start.end() :]
        if _BODY_TEXT.search(typed) or (_PARAGRAPH.search(typed) and typed.endswith("\n\n")):
            raise SkillManifestError(
                self._path,
                line,
                f"The text after {key!r} looks like the body, so the frontmatter's end is unclear.",
                "Put a '---' line after the last field, or indent the text if it belongs to the field.",
            )
        if not (start[0].endswith(":") and typed[:1] in " \t\n"):
            self._warn(line, f"{key!r} is not followed by a colon and a space.", f"Write '{key}: '.")
            return self.fields(f"{key}: {typed}", line, depth + 1)
        warned = len(self._warnings)
        value = self._nested(key, typed, line, depth)
        if value is None:
            value = as_typed(typed)
            self._warn(line, f"{key!r} is not valid YAML, so it is taken as typed.", QUOTE_FIX)
        elif len(self._warnings) == warned:
            self._warn(
                line, f"The lines under {key!r} are not valid YAML.", "Indent them evenly, with spaces."
            )
        return [Field(key, value, line, "")]

    def _nested(self, key: str, typed: str, line: int, depth: int) -> Any:
        """The same rule one level down, so one bad line does not cost a block its structure."""
        first, _, block = typed.partition("\n")
        block = textwrap.dedent(re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(2), block))
        if first.strip() or key.lower() == "description":
            return None
        if _KEY.match(block):
            return {field.key: field.value for field in self.fields(block, line + 1, depth + 1)}
        if block.startswith("- "):
            return [as_typed(item) for item in re.split(r"(?m)^- ", block)[1:]]
        return None

    def _warn(self, line: int, message: str, fix: str) -> None:
        self._warnings.append(Problem(self._path, line, message, fix))


def _pieces(text: str) -> list[str]:
    starts = [
        at
        for line in _LINE.finditer(text)
        if (at := line.start()) and (_KEY.match(text, at) or _KEY_WITHOUT_COLON.match(text, at))
    ]
    return [text[start:end] for start, end in zip([0, *starts], [*starts, len(text)], strict=True)]


def _end_of_quote(pieces: list[str], start: int) -> int | None:
    """Where a quoted value ends that runs on over lines which look like fields."""
    quote = pieces[start].partition(":")[2].lstrip()[:1]
    if quote in ("'", '"'):
        for index in range(start + 1, min(start + _QUOTED_SPAN, len(pieces))):
            if pieces[index].rstrip().endswith(quote):
                return index + 1
    return None
