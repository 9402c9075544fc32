"""Every page's code blocks run, in order, in an empty folder.

A block with ``title="path"`` is saved as that file. ``python`` blocks share one namespace and may use
``await`` at the top level. ``bash`` blocks run under ``bash -e``. ``sh`` blocks install or start things, and
the tests of those things run them. ``text`` blocks show output.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    page
    for pattern in ("README.md", "packages/*/README.md", "docs/**/*.md")
    for page in ROOT.glob(pattern)
    if "examples" not in page.relative_to(ROOT).parts
)
RUN = {"python", "bash"}
SHOWN = {"sh", "text"}


def blocks(page):
    for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if token.type == "fence":
            language, _, title = token.info.partition(" title=")
            yield {
                "language": language,
                "file": title.strip('"'),
                "code": token.content,
                "line": token.map[0] + 1,
            }


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [p for p in PAGES if any(b["language"] in RUN for b in blocks(p))], ids=name)
def test_the_code_on_a_page_runs(page, tmp_path):
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    done = subprocess.run(
        [sys.executable, ROOT / "tests/support/run_page.py", name(page)],
        input=json.dumps(list(blocks(page))),
        cwd=tmp_path,
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_no_block_is_passed_over_and_no_link_is_broken(page):
    assert [b["line"] for b in blocks(page) if not b["file"] and b["language"] not in RUN | SHOWN] == []
    inline = [
        c for t in MarkdownIt().enable("table").parse(page.read_text("utf-8")) for c in t.children or ()
    ]
    links = [str(t.attrs.get("href") or t.attrs["src"]) for t in inline if t.type in ("link_open", "image")]
    assert [to for to in links if ":" not in to and not (page.parent / to.partition("#")[0]).exists()] == []
