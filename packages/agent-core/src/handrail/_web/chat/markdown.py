"""A model's Markdown as HTML that runs nothing and fetches nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_LONGEST = 200_000
_LONGEST_KEPT = 10_000


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


# An image would send what the model put in its address to anybody, with no click. It stays a link.
_parser = _Parser("js-default", {"html": False, "breaks": True}).disable("image")


def rendered(text: str) -> Markup:
    if len(text) > _LONGEST:
        return Markup('<p class="said">{}</p>').format(text)
    tokens = _parser.parse(text)
    for token in _all(tokens):
        token.attrs.pop("style", None)  # A column's alignment, which the page's policy would refuse.
        if token.type == "link_open":
            token.attrs |= {"target": "_blank", "rel": "noopener noreferrer nofollow"}
    return Markup(_parser.renderer.render(tokens, _parser.options, {}))


_kept = functools.lru_cache(maxsize=1000)(rendered)


def rendered_often(text: str) -> Markup:
    """``rendered``, for a stored message, which is shown again with each change to its thread."""
    return _kept(text) if len(text) <= _LONGEST_KEPT else rendered(text)


def _all(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()
