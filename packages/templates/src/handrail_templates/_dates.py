"""Date formats such as ``YYYY-MM-DD at HH:mm``."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from itertools import groupby

# Spelled out because strftime's names change with the process's locale.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _offset(moment: datetime) -> str:
    offset = moment.strftime("%z")
    return "Z" if offset == "+0000" else f"{offset[:3]}:{offset[3:5]}"


_Field = Callable[[datetime], int | str]

_TOKENS: dict[str, tuple[str, _Field]] = {
    "YYYY": ("%04d", lambda moment: moment.year),
    "YY": ("%02d", lambda moment: moment.year % 100),
    "MMMM": ("%s", lambda moment: _MONTHS[moment.month - 1]),
    "MMM": ("%.3s", lambda moment: _MONTHS[moment.month - 1]),
    "MM": ("%02d", lambda moment: moment.month),
    "M": ("%d", lambda moment: moment.month),
    "DD": ("%02d", lambda moment: moment.day),
    "D": ("%d", lambda moment: moment.day),
    "dddd": ("%s", lambda moment: _WEEKDAYS[moment.weekday()]),
    "ddd": ("%.3s", lambda moment: _WEEKDAYS[moment.weekday()]),
    "HH": ("%02d", lambda moment: moment.hour),
    "H": ("%d", lambda moment: moment.hour),
    "hh": ("%02d", lambda moment: moment.hour % 12 or 12),
    "h": ("%d", lambda moment: moment.hour % 12 or 12),
    "mm": ("%02d", lambda moment: moment.minute),
    "ss": ("%02d", lambda moment: moment.second),
    "SSS": ("%03d", lambda moment: moment.microsecond // 1000),
    "A": ("%s", lambda moment: "AM" if moment.hour < 12 else "PM"),
    "a": ("%s", lambda moment: "am" if moment.hour < 12 else "pm"),
    "Z": ("%s", _offset),
}
_MAY_TOUCH = {*_TOKENS, "T"} - {"M", "D", "H", "h"}

# A word is Latin letters: "día" is one word, and in "YYYY年MM月" the tokens stand alone.
_PART = re.compile(r"\[(?P<quoted>[^\[\]]*)\]|(?P<word>[A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u036f\u1e00-\u1eff]+)|%")

# What strftime, Go, SQL, spreadsheets and Java's quotes look like, and month and minute mixed up.
_FOREIGN_MARK = re.compile(
    r"%[-_0^#:]?[A-Za-z]|2006|15:04|(?i:hh(?:12|24)|am/pm|\ba\.m\b)|'[TZHh]'|ss\.[MU]S|ГГ|ММ|ДД"
    r"|(?:\b|T)(?:HH?|hh?)[:.]MM\b|MM:ss|(?:YY|D)[-/.]mm|mm[-/.](?:D|YY)|HHMM|YYmm|DDmm|mmDD"
)
# The tokens of Java, .NET, Moment, PHP and SQL, alone or side by side, and those of other languages.
_FOREIGN_WORD = re.compile(
    r"([cdeEfFgGijkKlLmMnNOpPqQsStuUvVwWxXyYzZDHh])\1*"
    r"|(?=.*(.)\2)[yYMdDHhmsSEZzXQfT]+a?|(?![Ii])([A-Za-z])\3+"
    r"|(?:D+|M|Q|W|w)o|D+th|Dd|Www|jS|dS|LTS?|[Yy]md(?:His?)?|dm[Yy]|md[Yy]|His"
    r"|MON|MONTH|DAY|DY|Dy|MI|TZ[DHMR]?|AM|PM|AP|CCYY\w*|FM(?:Mon|Day|MON|DAY|DD|MM|HH)\w*|Qq"
    r"|(?:mm|ss)[A-Z]+|D+T[Hh]+"
)
# SQL's names for the month. Beside a month's token, they are only a label.
_MONTH_WORD = re.compile(r"\b(?:Mon|[Mm]onth)\b|(?<=-)mon\b")
_APOSTROPHE = re.compile(r"(?<=[^\W\d])['’](?=[^\W\d])")


def format_date(moment: datetime, layout: str) -> str:
    """``moment`` as ``layout`` spells it. ``ValueError`` if the layout is in another dialect."""
    pattern, fields = _compile(layout)
    return pattern % tuple([field(moment) for field in fields])


@lru_cache(maxsize=256)
def _compile(layout: str) -> tuple[str, list[_Field]]:
    fields: list[_Field] = []
    unquoted = _PART.sub(lambda part: " " if part["quoted"] is not None else part[0], layout)
    if mark := _FOREIGN_MARK.search(unquoted):
        raise _foreign(mark[0])
    if (word := _MONTH_WORD.search(unquoted)) and not re.search(r"MM|\bM\b", unquoted):
        raise _foreign(word[0])

    def translate(part: re.Match[str]) -> str:
        if part["quoted"] is not None:
            return part["quoted"].replace("%", "%%")
        if part["word"] is None:
            return "%%"
        runs = ["".join(run) for _, run in groupby(part["word"])]
        side_by_side = _MAY_TOUCH.issuperset(runs) and any(len(run) > 1 for run in runs)
        if not side_by_side and part["word"] not in _TOKENS:
            is_elided = _APOSTROPHE.match(layout, part.end()) or _APOSTROPHE.match(layout, part.start() - 1)
            if _FOREIGN_WORD.fullmatch(part["word"]) and not is_elided:
                raise _foreign(part["word"])
            return part["word"]
        fields.extend(_TOKENS[run][1] for run in runs if run != "T")
        return "".join(run if run == "T" else _TOKENS[run][0] for run in runs)

    pattern = _PART.sub(translate, layout)
    if not fields and unquoted.strip():
        raise _foreign(layout)
    return pattern, fields


def _foreign(text: str) -> ValueError:
    return ValueError(
        f"{text!r} is not how a date is spelled here. Use tokens as in 'dddd, MMMM D, YYYY' or "
        "'YYYY-MM-DD HH:mm:ss', and put other text in [square brackets]"
    )
