"""Text that is safe to show in a terminal."""


def printable(text: str) -> str:
    """``text`` with control, bidirectional and other invisible characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
