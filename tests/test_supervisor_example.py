"""The supervisor example, through the command line, with a new process for each command."""

import json
import re
import subprocess
import sys
from pathlib import Path

from support.provider import calls, says

EXAMPLE = Path(__file__).parent.parent / "docs/examples/supervisor"


def handrail(*args):
    done = subprocess.run([Path(sys.executable).with_name("handrail"), *args], capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr
    return done.stdout


def test_a_release_is_approved_at_the_top_and_later_undone(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    provider.plays(
        calls("analyst", {"version": "v2"}),
        calls("error_rate", {"version": "v2"}),
        says('{"healthy": true, "why": "0.3%"}'),
        calls("releaser", {"task": "Release v2"}),
        calls("deploy", {"version": "v2"}),
        calls("announcer", {"task": "Announce v2"}),
        calls("announce", {"text": "v2 is here"}),
        says("Done."),
    )
    waiting = json.loads(handrail("run", EXAMPLE, "Release v2", "--base-url", provider.url, "--json"))
    (item,) = waiting["pending"]
    assert item["agents"] == ["supervisor", "releaser", "announcer"]

    handrail("approve", item["id"])
    assert "ran      releaser / announcer / announce(" in handrail("continue", waiting["run_id"])
    assert (tmp_path / "releases.log").read_text() == "deployed 'v2'\nannounced 'v2 is here'\n"
    assert len(provider.sent) == 10

    undoing = handrail("undo", waiting["run_id"], "--by", "ops")
    assert re.match(r"stands +\w+  releaser / announcer / announce\(.*\n.*does not say how", undoing)
    assert "rolled back" not in (tmp_path / "releases.log").read_text()
    approve, _deny, go_on = (line.split() for line in re.findall(r"(?m)^  handrail (.*)", undoing))
    handrail(*approve)
    assert handrail(*go_on).endswith("Undone: 1. Cannot be undone: 1.\n")
    assert (tmp_path / "releases.log").read_text().splitlines()[2:] == ["rolled back 'v2'"]
    assert len(provider.sent) == 10
