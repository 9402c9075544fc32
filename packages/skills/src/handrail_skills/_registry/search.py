"""Rank skills with the BM25 of SQLite's FTS5."""

import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Iterable

from .._files.discovery import SkillEntry
from .._manifest.manifest import SkillManifest

MAX_QUERY_WORDS = 256

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_LANGUAGE_NAME = re.compile(r"\b([cf])(#|\+\+)")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be by can do does for from how i in is it me my of on or our please "
        "that the this to want we what when with you your",
    )
)
_KEYWORD_KEYS = ("tags", "keywords", "triggers", "when_to_use")
_RANKED = """
    select rowid from skills where skills match ? and (for_model or ?)
    order by name = ? desc, bm25(skills, 3.0, 1.0, 1.0), rowid limit ?
"""


class SearchIndex:
    """An in-memory index of some skills, safe to share between threads."""

    def __init__(self, entries: Iterable[SkillEntry]) -> None:
        self._entries = list(entries)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute(
            "create virtual table skills using fts5(name, description, cues, for_model unindexed,"
            " tokenize = 'porter unicode61 remove_diacritics 2')"
        )
        with self._db:
            self._db.executemany(
                "insert into skills (rowid, name, description, cues, for_model) values (?, ?, ?, ?, ?)",
                ((row, *_columns(entry.manifest)) for row, entry in enumerate(self._entries)),
            )

    def search(self, query: str, limit: int, *, for_model: bool) -> list[SkillEntry]:
        """The best matches for any of the query's words, or failing that for words that start so."""
        words = _words(query)
        terms = list(dict.fromkeys([word for word in words if word not in _FILLER] or words))[
            :MAX_QUERY_WORDS
        ]
        for suffix in ("", "*") if terms else ():
            match = " OR ".join(f'"{term}"{suffix}' for term in terms)
            parameters = (match, not for_model, " ".join(words), min(limit, len(self._entries)))
            with self._lock:
                rows = self._db.execute(_RANKED, parameters).fetchall()
            if rows:
                return [self._entries[row] for (row,) in rows]
        return []


def _columns(manifest: SkillManifest) -> tuple[str | bool, ...]:
    # `skip` is not indexed: its words say what the skill is not for.
    sources = (manifest.model_extra or {}, manifest.metadata)
    keywords = [str(source[key]) for source in sources for key in _KEYWORD_KEYS if source.get(key)]
    cues = " ".join([manifest.trigger or "", *manifest.applies_to, *keywords])
    texts = (" ".join(_words(text)) for text in (manifest.name, manifest.description, cues))
    return (*texts, not manifest.disable_model_invocation)


def _words(text: str) -> list[str]:
    """Plain words. Scripts written without spaces give overlapping pairs of characters."""
    text = unicodedata.normalize("NFKC", text).lower()
    text = _LANGUAGE_NAME.sub(lambda name: name[1] + ("sharp " if name[2] == "#" else "pp "), text)
    words = []
    for run, word in _WORD.findall(text):
        words += [word] if word else [run[at : at + 2] for at in range(max(1, len(run) - 1))]
    return words
