"""Compare the public API with its snapshot, and add what is new to the snapshot.

    uv run scripts/public_api.py

The snapshot has a line for each thing that the manual shows, with all that users may rely on about it. To
lose a line, or anything on a line, is a break. So is asking for more: a new required argument or field.
"""

import argparse
import ast
import builtins
import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import griffe

from handrail import Agent, ChatApp, Inbox
from handrail.testing import ScriptedModel
from handrail_action_kernel import Store

ROOT = Path(__file__).resolve().parent.parent
SNAPSHOT = ROOT / "tests/released/api.txt"
SURFACE = f"{ROOT}/scripts/manual/surface.py:PublicSurface"
REFRESH = "uv run scripts/public_api.py"
# Objects that users are handed where no annotation names their class.
HANDED_OUT = {
    "handrail.ToolContext.connector_registry": "handrail._connectors.view.ConnectorView",
    "handrail.ToolContext.storage": "handrail._base.files.Storage",
}

Api = dict[str, list[str]]
"""A name, such as ``handrail.Agent.run(key)``, and its facts. All but ``required`` are promises."""
Entries = Iterator[tuple[str, list[str]]]
Kind = griffe.ParameterKind


class PythonApi:
    """Reads packages' source with griffe, and lists what can be reached from their public modules."""

    def __init__(self, folders: Iterable[Path], root: Path = ROOT) -> None:
        folders = list(folders)
        self._loader = griffe.GriffeLoader(
            search_paths=[folder.parent for folder in folders],
            allow_inspection=False,
            extensions=griffe.load_extensions("dataclasses", {SURFACE: {"root": root}}),
        )
        packages = [self._loader.load(folder.name, try_relative_path=False) for folder in folders]
        self.exports = {
            f"{module.path}.{name}": self._find(f"{module.path}.{name}")
            for package in packages
            for module in _public_modules(package)
            for name in map(str, module.exports or ())
        }
        # What is exported twice is described once, under the name in its own package.
        self._names: dict[str, str] = {}
        for name, thing in self.exports.items():
            if name.partition(".")[0] == thing.package.name:
                self._names.setdefault(thing.path, name)

    def entries(self, handed_out: dict[str, str]) -> Entries:
        for name, thing in {**self.exports, **{n: self._find(p) for n, p in handed_out.items()}}.items():
            if self._names.get(thing.path, name) != name:
                yield name, [f"is {self._names[thing.path]}"]
            else:
                yield from self._describe(name, thing, ())

    def _find(self, path: str) -> Any:
        found = self._loader.modules_collection[path]
        return found.final_target if found.is_alias else found

    def _named_in(self, annotation: Any, seen: tuple[str, ...] = ()) -> Iterator[Any]:
        """Our classes in an annotation, also behind type aliases."""
        for part in annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ():
            if isinstance(part, griffe.ExprName):
                try:
                    found = self._find(part.canonical_path)
                except (KeyError, griffe.AliasResolutionError):
                    continue  # It is another project's.
                if found.is_class:
                    yield found
                elif found.is_attribute and found.path not in seen:
                    yield from self._named_in(found.value, (*seen, found.path))

    def _function_behind(self, thing: Any) -> Any:
        """The method that ``prompt = run`` or ``register = engine.register`` names."""
        if not thing.is_attribute or not isinstance(thing.value, griffe.ExprName | griffe.ExprAttribute):
            return None
        owner, _, name = str(thing.value).rpartition(".")
        made = getattr(thing.parent.members.get(owner), "value", None)
        for scope in self._named_in(getattr(made, "function", None)) if owner else [thing.parent]:
            if (found := scope.members.get(name)) and not found.is_alias and found.is_function:
                return found
        return None

    def _describe(self, name: str, thing: Any, within: tuple[str, ...]) -> Entries:
        thing = self._function_behind(thing) or thing
        if thing.is_class:
            yield from self._class(name, thing, within)
        elif thing.is_function:
            yield from self._value(
                name, ["async" if "async" in thing.labels else "function"], thing.returns, within
            )
            yield from self._parameters(name, thing)
        else:
            settable = ["settable"] if "writable" in thing.labels else []
            made = thing.value.function if isinstance(thing.value, griffe.ExprCall) else None
            yield from self._value(name, ["value", *settable], thing.annotation or made, within)

    def _value(self, name: str, facts: list[str], annotation: Any, within: tuple[str, ...]) -> Entries:
        """A function or attribute. A class that it gives is public through it, even if nothing exports it."""
        given = {found.path: found for found in self._named_in(annotation)}
        yield name, facts + [f"gives {self._names[path]}" for path in given if path in self._names]
        for path, found in given.items():
            if path not in self._names and path not in within:
                yield from self._members(name, found, (*within, path))

    def _class(self, name: str, cls: Any, within: tuple[str, ...]) -> Entries:
        ancestors = [self._names[base.path] for base in cls.mro() if base.path in self._names]
        builtin = [str(b) for c in (cls, *cls.mro()) for b in c.bases if str(b) in vars(builtins)]
        yield name, ["class", *(f"is a {base}" for base in sorted({*ancestors, *builtin}))]
        if "__init__" in cls.all_members and cls.path in self._names:
            yield from self._parameters(name, cls.all_members["__init__"])
        yield from self._members(name, cls, (*within, cls.path))

    def _members(self, name: str, cls: Any, within: tuple[str, ...]) -> Entries:
        for key, member in cls.all_members.items():
            is_protocol = member.is_function and re.fullmatch(
                r"__(?!init_|post_init_|reduce_|repr_)\w+__", key
            )
            if (is_protocol or not key.startswith("_")) and key != "model_config":
                yield from self._describe(
                    f"{name}.{key}", member.final_target if member.is_alias else member, within
                )

    def _parameters(self, name: str, function: Any) -> Entries:
        parameters = list(function.parameters)
        if function.parent.is_class and "staticmethod" not in function.labels:
            del parameters[0]
        for position, each in enumerate(parameters, 1):
            if each.kind is Kind.var_positional:
                yield f"{name}(*)", [f"position {position}"]
            elif each.kind is Kind.var_keyword:
                yield f"{name}(**)", []
            elif each.kind is Kind.positional_only:
                yield f"{name}({position})", _default(each.default)
            elif not each.name.startswith("_"):
                place = [f"position {position}"] if each.kind is Kind.positional_or_keyword else []
                yield f"{name}({each.name})", [*place, *_default(each.default)]


