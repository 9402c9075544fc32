"""Turn frontmatter fields into a manifest."""

import os
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import pydantic

from .._errors import Problem, SkillManifestError, StrPath, logger
from .document import Document, split_document
from .frontmatter import QUOTE_FIX, as_typed, read_fields
from .yaml_fields import Field


class SkillManifest(pydantic.BaseModel):
    """A skill's frontmatter. Keys other than these are kept, as spelled, in ``model_extra``."""

    model_config = pydantic.ConfigDict(frozen=True, extra="allow", defer_build=True)

    name: str
    description: str
    trigger: str | None = None
    skip: str | None = None
    applies_to: list[str] = pydantic.Field(default_factory=list)
    license: str | None = None
    compatibility: str | None = None
    allowed_tools: list[str] = pydantic.Field(default_factory=list)
    disable_model_invocation: bool = False
    metadata: dict[str, Any] = pydantic.Field(default_factory=dict)


class Reading(NamedTuple):
    """A manifest, with what was mended on the way and the line of each key as it was spelled."""

    manifest: SkillManifest
    warnings: list[Problem]
    lines: dict[str, int]


def parse_skill_manifest(source: str, *, path: StrPath | None = None) -> tuple[SkillManifest, str]:
    """The manifest and the instructions in the text of a ``SKILL.md``.

    What had to be mended is logged. ``path`` is the file to name in messages.
    """
    document = split_document(source, path)
    reading = read_manifest(document)
    for warning in reading.warnings:
        logger.warning("%s", warning)
    return reading.manifest, instructions_of(document)


def instructions_of(document: Document) -> str:
    """The body without the blank lines around it; an indented first line stays indented."""
    body = document.body.rstrip()
    return body[body.rfind("\n", 0, len(body) - len(body.lstrip())) + 1 :]


def read_manifest(document: Document, *, on_disk: bool = False) -> Reading:
    """The manifest of a document. On disk, the folder's name stands in for a missing one."""
    reader = _Reader(document)
    values = reader.values()
    if not values.get("name") and on_disk and document.path:
        folder = os.path.basename(os.path.dirname(os.path.abspath(document.path)))
        values["name"] = unicodedata.normalize("NFC", folder)  # macOS may spell an accent as two characters.
        reader.warn(
            reader.lines.get("name", 1),
            "'name' is missing, so the folder's name is used.",
            f"Add the line 'name: {values['name']}'.",
        )
    for key, fix in _REQUIRED.items():
        if not values.get(key):
            raise SkillManifestError(document.path, reader.lines.get(key, 1), f"{key!r} is missing.", fix)
    return Reading(SkillManifest.model_validate(values), reader.warnings, reader.lines)


def _known_spelling(key: str) -> str | None:
    """How one of the manifest's keys is properly spelled; None for any other key."""
    return _SPELLINGS.get(key.lower().replace("-", "").replace("_", "").replace(" ", ""))


