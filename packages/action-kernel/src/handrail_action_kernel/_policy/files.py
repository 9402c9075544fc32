"""A policy file with the files that it extends."""

from __future__ import annotations

import codecs
import os
from pathlib import Path
from typing import NamedTuple

from .document import MAX_BYTES, Node, parse
from .examples import Step, read_example
from .reading import Place
from .rulebook import SECTIONS, Rulebook

MAX_FILES = 50
_SHIPPED = Path(__file__).parent / "shipped"


class PolicyFile(NamedTuple):
    path: Path | None
    rulebook: Rulebook
    examples: list[list[Step]]
    bases: list[Rulebook]
    """Of all the files that it extends, directly or not, the outermost first."""


class Loader:
    """Reads each file once. Relative paths in conditions start at ``root``."""

    def __init__(self, root: str) -> None:
        self.files: list[PolicyFile] = []
        """Each after those that it extends."""
        self.paths: list[Path] = []
        self._root = root
        self._read: dict[str, PolicyFile | None] = {}

    def load(self, source: str | bytes, path: str | None) -> PolicyFile:
        """The policy in ``source``, which is the content of ``path`` if there is one."""
        if path:
            self._read[os.path.realpath(path)] = None
        fields = parse(source, path or "<policy>").fields("the policy", SECTIONS)
        bases: dict[str, Rulebook] = {}
        if extends := fields.get("extends"):
            folder = _folder(path) if path else self._root
            for node in extends.value if isinstance(extends.value, list) and extends.value else [extends]:
                base = self._base(node, folder)
                _check_apart(node, bases, base)
                bases |= {book.digest: book for book in (*base.bases, base.rulebook)}
        rulebook = Rulebook(_text(source), fields, Place(self._root, self.paths), list(bases.values()))
        examples = fields["examples"].items("'examples'") if "examples" in fields else []
        location = Path(path).absolute() if path else None
        file = PolicyFile(location, rulebook, [read_example(node) for node in examples], list(bases.values()))
        if location:
            self._read[os.path.realpath(location)] = file
            self.paths.append(location)
        self.files.append(file)
        return file

    def _base(self, node: Node, folder: str) -> PolicyFile:
        name = node.name("'extends'")
        shipped = _SHIPPED / f"{name}.yaml"
        is_shipped = name.replace("-", "").isalpha() and shipped.is_file()
        path = str(shipped) if is_shipped else os.path.join(folder, os.path.expanduser(name))
        real = os.path.realpath(path)
        if real in self._read:
            if known := self._read[real]:
                return known
            raise node.error(f"'extends' leads round in a circle, back to {path}. Remove one link.")
        if len(self._read) >= MAX_FILES:
            raise node.error(f"the policy extends over {MAX_FILES} files. Merge some.")
        try:
            source = read_source(path)
        except OSError as error:
            problem = (
                f"cannot read {path}: {error.strerror}. A path in 'extends' starts at this file's folder."
            )
            raise node.error(problem) from None
        return self.load(source, path)


def _check_apart(node: Node, earlier: dict[str, Rulebook], base: PolicyFile) -> None:
    """Refuse a name that two files define, if neither extends the other. The first would take it over."""
    books = {book.digest: book for book in (*base.bases, base.rulebook)}
    beside = [book for digest, book in earlier.items() if digest not in books]
    taken = {name: definition for book in beside for definition, name in book.names.items()}
    for book in (book for digest, book in books.items() if digest not in earlier):
        for definition, name in book.names.items():
            if taken.get(name, definition) != definition:
                raise node.error(f"two of the files that this one extends define {name}. Rename it in one.")


def read_source(path: str) -> bytes:
    """A file's bytes, or enough of them to tell that it is too large."""
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


def _folder(path: str) -> str:
    return os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path)


def _text(source: str | bytes) -> str:
    """The text that the YAML parser has accepted."""
    if isinstance(source, str):
        return source
    is_wide = source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return source.decode("utf-16" if is_wide else "utf-8-sig")
