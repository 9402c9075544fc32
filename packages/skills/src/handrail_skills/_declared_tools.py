"""Read the names of a tools file's tools from its source, without running it."""

import ast
from pathlib import Path

from ._errors import SkillToolsError


def declared_tools(path: Path) -> list[str]:
    """The names in ``__all__``, or else those that a decorator or a call with "tool" in its name makes."""
    try:
        module = ast.parse(path.read_bytes(), path)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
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


def _makes_tool(node: ast.expr) -> bool:
    if not isinstance(node, ast.Call):
        return "tool" in ast.unparse(node).lower().replace("functools", "")
    return _makes_tool(node.func) or {"name", "description"} <= {keyword.arg for keyword in node.keywords}
