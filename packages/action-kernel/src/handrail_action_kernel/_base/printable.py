"""Text that is safe to show in a terminal."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """``text`` with control, bidirectional and other invisible characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(lines: Iterable[str]) -> str:
    """Join lines, each made printable, so that the only line breaks are those between them."""
    return "\n".join(map(printable, lines))
