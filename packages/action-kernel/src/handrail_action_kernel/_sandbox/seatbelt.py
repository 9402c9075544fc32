"""The back end for macOS, through ``sandbox-exec``. It has not been tested on a Mac."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from .layout import Access, Layout

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """\
(version 1)
(deny default)
(allow file-read-metadata)
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "kern.os")
  (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name "kern.version" "kern.hostname" "kern.argmax" "kern.maxfilesperproc" "kern.usrstack64"))
(allow signal process-info* (target same-sandbox))
(allow file-read* file-map-executable (literal "/") (subpath "/System/Library") (subpath "/System/Cryptexes")
  (subpath "/System/Volumes/Preboot/Cryptexes") (subpath "/Library/Apple") (subpath "/Library/Frameworks")
  (subpath "/Library/Developer/CommandLineTools") (subpath "/private/var/db/timezone")
  (subpath "/opt/homebrew/Cellar") (subpath "/opt/homebrew/opt") (subpath "/usr/local/Cellar"))
(allow file-read* (literal "/dev/zero") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (subpath "/dev/fd"))"""
_NETWORK = """\
(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.DNSConfiguration"))"""
_RULES = {
    Access.NONE: "(deny file-read* file-write* {0})",
    Access.READ: "(allow file-read* file-map-executable {0}) (deny file-write* {0})",
    Access.WRITE: "(allow file-read* file-map-executable file-write* {0})",
}


def problem() -> str | None:
    return None if os.path.exists(_PROGRAM) else f"{_PROGRAM} is missing"


def gaps() -> list[str]:
    return [
        "this back end is untested",
        "a process that detaches itself from its parent can outlive the action",
    ]


def confine(layout: Layout, plan: dict[str, Any]) -> list[str]:
    # Paths go in as parameters, so no file name is ever read as part of the profile.
    parameters: list[str] = []

    def at(path: Path, kind: str = "subpath") -> str:
        parameters.append(f"-DP{len(parameters)}={path}")
        return f'({kind} (param "P{len(parameters) - 1}"))'

    lines = [_BASE, _NETWORK if layout.network else "", "(allow process-fork)" if layout.may_fork else ""]
    lines += [_RULES[access].format(at(path)) for path, access in layout.outermost_first()]  # The last wins.
    lines += [f"(deny file-write* {at(path)})" for path in layout.reserved]
    parents = {folder for path in (*layout.rules, *layout.reserved) for folder in path.parents}
    lines += [f"(deny file-write-unlink {at(up, 'literal')})" for up in parents if layout.access(up)]
    # A framework build of Python starts a second program, which lies in its prefix.
    programs = [*layout.programs, Path(os.path.realpath(sys.base_prefix), "Resources")]
    lines += [f"(allow process-exec {at(program)})" for program in programs]
    plan["argv"] = [_PROGRAM, "-p", "\n".join(lines), *parameters, plan["program"], *plan["argv"][1:]]
    plan["program"] = _PROGRAM
    return []
