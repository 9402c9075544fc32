"""The command ``lock``."""

import argparse
import os
from contextlib import suppress
from pathlib import Path

from .._errors import SkillError, SkillLockError, SkillManifestError
from .._files.digests import LOCK_FILE
from .._lock import Lock, make_lock, read_lock
from .._registry.registry import SkillRegistry
from .browsing import require_folders
from .output import note, print_result


def lock(args: argparse.Namespace) -> int:
    """Write the lock, or compare it, and name each difference from the one that was there."""
    require_folders([args.root])
    path = Path(os.path.abspath(args.root), LOCK_FILE)
    faults: list[SkillManifestError] = []

    def skipped(error: SkillManifestError, _: Path) -> None:
        note(f"Skipped {error}")
        if error.problem.severity == "error":
            faults.append(error)

    now = make_lock(path, SkillRegistry().discover(path.parent, on_error=skipped))
    if args.check:
        before = read_lock(path)
    else:
        before = Lock(path, {})
        with suppress(SkillLockError):
            before = read_lock(path)
        if faults:
            raise SkillError("The lock is not written, because a skill cannot load. Mend or remove it.")
        if not now.skills and not before.skills:
            raise SkillError(f"{args.root}: There are no skills here. Name the folder that holds them.")
        now.write()
    changes = list(before.changes_to(now))
    rows = [{"skill": name, "change": change} for name, change in changes]
    print_result(args, rows, (f"{name}: {change}" for name, change in changes))
    differs = args.check and bool(changes or faults)
    if differs:
        note(f"The skills differ from {path}. Review them, then run: handrail-skills lock {args.root}")
    elif not args.json:
        note(f"Skills locked in {path}: {len(now.skills)}.")
    return 1 if differs else 0
