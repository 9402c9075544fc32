"""Agent folders that a test writes and edits, and the ``handrail`` command in this process."""

from pathlib import Path

from handrail._cli import main


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def command(capsys):
    """Return a function that runs a command, checks its exit status and returns what it printed."""

    def handrail(*words, status=0):
        capsys.readouterr()
        found = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert found == status, printed.out + printed.err
        handrail.err = printed.err
        return printed.out

    return handrail
