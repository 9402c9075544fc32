"""Find a body's links to files that the skill does not hold."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline

from .._errors import Problem
from .._manifest.document import Document

_Rule = Callable[[StateInline, bool], bool]

_ADDRESS = re.compile(r"(?!file:)[a-z][a-z\d+.-]+:|//", re.IGNORECASE)
_ON_ONE_MACHINE = re.compile(r"file:|[a-z]:|~/|/", re.IGNORECASE)
_HTML_TARGET = re.compile(
    r"""<!--.*?(?:-->|\Z)|<(?:a|img)\s[^<>]*?\b(?:href|src)=["']([^"'<>]*)""", re.I | re.S
)


def link_problems(document: Document, file: Path) -> Iterator[Problem]:
    """A problem for each link or image whose file is missing or outside the folder. Code is not read."""
    folder = file.parent.resolve()
    for line, target in _links(document.body):
        path = unquote(re.split(r"[?#]", target)[0]).replace("\\", "/").replace("\0", "")
        if not path or _ADDRESS.match(path):
            continue
        if _ON_ONE_MACHINE.match(path) or not Path(os.path.realpath(folder / path)).is_relative_to(folder):
            fault, fix = "leads outside the skill's folder.", "Copy the file in, or use a web address."
            rule = "outside-link"
        elif not os.path.exists(folder / path):
            fault, fix = "leads to a missing file.", "Add the file, or mend the path."
            rule = "missing-link"
        else:
            continue
        yield Problem(file, document.body_line + line, f"The link {unquote(target)!r} {fault}", fix, rule)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # Nothing is rendered, and `file:` links are among those to report.


def _links(body: str) -> Iterator[tuple[int, str]]:
    parser = _Parser().enable("table")
    for name in ("link", "image", "html_inline"):
        parser.inline.ruler.at(name, _noting_offset(getattr(rules_inline, name)))
    for block in parser.parse(body):
        line, counted = block.map[0] if block.map else 0, 0
        for token in [block] if block.type == "html_block" else block.children or ():
            if token.type in ("html_block", "html_inline"):
                targets = [(tag.start(), tag[1]) for tag in _HTML_TARGET.finditer(token.content) if tag[1]]
            else:
                targets = [(0, str(token.attrs[key])) for key in ("href", "src") if key in token.attrs]
            for offset, target in targets:
                at = max(counted, token.meta.get("offset", 0) + offset)
                line, counted = line + block.content.count("\n", counted, at), at
                yield line, target


def _noting_offset(rule: _Rule) -> _Rule:
    """markdown-it gives lines to blocks only; this notes where in its block a link starts."""

    def noting(state: StateInline, silent: bool) -> bool:
        offset, first = state.pos, len(state.tokens)
        matched = rule(state, silent)
        for token in state.tokens[first:]:
            token.meta.setdefault("offset", offset)
        return matched

    return noting
