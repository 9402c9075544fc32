"""Keep a skill's text from steering the prompt or the terminal that shows it."""

import re

# Control characters, direction overrides, invisible tag characters and bytes that were not text.
_UNPRINTABLE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_TAG_START = re.compile(r"<(?=[A-Za-z_!?|]|\s*/)")


def one_line(text: str) -> str:
    """Text that can neither start a line of its own nor open or close a tag."""
    return _TAG_START.sub("&lt;", _UNPRINTABLE.sub("", " ".join(text.split())))


def for_terminal(text: str) -> str:
    """Text on one line, with its control characters spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], " ".join(text.splitlines()))
