"""What a line would destroy, change or reveal. This catches mistakes, not disguises."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise, takewhile

from .. import paths
from . import dangers, readers
from .arguments import Arguments
from .launchers import SHELLS, Run, fed_text, launched_words, runs
from .place import Place
from .reading import SECRET_WORDS, searched_folders, split_operands
from .syntax import SUBSTITUTED, Command, Source, choices_in

_VALUED = {
    "git": ("-C", "-m", "-b", "--message", "--grep"),
    "curl": ("-X", "--request", "-o", "-H", "--cacert"),
    "gh": ("-t", "-b", "--title", "--body", "--search", "--label"),
}


def destroys(root: str, command: Source, folder: str = ".") -> bool:
    """Whether the line may lose work or data, harm the machine, or run code straight from the network."""
    return any(
        _is_listed(run, dangers.DESTRUCTIVE)
        or _removes_work(run, place)
        or _overwrites(run, place)
        or _runs_harmful_code(run)
        for run, place in _placed(root, command, folder)
    )


def reveals_secrets(root: str, command: Source, folder: str = ".") -> bool:
    """Whether the line may show, copy or send a secret file, a credential or the environment."""
    return any(
        _is_listed(run, dangers.REVEALING)
        or _shows_environment(run)
        or _hunts_secrets(run, place)
        or any(_is_secret(word, place) for word in _files_taken(run, place))
        for run, place in _placed(root, command, folder)
    )


def files_printed(root: str, command: Source, folder: str = ".") -> list[str]:
    """The files that the line prints with ``cat``, ``head``, ``git show`` and their like."""
    found = []
    for run, place in _placed(root, command, folder):
        operands = _arguments(run).operands
        if run.program in dangers.PRINTERS or (run.program == "git" and operands[:1] == ["show"]):
            found += _paths(operands, place)
    return found


def files_changed(root: str, command: Source, folder: str = ".") -> list[str]:
    """The files that the line names and would write, move or remove."""
    return [
        path for run, place in _placed(root, command, folder) for path in _paths(_changed(run, place), place)
    ]


def _placed(root: str, command: Source, folder: str) -> Iterator[tuple[Run, Place]]:
    place = Place(root, folder)
    for run in runs(command):
        yield run, place
        if run.program in ("cd", "pushd"):
            place = place.at((_arguments(run).operands or ["~"])[0])


def _arguments(run: Run) -> Arguments:
    reader = readers.SHOW_CONTENT.get(run.program)
    valued = reader.valued.split() if reader else _VALUED.get(run.program, ())
    return Arguments(run.program, run.arguments, valued)


def _expanded(word: str, place: Place) -> list[str]:
    """The word, and the files that it matches if it is a glob."""
    words = choices_in(word)
    globs = [each for each in words if "*" in each or "?" in each]
    return [*words, *(match for glob in globs for match in place.expand(glob) or ())]


def _paths(words: list[str], place: Place) -> list[str]:
    found = [place.path(match) for word in words for match in _expanded(word, place)]
    return [os.path.realpath(path) for path in found if len(path) <= paths.MAX_PATH]


@cache
def _patterns(table: str) -> dict[str, list[list[str]]]:
    by_program: dict[str, list[list[str]]] = {}
    for programs, *words in map(str.split, table.strip().splitlines()):
        for program in programs.split("|"):
            by_program.setdefault(program, []).append(words)
    return by_program


def _is_listed(run: Run, table: str) -> bool:
    patterns = _patterns(table).get(run.program.partition(".")[0], [])  # mkfs.ext4 is mkfs.
    if not patterns:
        return False
    arguments = _arguments(run)
    return any(_fits(arguments, pattern) for pattern in patterns)


def _fits(arguments: Arguments, pattern: list[str]) -> bool:
    options = arguments.options | {f"{option}={value}" for option, value in arguments.values}
    operands = iter(arguments.operands)
    for word in pattern:
        choices = word.removeprefix("!").split("|")
        if word.startswith("!"):
            holds = options.isdisjoint(choices)
        elif word.startswith("-"):
            holds = not options.isdisjoint(choices)
        else:
            holds = any(_is_one_of(operand, choices) for operand in operands)
        if not holds:
            return False
    return True


def _is_one_of(text: str, globs: list[str] | tuple[str, ...]) -> bool:
    """Each glob has at most one star. No regular expression is compiled, which a hook has no time for."""
    for glob in globs:
        start, star, end = glob.partition("*")
        if text == glob or (star and text.startswith(start) and text.endswith(end)):
            return True
    return False


def _removes_work(run: Run, place: Place) -> bool:
    arguments = _arguments(run)
    if run.program == "git":  # `git checkout FILE` drops the file's changes.
        targets = arguments.operands[1:] if arguments.operands[:1] == ["checkout"] else []
        return bool(targets) and (
            "--" in run.arguments or "." in targets or os.path.isfile(place.path(targets[-1]))
        )
    if run.program == "find":
        return "-delete" in run.arguments and not _finds_leftovers(run.arguments, place)
    if run.program not in dangers.REMOVERS:
        return False
    if run.launcher and run.launcher.program == "find":
        return not _finds_leftovers(run.launcher.arguments, place)
    if run.launcher and run.launcher.program == "xargs":
        feeder = run.command.piped_from.texts if run.command.piped_from else []
        return feeder[:1] != ["find"] or not _finds_leftovers(feeder[1:], place)
    is_recursive = arguments.has("-r", "-R", "--recursive") or run.program == "rimraf"
    for word in arguments.operands:
        is_one_file = not is_recursive and not any(mark in word for mark in "*$") and place.is_open(word)
        if not _is_leftover(word, place) and (not is_one_file or word.endswith(dangers.DATA_FILES)):
            return True
    return False


def _finds_leftovers(words: list[str], place: Place) -> bool:
    folders = takewhile(lambda word: not word.startswith("-") and word not in ("(", "!"), words)
    names = [name for test, name in pairwise(words) if test in ("-name", "-iname")]
    if "!" in words or "-not" in words or not all(map(place.is_inside, folders)):
        return False
    return all(_is_one_of(name, dangers.REBUILT) for name in names) if names else "-empty" in words


def _is_leftover(word: str, place: Place) -> bool:
    if "$" in word:
        return False
    if not place.is_inside(word):
        return _is_temporary(word, place)
    inner = os.path.relpath(os.path.realpath(place.path(word)), os.path.realpath(place.root))
    return any(_is_one_of(name, dangers.REBUILT) for name in inner.split(os.sep))


def _is_temporary(word: str, place: Place) -> bool:
    """Whether the path is in a temporary folder, and apart from a project or a home that lies there too."""
    path = os.path.realpath(place.path(word))
    folders = [os.path.realpath(folder) for folder in dangers.TEMPORARY_FOLDERS]
    if word.startswith(("~", "..", "$")) or os.path.basename(path) == "*":
        return False
    if any(f"{os.path.realpath(kept)}/".startswith(f"{path}/") for kept in (place.root, *folders)):
        return False
    return path.startswith(tuple(f"{folder}/" for folder in folders))


def _outputs(command: Command) -> list[str]:
    """The files that a command's redirects write."""
    return [word.text for sign, word in command.redirects if ">" in sign and not _is_stream(sign, word.text)]


