"""A griffe extension that cuts the packages down to what is public, for the API reference and for api.txt.

A name is public if its package exports it. A class's member is public if the manual also shows it as code.
"""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).resolve().parents[2]
PAGES = ("docs/**/*.md", "packages/*/README.md")
KEYWORD_ONLY = griffe.ParameterKind.keyword_only


class PublicSurface(griffe.Extension):
    def __init__(self, root: str | Path = ROOT) -> None:
        self._shown = _words_in_code(Path(root))

    def on_package(self, *, pkg: griffe.Module, **others: Any) -> None:
        everything = list(_defined_in(pkg))
        for thing in everything:
            if thing.is_function:
                _spell_out_options(thing)
            elif thing.is_module and thing.is_init_module and not thing.exports:
                thing.exports = _lazy_exports(thing)
        for thing in everything:
            if thing.is_class:
                self._drop_private_members(thing)

    def _drop_private_members(self, cls: griffe.Class) -> None:
        private = {name for name in cls.members if not name.startswith("_") and name not in self._shown}
        for name in private:
            del cls.members[name]
        if "__init__" in cls.members:
            init = cls.members["__init__"]
            kept = [each for each in init.parameters if each.name not in private or each.required]
            init.parameters = griffe.Parameters(*kept)


class ReferencePages(griffe.Extension):
    """Has the reference describe each name once: in its own package, and under the class that users know."""

    def on_package(self, *, pkg: griffe.Module, **others: Any) -> None:
        classes = {}
        for name in pkg.exports:
            member = pkg.members[str(name)]
            member.public = not member.is_alias or member.target_path.startswith(f"{pkg.name}.")
            if member.public and member.is_class:
                classes[member.canonical_path] = member.final_target
        for cls in classes.values():
            for base in cls.mro():
                if base.path in classes:
                    break
                for name in base.members.keys() - cls.members.keys():
                    cls.set_member(name, griffe.Alias(name, base.members[name]))


def _words_in_code(root: Path) -> set[str]:
    text = "\n".join(page.read_text("utf-8") for pattern in PAGES for page in root.glob(pattern))
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def _defined_in(scope: Any) -> Iterator[Any]:
    yield scope
    for member in scope.members.values():
        if not member.is_alias:
            yield from _defined_in(member)


def _lazy_exports(module: griffe.Module) -> list[Any]:
    """Where ``__all__`` is computed, type checkers go by ``from x import a as a``, and so do we."""
    imports = [node for node in ast.walk(ast.parse(module.source)) if isinstance(node, ast.ImportFrom)]
    return [each.name for node in imports for each in node.names if each.asname == each.name]


def _spell_out_options(function: griffe.Function) -> None:
    """Put a ``TypedDict``'s keys in place of ``**options: Unpack[...]``. The last overload is the widest."""
    signature = function.overloads[-1] if function.overloads else function
    *named, last = signature.parameters or [None]
    if last is None or not str(last.annotation).startswith("Unpack["):
        return
    options = function.modules_collection[last.annotation.slice.canonical_path]
    keywords = {}
    for cls in reversed([options, *options.mro()]):
        total = str(cls.keywords.get("total")) != "False"
        for key, field in cls.members.items():
            mark = str(field.annotation).partition("[")[0]
            required = mark == "Required" or (total and mark != "NotRequired")
            keywords[key] = griffe.Parameter(
                key, annotation=field.annotation, kind=KEYWORD_ONLY, default=None if required else "..."
            )
    function.parameters = griffe.Parameters(*named, *keywords.values())
    function.overloads = None