def _public_modules(module: Any) -> Iterator[Any]:
    yield module
    for name, member in module.members.items():
        if not member.is_alias and member.is_module and not name.startswith("_") and name != "internal":
            yield from _public_modules(member)


def _default(default: Any) -> list[str]:
    if default is None:
        return ["required"]
    if default == "...":  # An option in a TypedDict, which states no default.
        return []
    with suppress(ValueError, SyntaxError):  # A constant's name is no part of the API.
        return [f"default {ast.literal_eval(str(default))!r}"]
    return []


class _Built(BaseException):
    """Carries a command's parser out of it, before it does anything."""


def command_entries(main: Callable[[], object], words: list[str]) -> Entries:
    """A command's arguments and subcommands. It is started once for each, as it may build only that one."""

    def stop(parser: argparse.ArgumentParser, *args: object) -> None:
        raise _Built(parser)

    try:
        with patch("sys.argv", words), patch.object(argparse.ArgumentParser, "parse_known_args", stop):
            main()
    except _Built as built:
        parser = built.args[0]
    for word in words[1:]:
        [parser] = [a.choices[word] for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    name = " ".join(words)
    yield name, ["command"]
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word in action.choices:
                yield from command_entries(main, [*words, word])
        elif not isinstance(action, argparse._HelpAction):
            required = action.required if action.option_strings else action.nargs not in ("?", "*", "...")
            facts = ["switch" if action.nargs == 0 else "takes a value"]
            facts += ["takes many"] if action.nargs in ("*", "+", "...") else []
            facts += [f"accepts {choice}" for choice in action.choices or ()]
            for flag in action.option_strings or [str(positionals.index(action) + 1)]:
                yield f"{name}({flag})", facts + (["required"] if required else [])


def route_entries(name: str, routes: Iterable[Any], prefix: str = "") -> Entries:
    """A Starlette app's paths and their methods."""
    for route in routes:
        path = prefix + re.sub(r"\{.*?\}", "{}", route.path)
        if getattr(route, "routes", None):
            yield from route_entries(name, route.routes, path)
        else:
            for method in getattr(route, "methods", None) or ["GET"]:
                if method != "HEAD":
                    yield f"{name} {method} {path}", ["route"]


def _entries() -> Entries:
    python = PythonApi(file.parent for file in sorted(ROOT.glob("packages/*/src/*/__init__.py")))
    yield from python.entries(HANDED_OUT)
    yield from route_entries("inbox", Inbox(Store(), identify=lambda request: None)._app.routes)
    chat = ChatApp(Agent.create(model=ScriptedModel([])), identify=lambda request: None)
    yield from route_entries("chat", chat._app.routes)
    for file in ROOT.glob("packages/*/pyproject.toml"):
        project = tomllib.loads(file.read_text("utf-8"))["project"]
        for extra in project.get("optional-dependencies", ()):
            yield f"{project['name']}[{extra}]", ["extra"]
        for command, target in project.get("scripts", {}).items():
            yield from command_entries(resolve_name(target), [command])


def current() -> Api:
    return dict(_entries())


def load(text: str) -> Api:
    lines = (line.split(" | ") for line in text.splitlines() if not line.startswith("#"))
    return {name: facts for name, *facts in lines}


def dump(api: Api) -> str:
    lines = [" | ".join([name, *api[name]]) for name in sorted(api)]
    return "\n".join([f"# The public API. Do not edit: run `{REFRESH}`.", *lines, ""])


def _moved(name: str, api: Api) -> str | None:
    """Where ``Reply.usage.tokens`` stands once its class is exported: ``Usage.tokens``."""
    for dot in re.finditer(r"\.", name):
        for fact in api.get(name[: dot.start()], ()):
            if fact.startswith("gives ") and (to := fact.removeprefix("gives ") + name[dot.start() :]) in api:
                return to
    return None


def breaks(old: Api, new: Api) -> list[str]:
    """The changes from ``old`` to ``new`` that can stop a user's code from working."""
    new = {**new, **{name: new[to] for name in old if name not in new and (to := _moved(name, new))}}
    found = [f"{name} is gone" for name in old if name not in new]
    for name, facts in new.items():
        before = old.get(name, [])
        found += [f"{name} lost '{fact}'" for fact in before if fact not in facts and fact != "required"]
        if "required" in facts and "required" not in before and name.partition("(")[0] in old:
            found.append(f"{name} is now required")
    return sorted(found)


def verdict(old: Api, new: Api) -> str | None:
    """What must be done about the difference, if there is one."""
    if broken := breaks(old, new):
        return "\n  ".join(["This breaks users' code. See docs/contributing.md for when it may:", *broken])
    if added := sorted(name for name in new if set(new[name]) != set(old.get(name, [None]))):
        return "\n  ".join([f"The public API grew. If it should, run `{REFRESH}` and commit:", *added])
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--accept-breaks", action="store_true", help="write the snapshot despite breaks")
    accepted = parser.parse_args().accept_breaks
    old, new = load(SNAPSHOT.read_text("utf-8")), current()
    if broken := breaks(old, new):
        print(*broken, sep="\n")
        if not accepted:
            print("These break users' code, so nothing was written.")
            print("If users gain by it, put the upgrade step in docs/changelog.md and pass --accept-breaks.")
            return 1
    SNAPSHOT.write_text(dump(new), encoding="utf-8")
    print(f"{SNAPSHOT.relative_to(ROOT)}: {len(new)} entries, {len(new.keys() - old.keys())} of them new.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
