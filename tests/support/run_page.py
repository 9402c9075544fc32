"""Run one docs page's code blocks, which arrive as JSON on standard input."""

import ast
import asyncio
import inspect
import json
import linecache
import subprocess
import sys
import types
from pathlib import Path


def main():
    page = sys.argv[1]
    sys.path[0] = str(Path.cwd())
    module = sys.modules["page"] = types.ModuleType("page")
    with asyncio.Runner() as runner:
        for block in json.load(sys.stdin):
            if block["file"]:
                Path(block["file"]).parent.mkdir(parents=True, exist_ok=True)
                Path(block["file"]).write_text(block["code"], encoding="utf-8")
            elif block["language"] == "bash":
                subprocess.run(["bash", "-ec", block["code"]], stdin=subprocess.DEVNULL, check=True)
            elif block["language"] == "python":
                where = f"{page}:{block['line']}"
                linecache.cache[where] = (0, None, block["code"].splitlines(keepends=True), where)
                code = compile(block["code"], where, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                result = eval(code, vars(module))
                if inspect.iscoroutine(result):
                    runner.run(result)


if __name__ == "__main__":
    main()