class _Reader:
    """Gives each known field its type, with a warning wherever that takes a guess."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self.warnings: list[Problem] = []
        self.lines: dict[str, int] = {}

    def values(self) -> dict[str, Any]:
        fields = read_fields(self._document, self.warnings)
        keys = {field.key for field in fields}
        values: dict[str, Any] = {}
        for field in fields:
            attribute, value = self._typed(field, keys)
            if attribute in values:
                if attribute in _REQUIRED and value != values[attribute]:
                    raise self._unclear(field, "is given twice, with different values.", "Keep one.")
                self.warn(field.line, f"{field.key!r} is given twice; the last one is used.", "Keep one.")
            values[attribute] = value
            self.lines[field.key] = field.line
        return values

    def _typed(self, field: Field, keys: set[str]) -> tuple[str, Any]:
        key = field.key
        if key not in _KNOWN and (spelling := _known_spelling(key)):
            # Beside the proper key, a look-alike is just another key, unless it would take the attribute.
            is_attribute = key == _KNOWN[spelling][0]
            if is_attribute or spelling not in keys:
                self.warn(field.line, f"{key!r} is read as {spelling!r}.", f"Spell it {spelling!r}.")
                key = spelling
        if key in _KNOWN:
            attribute, convert = _KNOWN[key]
            return attribute, convert(self, field)
        if " " in key and not self.warnings:
            self.warn(
                field.line,
                f"{key!r} is read as a field of its own.",
                "Indent the line if it continues the one above, or use a key without spaces.",
            )
        return key, self._with_hash(field) if key in _OTHER_PROSE else field.value

    def name(self, field: Field) -> str | None:
        name = None if isinstance(field.value, list | dict) else self.text(field) or ""
        if name is None or not " ".join(name.split()).isprintable() or self._runs_on(field, name):
            raise self._unclear(
                field, "is not one line of printable text.", "Write it like 'name: pdf-forms'."
            )
        return name

    def _runs_on(self, field: Field, name: str) -> bool:
        """Whether a mended name took in the lines after it."""
        if "\n" in name or field.typed:
            return "\n" in name
        lines = self._document.frontmatter.split("\n")
        return name not in lines[field.line - self._document.frontmatter_line]

    def text(self, field: Field) -> str | None:
        value = field.value
        if isinstance(value, bool):
            return re.split(r"\s#", field.typed)[0].strip()
        if value and isinstance(value, list | dict):
            self.warn(
                field.line, f"YAML does not read {field.key!r} as text, so it is taken as typed.", QUOTE_FIX
            )
            typed = as_typed(field.typed)
            return ", ".join(_flat(value)) if typed[:2] in ("", "- ") else typed
        return str(value).strip() if value else None

    def prose(self, field: Field) -> str | None:
        anchor = _ANCHOR.match(field.typed)
        if anchor and f"*{anchor[1]}" not in self._document.frontmatter:
            self.warn(
                field.line,
                f"YAML would drop the first word of {field.key!r}, so it is taken as typed.",
                QUOTE_FIX,
            )
            return as_typed(field.typed)
        return self.text(field._replace(value=self._with_hash(field)) if "#" in field.typed else field)

    def cues(self, field: Field) -> str | None:
        if isinstance(field.value, list) and all(isinstance(item, str) for item in field.value):
            return "; ".join(field.value) or None
        return self.prose(field)

    def _with_hash(self, field: Field) -> Any:
        """An unquoted sentence goes on past a '#', where YAML would start a comment."""
        typed = re.sub(r"(?m)(?<=\n)(#.*|[ \t]+#+( .*)?)$", "", field.typed)
        if field.value is not None and (
            typed.lstrip()[:1] in "\"'|>[{&*!#" or not isinstance(field.value, str)
        ):
            return field.value
        if not re.search(r"\s#", typed) or re.match(r"\s*#+\s", typed):
            return field.value
        self.warn(
            field.line,
            f"YAML would cut {field.key!r} short at '#', so it is taken as typed.",
            "Put the value in quotes, or move the comment to a line of its own.",
        )
        return as_typed(typed)

    def patterns(self, field: Field) -> list[str]:
        return self._items(field, ",")

    def tools(self, field: Field) -> list[str]:
        return self._items(field, ", \t\n")

    def _items(self, field: Field, separators: str) -> list[str]:
        if isinstance(field.value, str):
            return _split(field.value, separators)
        items = [] if field.value is None else field.value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            self.warn(
                field.line, f"{field.key!r} is not a list of names.", "Write one name an item, in quotes."
            )
        # In a [bracketed] list YAML also cuts at the commas inside `Bash(a, b)`.
        texts = [", ".join(_flat(items))] if field.typed.lstrip().startswith("[") else _flat(items)
        return [part for text in texts for part in _split(text, ",")]

    def flag(self, field: Field) -> bool:
        word = str(field.value or False).strip().lower()
        if word not in _FLAGS:
            raise self._unclear(field, "is neither true nor false.", "Write one of the two.")
        return _FLAGS[word]

    def mapping(self, field: Field) -> dict[str, Any]:
        if field.value is None or isinstance(field.value, dict):
            return field.value or {}
        self.warn(
            field.line,
            f"{field.key!r} is not a mapping, so it is kept under the key 'value'.",
            "Write indented 'key: value' lines under it.",
        )
        return {"value": field.value}

    def warn(self, line: int, message: str, fix: str) -> None:
        self.warnings.append(Problem(self._document.path, line, message, fix))

    def _unclear(self, field: Field, message: str, fix: str) -> SkillManifestError:
        return SkillManifestError(self._document.path, field.line, f"{field.key!r} {message}", fix)


def _flat(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}: {', '.join(_flat(item))}" for key, item in value.items()]
    if isinstance(value, list):
        return [text for item in value for text in _flat(item)]
    return [] if value is None else [str(value)]


def _split(text: str, separators: str) -> list[str]:
    """Split outside brackets, so that `Bash(git add:*)` and `*.{ts,js}` stay whole."""
    if re.fullmatch(r"\[[^]]*]", text):
        text, separators = text[1:-1], ","
    parts, start, depth = [], 0, 0
    for index, character in enumerate(text):
        depth = max(0, depth + (character in "({") - (character in ")}"))
        if not depth and character in separators:
            parts.append(text[start:index])
            start = index + 1
    return [item for part in (*parts, text[start:]) if (item := as_typed(part))]


_KNOWN: dict[str, tuple[str, Callable[[_Reader, Field], Any]]] = {
    "name": ("name", _Reader.name),
    "description": ("description", _Reader.prose),
    "trigger": ("trigger", _Reader.cues),
    "skip": ("skip", _Reader.cues),
    "appliesTo": ("applies_to", _Reader.patterns),
    "license": ("license", _Reader.text),
    "compatibility": ("compatibility", _Reader.prose),
    "allowed-tools": ("allowed_tools", _Reader.tools),
    "disable-model-invocation": ("disable_model_invocation", _Reader.flag),
    "metadata": ("metadata", _Reader.mapping),
}
KNOWN_KEYS = tuple(_KNOWN)
_SPELLINGS = {key.lower().replace("-", ""): key for key in _KNOWN}
_ANCHOR = re.compile(r"\s*&([\w-]+) +\w")
_OTHER_PROSE = ("argument-hint", "when_to_use")
_REQUIRED = {
    "name": "Add a line like 'name: pdf-forms'.",
    "description": "Add one line that says when to use this skill.",
}
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
