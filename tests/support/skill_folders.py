"""Write skill folders for tests."""

from textwrap import dedent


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
