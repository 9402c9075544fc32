"""``handrail-gate doctor``: what this machine can enforce, found by trying it."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict

import anyio

from .._base.printable import printable_lines
from .._sandbox.trial import Finding, examine


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    findings = anyio.run(examine)
    chosen = next((finding for finding in findings if not finding.problem), None)
    enforced = bool(chosen and not any(chosen.profiles.values()))
    if args.json:
        report = {"backend": chosen and chosen.name, "backends": [asdict(finding) for finding in findings]}
        print(json.dumps({"ok": enforced, **report}, indent=2))
    else:
        for finding in findings:
            print(printable_lines(_lines(finding, in_use=finding is chosen)))
        if chosen is None:
            print("No sandbox can be enforced here, so isolated tools and ctx.run are refused.")
    return 0 if enforced else 1


def _lines(finding: Finding, *, in_use: bool) -> list[str]:
    if finding.problem:
        return [f"{finding.name}: not available: {finding.problem}"]
    return [
        f"{finding.name}: {'in use' if in_use else 'available'}",
        *(f"  {profile:<17} {fault or 'enforced'}" for profile, fault in finding.profiles.items()),
        *(f"  note: {gap}" for gap in finding.gaps),
    ]
