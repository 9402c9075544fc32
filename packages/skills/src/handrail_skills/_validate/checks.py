"""Check that a skill loads, hides nothing and keeps to the Agent Skills spec."""

import difflib
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._code.declared_tools import syntax_problems
from .._errors import Problem, SkillManifestError, StrPath
from .._files.discovery import SkillEntry, name_clash, scan, skill_files, take_name
from .._files.resources import MAX_RESOURCE_BYTES, list_resources
from .._manifest.document import Document, find_skill_file, read_document
from .._manifest.manifest import KNOWN_KEYS, Reading, read_manifest
from .._skill import TOOLS_FILE
from .hidden import hidden_problems

RULES = (
    *("unloadable", "python-syntax", "duplicate-name", "hidden-characters", "frontmatter", "file-name"),
    *("name-format", "name-folder", "field-length", "misspelt-key"),
    *("unknown-key", "missing-link", "outside-link", "nested-skill"),
)
_MAX_CHARS = {"name": 64, "description": 1024, "compatibility": 500}
_CLAUDE_CODE_KEYS = (
    *("agent", "argument-hint", "arguments", "background", "context", "disallowed-tools", "effort", "hooks"),
    *("model", "paths", "shell", "user-invocable", "when_to_use"),
)
_PROSE_FILES = (".md", ".markdown", ".mdx", ".txt")


def validate_skill(dir: StrPath) -> list[Problem]:
    """Every problem of one skill, errors and warnings alike; empty if it has none. No code runs.

    Whatever loading would mend counts, as do the spec's rules and links that lead to no file of the skill.
    """
    from .links import link_problems

    try:
        file = find_skill_file(dir)
        document = read_document(file)
    except SkillManifestError as error:
        return [error.problem]
    problems = [*link_problems(document, file), *_hidden_in(file), *_frontmatter_problems(document, file)]
    problems.sort(key=lambda problem: problem.line)
    if os.path.lexists(file.parent / TOOLS_FILE):
        problems += syntax_problems(file.parent / TOOLS_FILE)
    for resource in list_resources(file.parent, [file], []):
        if resource.path.suffix.lower() in _PROSE_FILES:
            problems += _hidden_in(resource.path)
    return problems


def validate_roots(roots: Iterable[str]) -> tuple[int, list[Problem]]:
    """How many skills lie under some roots, and their problems, clashes of names among them."""
    problems: list[Problem] = []
    files: dict[str, str] = {}
    entries: dict[str, SkillEntry] = {}
    for root in roots:
        folder = os.path.dirname(root) or "." if os.path.isfile(root) else root
        found = {}
        if os.path.isdir(root):
            walk = skill_files(root, lambda error, path: problems.append(error.problem))
            found = {real: file for real, file, _ in walk}
        found = found or {os.path.realpath(folder): root}
        files |= found
        entries |= {real: entry for real, entry in scan(folder, lambda *_: None).items() if real in found}
    for file in files.values():
        problems += validate_skill(file)
    named: dict[str, SkillEntry] = {}
    losers = [take_name(named, entry) for entry in entries.values()]
    problems += (name_clash(named[loser.name], loser).problem for loser in losers if loser)
    return len(files), problems


def name_faults(name: str) -> Iterator[tuple[str, str]]:
    """What the spec has against a name, each with its fix."""
    name = unicodedata.normalize("NFKC", name)
    words = "".join(character if character.isalnum() else " " for character in name.lower()).split()
    fix = f"Use {'-'.join(words)!r}." if words else "Use a name like 'pdf-forms'."
    if name != name.lower():
        yield f"The name {name!r} is not lowercase.", fix
    if not all(character.isalnum() or character == "-" for character in name):
        yield f"The name {name!r} has characters other than letters, digits and hyphens.", fix
    if "" in name.split("-"):
        yield f"The name {name!r} has a hyphen at an end, or two hyphens in a row.", fix
    yield from field_faults("name", name)


def field_faults(key: str, text: str) -> Iterator[tuple[str, str]]:
    """What the spec has against the length of a field, each with its fix."""
    if not text:
        yield f"{key!r} is empty.", "Write a few words in it."
    if (over := len(text) - _MAX_CHARS[key]) > 0:
        yield (
            f"{key!r} has {len(text)} characters, and the limit is {_MAX_CHARS[key]}.",
            f"Cut {over} or more.",
        )


def _hidden_in(file: Path) -> Iterator[Problem]:
    try:
        with file.open(encoding="utf-8-sig") as text:
            yield from hidden_problems(text.read(MAX_RESOURCE_BYTES), file)
    except (OSError, UnicodeDecodeError):
        return  # What cannot be read as text is never given to a model.


def _frontmatter_problems(document: Document, file: Path) -> Iterator[Problem]:
    if file.name != "SKILL.md":
        yield Problem(file, 1, f"The file is named {file.name!r}.", "Rename it to SKILL.md.", "file-name")
    if document.frontmatter_line != 2:
        yield Problem(file, 1, "Something comes before the frontmatter.", "Start the file at '---'.")
    try:
        reading = read_manifest(document, on_disk=True)
    except SkillManifestError as error:
        yield error.problem
        return
    yield from reading.warnings
    for key, rule, message, fix in _faults(reading, os.path.basename(os.path.abspath(file.parent))):
        yield Problem(file, reading.lines.get(key, 1), message, fix, rule)
    if not any(hidden_problems(document.frontmatter, file)):  # YAML's escapes can spell them too.
        for key in reading.lines.keys() & {"description", "trigger", "skip"}:
            text = (getattr(reading.manifest, key) or "").replace("\n", " ")
            yield from hidden_problems(text, file, reading.lines[key])


def _faults(reading: Reading, folder: str) -> Iterator[tuple[str, str, str, str]]:
    """The key, rule, message and fix of each fault in the fields."""
    manifest = reading.manifest
    for fault in name_faults(manifest.name):
        yield "name", "name-format", *fault
    if unicodedata.normalize("NFKC", manifest.name) != unicodedata.normalize("NFKC", folder):
        message = f"The name {manifest.name!r} is not the folder's, {folder!r}."
        yield "name", "name-folder", message, "Rename one to match."
    for key in reading.lines.keys() & {"description", "compatibility"}:
        for fault in field_faults(key, getattr(manifest, key) or ""):
            yield key, "field-length", *fault
    for key in manifest.model_extra or ():
        if key in _CLAUDE_CODE_KEYS:
            continue
        message = f"{key!r} is not a field of the Agent Skills spec or of Claude Code."
        close = difflib.get_close_matches(key, (*KNOWN_KEYS, *_CLAUDE_CODE_KEYS), n=1, cutoff=0.85)
        if close:
            yield key, "misspelt-key", message, f"Spell it {close[0]!r}."
        else:
            yield key, "unknown-key", message, "Move it under 'metadata', or remove it."
