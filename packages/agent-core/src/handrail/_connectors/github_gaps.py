"""Words for what GitHub leaves out of a reply without saying so."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]

MAX_FOLDER_ENTRIES = 1000
MAX_PULL_FILES = 3000
MAX_SEARCH_RESULTS = 1000


def in_diff(file: Json) -> str | None:
    """Return what is missing from a changed file's diff."""
    counted = (file.get("additions") or 0) + (file.get("deletions") or 0)
    if patch := file.get("patch"):
        shown = sum(line.startswith(("+", "-")) for line in patch.split("\n"))
        return "GitHub cut this diff short. Read the file for the rest." if shown < counted else None
    if counted:
        return "GitHub left this diff out, as it is too large. Read the file instead."
    return (
        "GitHub gave no diff, and its counts of 0 may be wrong. The file is binary, empty or only moved, or "
        "else the page was too large: ask again with a smaller limit, or read the file."
    )


def in_search(result: Json) -> str | None:
    notes = []
    if result.get("incomplete_results"):
        notes.append("GitHub's search ran out of time, so matches may be missing.")
    if result.get("total_count", 0) > MAX_SEARCH_RESULTS:
        notes.append(
            f"GitHub gives only the first {MAX_SEARCH_RESULTS:,} matches. Narrow the query for others."
        )
    return " ".join(notes) or None


def in_folder(entries: list[Json]) -> str | None:
    if len(entries) < MAX_FOLDER_ENTRIES:
        return None
    return (
        f"GitHub lists only a folder's first {MAX_FOLDER_ENTRIES:,} entries, so more may be missing. "
        "/repos/OWNER/NAME/git/trees/REF:PATH lists them all."
    )


def in_pull(pull: Json) -> str | None:
    if pull.get("changed_files", 0) <= MAX_PULL_FILES:
        return None
    return f"GitHub lists only the first {MAX_PULL_FILES:,} of the {pull['changed_files']:,} changed files."


def in_file(content: bytes) -> str | None:
    if not content.startswith(b"version https://git-lfs.github.com/spec/"):
        return None
    return "This is only a Git LFS pointer. GitHub keeps the file's content elsewhere."
