"""Whether code that failed had been round a loop before.

An error does not tell that a retry, a redirect or another item of a batch came before it. Its traceback does.
"""

from __future__ import annotations

import ast
import linecache
import re
from functools import lru_cache
from types import FrameType

# For a module whose loops are known: the variable that counts the rounds, and its value during the first.
_FIRST_ROUND: dict[str, tuple[str, object]] = {
    r"\w+\._base_client": ("retries_taken", 0),  # The providers' SDKs.
    r"aiohttp\.client|httpx\d*\._client": ("history", []),
    r"botocore\.endpoint": ("attempts", 1),
    r"redis(\.asyncio)?\.retry": ("failures", 1),
    r"requests\.sessions": ("hist", []),
    r"stripe\._http_client": ("num_retries", 0),
    r"urllib\.request": ("newurl", None),
    r"xmlrpc\.client": ("i", 0),
}
# These loop over jobs, addresses or a pool's connections, and send nothing twice.
_PLUMBING = re.compile(
    r"(handrail_action_kernel|anyio|asyncio|httpcore\d*|aiohttp\.connector|aiohappyeyeballs|psycopg_pool"
    r"|sqlalchemy\.pool|pymongo)(\.|$)"
)
_LOOP = ast.For | ast.AsyncFor | ast.While | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def may_have_looped(frame: FrameType, line: int) -> bool:
    """True inside any loop that is not known to be in its first round."""
    module, code = str(frame.f_globals.get("__name__")), frame.f_code
    for pattern, (variable, first) in _FIRST_ROUND.items():
        if re.fullmatch(pattern, module):
            return bool((value := frame.f_locals.get(variable)) and value != first)
    if _PLUMBING.match(module):
        return False
    source = "".join(linecache.getlines(code.co_filename, frame.f_globals))
    return any(code.co_firstlineno <= start <= line <= end for start, end in _loops(source))


@lru_cache(64)
def _loops(source: str) -> list[tuple[int, int]]:
    """The first and last line of each. Bytecode would do without the source, but differs in each Python."""
    try:
        nodes = ast.walk(ast.parse(source))
    except Exception:  # As when the file has changed since its import. The outcome must still be recorded.
        return []
    return [(node.lineno, node.end_lineno or node.lineno) for node in nodes if isinstance(node, _LOOP)]
