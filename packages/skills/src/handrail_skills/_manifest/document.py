"""Read a ``SKILL.md`` and split it into frontmatter and body."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from .._errors import SkillManifestError, StrPath

SKILL_FILES = ("SKILL.md", "skill.md", "Skill.md", "SKILL.MD")
MAX_FRONTMATTER_CHARS = 64_000
MAX_BODY_CHARS = 2_000_000

_FIRST_READ_BYTES = 1536
_UTF8_WIDTH = 4
_OPENING = re.compile(r"(?:\s|\ufeff|<!--.*?-->)*+(-{3,}[^\S\n]*)(?=\n|\Z)", re.DOTALL)
_CLOSING = re.compile(r"\n(?:-{3,}|\.\.\.)[^\S\n]*(?:\n|\Z)")


class Document(NamedTuple):
    """The two parts of a skill file, each with the number of its first line."""

    path: StrPath | None
    frontmatter: str
    frontmatter_line: int
    body: str
    body_line: int


def find_skill_file(path: StrPath) -> Path:
    """The skill file of a folder, or the path itself if it is a file."""
    given = Path(os.path.expanduser(path))
    for candidate in (given, *(given / name for name in SKILL_FILES)):
        if os.path.isfile(candidate):
            return candidate
    if os.path.isdir(given):
        raise SkillManifestError(
            given / "SKILL.md", 1, "This folder has no SKILL.md.", "Add one, or name the skill's own folder."
        )
    raise SkillManifestError(given, 1, "There is no such folder.", "Name a folder that holds a SKILL.md.")


def read_document(path: StrPath) -> Document:
    """The whole file."""
    # One character more than fits is enough for `split_document` to refuse the file.
    most = (MAX_FRONTMATTER_CHARS + MAX_BODY_CHARS + 1) * _UTF8_WIDTH
    document = split_document(_read(path, most), path)
    _require_utf8(document.body, path, document.body_line)
    return document


def read_head(path: StrPath) -> Document:
    """The frontmatter alone, with an empty body."""
    # Nearly all frontmatter ends within the first lines. A cut line could pass for the closing one.
    first = _read(path, _FIRST_READ_BYTES)
    try:
        document = split_document(first[: first.rfind("\n") + 1], path)
    except SkillManifestError:
        document = split_document(_read(path, (MAX_FRONTMATTER_CHARS + 1) * _UTF8_WIDTH), path)
    return Document(path, document.frontmatter, document.frontmatter_line, "", document.body_line)


def split_document(text: str, path: StrPath | None) -> Document:
    """Cut text at the two ``---`` lines."""
    text = _unix_lines(text)
    opening = _OPENING.match(text, 0, MAX_FRONTMATTER_CHARS)
    if not opening:
        _require_utf8(text[:_FIRST_READ_BYTES], path, 1)
        raise SkillManifestError(
            path,
            1,
            "The file does not start with frontmatter.",
            "Begin it with a '---' line, then 'name:' and 'description:' lines, then another '---' line.",
        )
    line = text.count("\n", 0, opening.end()) + 1
    closing = _CLOSING.search(text, opening.end(), MAX_FRONTMATTER_CHARS + 1)
    if not closing or closing.end() > MAX_FRONTMATTER_CHARS:
        message = "The frontmatter is never closed."
        if len(text) > MAX_FRONTMATTER_CHARS:
            message = (
                f"The frontmatter does not end within the limit of {MAX_FRONTMATTER_CHARS:,} characters."
            )
        raise SkillManifestError(
            path, line, message, "Put a '---' line after its last field, and long text below."
        )
    _require_utf8(text[: closing.end()], path, 1)
    frontmatter = text[opening.end() + 1 : closing.start() + 1]
    body_line = line + frontmatter.count("\n") + 2
    if len(text) - closing.end() > MAX_BODY_CHARS:
        raise SkillManifestError(
            path,
            body_line,
            f"The body is over the limit of {MAX_BODY_CHARS:,} characters.",
            "Move the detail into files under references/.",
        )
    return Document(path, frontmatter, line + 1, text[closing.end() :], body_line)


def _read(path: StrPath, most_bytes: int) -> str:
    try:
        with open(path, "rb", buffering=0 if most_bytes == _FIRST_READ_BYTES else -1) as file:
            data = file.read(most_bytes)
    except OSError as error:
        raise SkillManifestError(
            path,
            1,
            f"The file cannot be read: {error.strerror}.",
            "Check that it exists and that you may read it.",
        ) from error
    # A read may stop inside a character, so bad bytes are refused only in the part that is used.
    return _unix_lines(data.decode("utf-8", "surrogateescape"))


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _require_utf8(text: str, path: StrPath | None, first_line: int) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise SkillManifestError(
            path, line, "The text is not valid UTF-8.", "Save the file as UTF-8."
        ) from None
