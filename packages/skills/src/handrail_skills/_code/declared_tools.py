"""Read a tools file from its source, without running it."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path

from .._errors import Problem, SkillToolsError

_UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError, MemoryError)


def declared_tools(path: Path) -> list[str]:
    """The names in ``__all__``, or else those that a decorator or a call with "tool" in its name makes."""
    try:
        module = _parse(path)
    except _UNREADABLE as error:
        raise SkillToolsError(f"{path}: The file cannot be read as Python: {error}. Mend it.") from error
    names = []
    for node in module.body:
        match node:
            case ast.Assign(targets=[ast.Name(name)], value=value) | ast.AnnAssign(
                ast.Name(name), value=value
            ):
                if name == "__all__" and isinstance(value, ast.List | ast.Tuple):
                    listed = [str(item.value) for item in value.elts if isinstance(item, ast.Constant)]
                    return [each for each in listed if each != "middleware"]
                if isinstance(value, ast.Call) and _makes_tool(value):
                    names.append(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() if any(map(_makes_tool, node.decorator_list)):
                names.append(node.name)
    return [name for name in names if not name.startswith("_")]


def syntax_problems(path: Path) -> Iterator[Problem]:
    """What keeps a tools file, or a module beside it that it imports, from being compiled."""
    waiting, seen = [path], {path}
    while waiting:
        file = waiting.pop()
        try:
            imported = set(_imported_files(_parse(file), file, path.parent)) - seen
        except _UNREADABLE as error:
            message = f"The file cannot be read as Python: {getattr(error, 'msg', error)}."
            yield Problem(file, getattr(error, "lineno", None) or 1, message, "Mend it.", "python-syntax")
        else:
            seen |= imported
            waiting += sorted(imported)


def _parse(path: Path) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(path.read_bytes(), path)
        compile(module, path, "exec", dont_inherit=True)  # The parser lets a stray `return` pass.
    return module


def _imported_files(module: ast.Module, file: Path, folder: Path) -> Iterator[Path]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            base, names = folder, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level < len(file.parents):
            base = file.parents[node.level - 1] if node.level else folder
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            place = base
            for part in filter(None, name.split(".")):
                place /= part
                yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))


def _makes_tool(node: ast.expr) -> bool:
    if not isinstance(node, ast.Call):
        return "tool" in ast.unparse(node).lower().replace("functools", "")
    return _makes_tool(node.func) or {"name", "description"} <= {keyword.arg for keyword in node.keywords}
