"""Find characters that a model reads and a reviewer does not see."""

import re
import unicodedata
from collections.abc import Iterator

from .._errors import Problem, StrPath

_HIDDEN = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    "\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U0001d173-\U0001d17a"
    "\U000e0000-\U000e0fff]"
)
# Emoji and many scripts need one selector or joiner after a visible character.
_IN_WRITING = re.compile(
    "\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f"  # England, Scotland and Wales
    "|[0-9#*]\ufe0f\u20e3|[©®\ufffd]\ufe0f"
    "|[\u0590-\u1dff][\u061c\u180b-\u180f\u200b-\u200f]"
    "|[\u203c\u2049\u2100-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff][\ufe0e\ufe0f]?\u200d?"
    "|[\u3400-\u9fff\U00020000-\U0003ffff][\ufe00-\ufe02\U000e0100-\U000e011f]"
)


def hidden_problems(text: str, path: StrPath, first_line: int = 1) -> Iterator[Problem]:
    """A problem for each line that holds hidden characters."""
    if not _HIDDEN.search(text):
        return
    for number, line in enumerate(text.split("\n"), first_line):
        found = _HIDDEN.findall(_IN_WRITING.sub("", line))
        if found:
            first = f"U+{ord(found[0]):04X} {unicodedata.name(found[0], '')}".strip()
            more = f", and {len(found) - 1} more" if len(found) > 1 else ""
            message = f"This line holds the hidden character {first}{more}."
            yield Problem(path, number, message, "Remove what cannot be seen.", "hidden-characters")
