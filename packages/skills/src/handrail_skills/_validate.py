"""Hold a skill to the Agent Skills spec."""

import difflib
import os
import unicodedata
from collections.abc import Iterator

from ._document import find_skill_file, read_document
from ._errors import Problem, SkillManifestError, StrPath
from ._manifest import KNOWN_KEYS, Reading, read_manifest

_MAX_CHARS = {"name": 64, "description": 1024, "compatibility": 500}


def validate_skill(dir: StrPath) -> list[Problem]:
    """Every problem of one skill, by line; empty when it is valid. No code runs.

    Whatever loading would mend counts, as do the spec's rules and links that lead to no file of the skill.
    """
    from ._links import link_problems

    try:
        file = find_skill_file(dir)
        document = read_document(file)
    except SkillManifestError as error:
        return [error.problem]
    problems = list(link_problems(document, file))
    if file.name != "SKILL.md":
        problems.append(Problem(file, 1, f"The file is named {file.name!r}.", "Rename it to SKILL.md."))
    if document.frontmatter_line != 2:
        problems.append(
            Problem(file, 1, "Something comes before the frontmatter.", "Start the file at '---'.")
        )
    try:
        reading = read_manifest(document, on_disk=True)
    except SkillManifestError as error:
        problems.append(error.problem)
    else:
        folder = os.path.basename(os.path.abspath(file.parent))
        problems += reading.warnings
        problems += (
            Problem(file, reading.lines.get(key, 1), *fault) for key, *fault in _faults(reading, folder)
        )
    return sorted(problems, key=lambda problem: problem.line)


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


def _faults(reading: Reading, folder: str) -> Iterator[tuple[str, str, str]]:
    manifest = reading.manifest
    for fault in name_faults(manifest.name):
        yield "name", *fault
    if unicodedata.normalize("NFKC", manifest.name) != unicodedata.normalize("NFKC", folder):
        yield "name", f"The name {manifest.name!r} is not the folder's, {folder!r}.", "Rename one to match."
    for key in reading.lines.keys() & {"description", "compatibility"}:
        for fault in field_faults(key, getattr(manifest, key) or ""):
            yield key, *fault
    for key in manifest.model_extra or ():
        close = difflib.get_close_matches(key, KNOWN_KEYS, n=1, cutoff=0.85)
        fix = f"Spell it {close[0]!r}." if close else "Move it under 'metadata', or remove it."
        yield key, f"{key!r} is not a field of the Agent Skills spec.", fix