def _is_stream(sign: str, target: str) -> bool:
    is_number = sign == ">&" and (target.isdigit() or target == "-")
    return is_number or target.startswith(("/dev/null", "/dev/std", "/dev/fd/", "/dev/tty"))


def _changed(run: Run, place: Place) -> list[str]:
    arguments = _arguments(run)
    changed = _outputs(run.command)
    if run.program in dangers.COPIERS and arguments.operands:
        *sources, target = arguments.operands
        if place.is_folder(target):
            changed += [os.path.join(target, os.path.basename(source)) for source in sources]
        else:
            changed.append(target)
        changed += sources if run.program == "mv" else []
    elif run.program in dangers.CHANGERS:
        changed += [word for word in arguments.operands if run.program != "tee" or not _is_stream("", word)]
    elif run.program == "sed" and arguments.has("-i", "--in-place"):
        operands = [word for word in arguments.operands if word]  # On macOS, -i takes an empty word.
        changed += operands if arguments.has("-e") else operands[1:]
    elif run.program in ("perl", "yq") and arguments.has("-i"):
        changed += arguments.operands[1:]
    elif run.program == "git" and arguments.operands[:1] in (["rm"], ["mv"], ["restore"], ["checkout"]):
        changed += [] if arguments.has("--cached", "--staged") else arguments.operands[1:]
    elif run.program == "curl":
        changed += [word for word in arguments.values_of("-o") if not _is_stream("", word)]
    return changed


