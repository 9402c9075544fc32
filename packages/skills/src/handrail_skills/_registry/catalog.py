"""Write skills as lines for a prompt, within a budget."""

from collections.abc import Sequence

from .._manifest.manifest import SkillManifest
from .._text import one_line


def catalog_entry(manifest: SkillManifest) -> str:
    """One skill's line."""
    cues = (("Use when", manifest.trigger), ("Skip when", manifest.skip))
    parts = [
        f"- {manifest.name}: {manifest.description}",
        *(f"({label}: {cue})" for label, cue in cues if cue),
    ]
    return one_line(" ".join(parts))


def write_catalog(manifests: Sequence[SkillManifest], max_chars: int | None) -> str:
    """As many whole entries as fit, in order, and a last line that counts the rest."""
    if max_chars is not None and max_chars < 0:
        raise ValueError(f"max_chars is {max_chars}. Give 0 or more, or None for no budget.")
    entries = [catalog_entry(manifest) for manifest in manifests]
    whole = "\n".join(entries)
    if max_chars is None or len(whole) <= max_chars:
        return whole
    room = max_chars - len(_left_out(len(entries)))
    if room < 0:
        count = f"({len(entries)} more)"
        return count if len(count) <= max_chars else ""
    kept = []
    for entry in entries:
        if len(entry) < room:
            kept.append(entry)
            room -= len(entry) + 1
    return "\n".join([*kept, _left_out(len(entries) - len(kept))])


def _left_out(count: int) -> str:
    return f"({count} more left out; call search_skills to find them.)"
