"""A model's Markdown as HTML that runs nothing and fetches nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_LONGEST = 200_000
_LONGEST_KEPT = 10_000
_AWAY = {"target": "_blank", "rel": "noopener noreferrer nofollow"}


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


def _image_as_link(renderer: object, tokens: list[Token], index: int, *rest: object) -> str:
    """An image would send what the model put in its address to anybody, with no click."""
    image = tokens[index]
    link = Markup('<a href="{src}" target="{target}" rel="{rel}">{text}</a>')
    return str(link.format(src=image.attrs["src"], text=image.content or "Picture", **_AWAY))


_parser = _Parser("js-default", {"html": False, "breaks": True})
_parser.add_render_rule("image", _image_as_link)


def rendered(text: str) -> Markup:
    if len(text) > _LONGEST:
        return Markup('<p class="said">{}</p>').format(text)
    tokens = _parser.parse(text)
    for token in _all(tokens):
        token.attrs.pop("style", None)  # A column's alignment, which the page's policy would refuse.
        if token.type == "link_open":
            token.attrs |= _AWAY
    return Markup(_parser.renderer.render(tokens, _parser.options, {}))


_kept = functools.lru_cache(maxsize=1000)(rendered)


def rendered_often(text: str) -> Markup:
    """``rendered``, for a stored message, which is shown again with each change to its thread."""
    return _kept(text) if len(text) <= _LONGEST_KEPT else rendered(text)


def _all(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()