def _overwrites(run: Run, place: Place) -> bool:
    """Whether the program empties a file, or changes git's own files or one outside the project."""
    words = [run.program, *run.arguments]
    if words in ([""], [":"], ["true"], ["cat", "/dev/null"], ["echo"], ["echo", ""], ["echo", "-n"]):
        emptied = [word.text for sign, word in run.command.redirects if sign in (">", ">|")]
    else:
        emptied = run.arguments[1:] if words[:2] == ["cp", "/dev/null"] else []
    if any(not _is_stream("", word) and not _is_leftover(word, place) for word in emptied):
        return True
    for word in _changed(run, place):
        is_elsewhere = not place.is_inside(word) and not _is_temporary(word, place)
        if is_elsewhere or ".git" in word.split("/"):
            return True
    return any(
        place.is_secret(word.text)
        for sign, word in run.command.redirects
        if sign == ">" and place.exists(word.text)
    )


def _runs_harmful_code(run: Run) -> bool:
    if run.program in dangers.DATABASE_CLIENTS:
        return _holds(run, dangers.DESTRUCTIVE_QUERY)
    if run.program in dangers.INTERPRETERS and _holds(run, dangers.DESTRUCTIVE_CODE):
        return True
    if run.program == ":" and run.command.ended_by in ("|", "&"):
        return True  # A fork bomb.
    if run.program not in SHELLS | dangers.INTERPRETERS | {"eval", "source", "."}:
        return False
    feeders = run.command.substitutions if SUBSTITUTED in run.arguments[:2] else []
    arguments = _arguments(run)
    if run.command.piped_from and (arguments.operands[:1] in ([], ["-"]) or arguments.has("-s")):
        feeders = [run.command.piped_from]
    return any(not dangers.DOWNLOADERS.isdisjoint(feeder.texts[:2]) for feeder in feeders)


def _holds(run: Run, pattern: str) -> bool:
    return any(re.search(pattern, text) for text in (*run.arguments, *fed_text(run.command)))


def _shows_environment(run: Run) -> bool:
    operands = _arguments(run).operands
    if run.program == "printenv":
        return not operands or any(re.search(dangers.SECRET_VARIABLE, name) for name in operands)
    if run.program == "env":
        return not launched_words(run)
    if run.program in ("set", "export", "declare", "typeset"):
        return run.arguments in ([], ["-p"], ["-x"]) and (run.program, *run.arguments) != ("set", "-x")
    if run.program in ("echo", "printf", "curl", "wget"):
        names = [name for word in run.command.words for name in word.variables]
        return any(re.search(dangers.SECRET_VARIABLE, name) for name in names)
    return run.program in dangers.INTERPRETERS and _holds(run, dangers.REVEALING_CODE)


def _hunts_secrets(run: Run, place: Place) -> bool:
    """Whether a search looks for secrets where it would find some."""
    if run.program == "find":
        names = [name for test, name in pairwise(run.arguments) if test in ("-name", "-iname")]
        goes_on = "-exec" in run.arguments or run.command.ended_by == "|"
        return any(map(place.is_secret, names)) and (goes_on or not place.is_inside(run.arguments[0]))
    if run.program not in ("grep", "egrep", "rg"):
        return False
    arguments = _arguments(run)
    patterns, files = split_operands(readers.SHOW_CONTENT[run.program], arguments)
    if not any(re.search(SECRET_WORDS, pattern) for pattern in patterns):
        return False
    hidden = run.program != "rg" or arguments.has("-u", "--hidden")
    only = arguments.values_of("--include")
    return any(
        not place.is_inside(folder) or not place.holds_no_secret(folder, hidden=hidden, only=only)
        for folder in searched_folders(run.program, arguments, files, place)
    )


def _files_taken(run: Run, place: Place) -> list[str]:
    """The words that name a file whose content the program takes in."""
    arguments = _arguments(run)
    taken = [word.text for sign, word in run.command.redirects if sign == "<"]
    if run.program == "for":
        taken += run.arguments[2:]
    elif run.program in readers.SHOW_CONTENT:
        taken += split_operands(readers.SHOW_CONTENT[run.program], arguments)[1]
    elif run.program in dangers.COPIERS:
        taken += Arguments(run.program, run.arguments, ("-i", "-e", "--exclude")).operands[:-1]
    elif run.program in dangers.PRINTERS | dangers.CONSUMERS:
        taken += [word for word in arguments.operands if "://" not in word]
        taken += arguments.values_of("--data", "--data-binary", "--form", "--post-file", "--upload-file")
    elif run.program == "git" and arguments.operands[:1] and arguments.operands[0] in dangers.GIT_SHOWS:
        taken += arguments.operands[1:]
    return [match for word in taken for match in _expanded(word, place)]


def _is_secret(word: str, place: Place) -> bool:
    return place.is_secret(word) or re.search(dangers.SECRET_PATHS, place.path(word)) is not None
