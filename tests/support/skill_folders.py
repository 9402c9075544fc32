"""Write skill folders for tests."""

from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from io import StringIO
from textwrap import dedent
from typing import NamedTuple


def write_skill(folder, fields="", *, name=None, description="Does a thing", body="# Body\n", files=None):
    folder.mkdir(parents=True, exist_ok=True)
    head = f"name: {name or folder.name}\ndescription: {description}\n{fields}".rstrip("\n")
    for path, text in {"SKILL.md": f"---\n{head}\n---\n{body}", **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(dedent(text), encoding="utf-8")
    return folder


def leaves_mark(mark):
    """Python source that proves it ran, by creating a file."""
    return f"open({str(mark)!r}, 'w').close()\n"


class Done(NamedTuple):
    status: int
    stdout: str
    stderr: str


def command(*words):
    """Run ``handrail-skills`` in this process."""
    main = entry_points(group="console_scripts")["handrail-skills"].load()
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    return Done(status, out.getvalue(), err.getvalue())
