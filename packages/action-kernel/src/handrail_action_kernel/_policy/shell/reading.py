"""Whether a line only reads, only inside the project, and no secret. What is in doubt does not."""

from __future__ import annotations

import os
import re
from itertools import dropwhile, takewhile

from . import readers
from .arguments import Arguments
from .place import Place
from .syntax import Command, Source, Word, choices_in, parse

SECRET_WORDS = (
    r"(?i)secret|passw|credential|(api|access|private|auth)[_ -]?(key|token)|^token|(?-i:TOKEN|KEY|AKIA|RSA)"
)
"""A search for one of these is a search for secrets."""

_MAX_WORDS = 1000
_MAX_PLACES = 8
_SED_TEXT = r"(?:[^/\\\[\n]|\\[^\n]|\[\^?[\w .,-]+\])*"
_SED_ADDRESS = rf"(?:\d+|\$|/{_SED_TEXT}/)"
_SED_SWAP = "|".join(f"s/{_SED_TEXT}/{_SED_TEXT}/".replace("/", mark) for mark in ("/", r"\|", "#"))
_SED_STEP = rf"(?:{_SED_ADDRESS}(?:,\+?{_SED_ADDRESS})?!?)?(?:[pqd=]|(?:{_SED_SWAP})[gpI\d]*)"
_SCRIPT_DOES_MORE = {
    "awk": r"system|getline|ENVIRON|ARG[VC]|SYMTAB|[@\n]",
    "jq": r"(?<![.a-z_])(env|import|include)\b|ENV",
}


def only_reads(root: str, command: Source, folder: str = ".") -> bool:
    """Whether each command of the line, started in ``folder``, is known to only read in the project."""
    line = parse(command)
    if "other" in line.features or not 0 < sum(len(each.words) for each in line.commands) <= _MAX_WORDS:
        return False
    places = [Place(root, folder)]
    for each in line.commands:
        words = _without_preamble(each.words)
        if len(places) > _MAX_PLACES or not all(_command_reads(each, words, place) for place in places):
            return False
        if words and words[0].text == "cd":
            moved = [place.at(words[1].text) for place in places]
            is_first = each is line.commands[0] and words == each.words
            is_certain = is_first and each.ended_by == "&&" and moved[0].is_folder(".")
            places = moved if is_certain else places + moved
    return True


def _without_preamble(words: list[Word]) -> list[Word]:
    """To a shell, a keyword is one only at the start, and an assignment only before a program."""
    for pattern, length in readers.PREAMBLE:
        start = words[:length]
        is_bare = not any(word.is_quoted for word in start)
        if is_bare and words[length:] and re.fullmatch(pattern, " ".join(word.text for word in start)):
            words = words[length:]
    return words


def _command_reads(command: Command, words: list[Word], place: Place) -> bool:
    if not words or not place.is_open("."):
        return False
    program, *words = words
    if program.variables or any(_is_unknown(word, program.text) for word in words):
        return False
    for _, source in command.redirects:
        if _expands(source) or not place.is_open(source.text):
            return False
    if program.text == "cd":
        return len(words) == 1 and not _expands(words[0]) and _is_folder_name(words[0].text, place)
    texts = []
    for word in words:
        for text in word.alternatives():
            matches = place.expand(text) if word.is_glob else []
            if matches is None or any(match.startswith("-") or not place.is_open(match) for match in matches):
                return False
            texts += matches or [text]
    if program.text == "xargs":
        return _xargs_reads(texts, _source_of_names(command), place)
    return _program_reads(program.text, texts, place)


def _expands(word: Word) -> bool:
    return word.is_glob or bool(word.variables) or word.has_choices


def _is_unknown(word: Word, program: str) -> bool:
    """Whether the shell may turn the word into something that we cannot see."""
    if word.has_choices and (word.variables or word.alternatives() == [word.text]):
        return True
    is_shown = program == "echo" and readers.OPEN_VARIABLES.issuperset(word.variables)
    return bool(word.variables) and (not is_shown or word.is_glob or "[" in word.text)


def _is_folder_name(text: str, place: Place) -> bool:
    return not text.startswith(("-", "+")) and place.is_open(text)


def _program_reads(program: str, words: list[str], place: Place) -> bool:
    if program in readers.READ_NO_FILE or (program in readers.TELL_VERSION and words == ["--version"]):
        return True
    if program in readers.QUERIES:
        return re.fullmatch(readers.QUERIES[program], " ".join(words)) is not None
    if program in readers.ONE_FORM:
        return _has_its_form(readers.ONE_FORM[program], words, place)
    if program == "printenv":
        return bool(words) and readers.OPEN_VARIABLES.issuperset(words)
    if program == "printf":  # Its other formats can set a variable, or evaluate one.
        return bool(words) and not words[0].startswith("-") and "%" not in words[0].replace("%s", "")
    if program in ("test", "[", "[["):
        operands = words if program == "test" else words[:-1]
        return len(operands) == 2 and operands[0] in ("-e", "-f", "-d", "-s") and place.is_inside(operands[1])
    if program == "git":
        return _git_reads(words, place)
    if program == "find":
        return _find_reads(words, place)
    reader = readers.SHOW_CONTENT.get(program) or readers.SHOW_FACTS.get(program)
    if reader is None:
        return False
    arguments = Arguments(program, words, reader.valued.split())
    scripts, files = split_operands(reader, arguments)
    if not _stays_in_bounds(reader, arguments, files, place):
        return False
    if any(place.exists(script) and not place.is_open(script) for script in scripts if script != "/"):
        return False  # An option that we do not know may have made it a file's name.
    if program in readers.SHOW_FACTS:
        return True
    folders = searched_folders(program, arguments, files, place)
    if (folders or not files) and any(re.search(SECRET_WORDS, script) for script in scripts):
        return False
    if not all(file == "/dev/null" or _may_print(file, place) for file in files):
        return False
    return _script_reads(program, arguments, scripts) and _search_reads(program, arguments, folders, place)


def _has_its_form(pattern: str, words: list[str], place: Place) -> bool:
    if pattern and not (words and re.fullmatch(pattern, words[0])):
        return False
    files = words[1:] if pattern else words
    return all(re.fullmatch(r"[\w./][\w./-]*", file) and _may_print(file, place) for file in files)


def _may_print(file: str, place: Place) -> bool:
    """A remote's address in git's settings may hold a token."""
    return place.is_open(file) and not os.path.realpath(place.path(file)).endswith("/.git/config")


def split_operands(reader: readers.Reader, arguments: Arguments) -> tuple[list[str], list[str]]:
    """The patterns or scripts among a program's arguments, and the files."""
    if reader.script is None:
        return [], arguments.operands
    if arguments.has(*reader.script.split()):
        return arguments.values_of(*reader.script.split()), arguments.operands
    return arguments.operands[:1], arguments.operands[1:]


def searched_folders(program: str, arguments: Arguments, files: list[str], place: Place) -> list[str]:
    """The folders whose files a program would look into."""
    is_recursive = program == "rg" or (program.endswith("grep") and arguments.has("-r", "-R", "--recursive"))
    if is_recursive and not any(map(place.exists, files)):
        return [".", *files]
    return [file for file in files if place.is_folder(file)]


def _stays_in_bounds(reader: readers.Reader, arguments: Arguments, files: list[str], place: Place) -> bool:
    refused = [*reader.refused.split(), "--files0-from"]
    if any(_is_among(option, refused) for option in arguments.options):
        return False
    if reader.most_operands is not None and len(files) > reader.most_operands:
        return False
    # Where a program takes an option without a value, what we took for the value is an option.
    if any(value.startswith("--") or value in refused for _, value in arguments.values):
        return False
    valued = reader.valued.split()
    values = [value for option, value in arguments.values if option not in valued]
    return all(file == "/dev/null" or place.is_open(file) for file in files + values)


def _is_among(option: str, names: list[str]) -> bool:
    """A long option may be shortened, unless that makes it another one. ugrep reads ---FILE as settings."""
    if option.startswith("--") and option not in ("--files", "--text"):
        return option.startswith("---") or any(name.startswith(option) for name in names)
    return option in names


def _script_reads(program: str, arguments: Arguments, scripts: list[str]) -> bool:
    if program == "sed":
        is_known = arguments.options <= {"-n", "-E", "-r", "-e"}
        return is_known and all(re.fullmatch(rf"{_SED_STEP}(?:; ?{_SED_STEP})*;?", text) for text in scripts)
    if program == "awk":
        is_redirected = any(mark in text.partition("print")[2] for text in scripts for mark in ">|")
        if is_redirected or not arguments.options <= {"-F", "-v"}:
            return False
    more = _SCRIPT_DOES_MORE.get(program)
    return more is None or not any(re.search(more, text) for text in arguments.operands)


def _search_reads(program: str, arguments: Arguments, folders: list[str], place: Place) -> bool:
    if program != "diff" and arguments.has("--files", "-l", "-c"):  # Only names and counts are printed.
        return True
    given = arguments.values_of("--include", "-g", "--glob", "--iglob")
    globs = [each for glob in given if program != "rg" or glob[:1] != "!" for each in choices_in(glob)]
    if any(map(place.is_secret, globs)):
        return False
    hidden = program != "rg" or arguments.has("-u", "-.", "--hidden", "--unrestricted") or bool(globs)
    is_narrowed = all(re.fullmatch(r"\*\.\w+", glob) for glob in globs) and not arguments.has("--exclude")
    only = globs if is_narrowed else []
    return all(place.holds_no_secret(folder, hidden=hidden, only=only) for folder in folders)


def _git_reads(words: list[str], place: Place) -> bool:
    while words[:1] == ["--no-pager"] or (words[:1] == ["-C"] and len(words) > 1):
        if words[0] == "-C":
            place = place.at(words[1])
        words = words[2:] if words[0] == "-C" else words[1:]
    if not words or not place.is_open(".") or _in_bare_repository(place):
        return False
    if words[0] not in readers.GIT_READS and " ".join(words[:2]) not in readers.GIT_READS:
        return (
            re.fullmatch(readers.GIT_QUERIES, " ".join(word.replace(" ", "_") for word in words)) is not None
        )
    arguments = Arguments("git", words[1:])
    is_search = words[0] == "grep" or arguments.has("-S", "-G")
    if is_search and any(re.search(SECRET_WORDS, word) for word in words):
        return False
    return _stays_in_bounds(readers.GIT, arguments, arguments.operands, place)


def _in_bare_repository(place: Place) -> bool:
    """Ordinary files can make up one, and its settings can name programs that git then runs."""
    folder = os.path.realpath(place.folder)
    while place.is_inside(folder) and folder != os.path.dirname(folder):
        if os.path.isfile(os.path.join(folder, "HEAD")):
            return True
        folder = os.path.dirname(folder)
    return False


def _find_reads(words: list[str], place: Place) -> bool:
    folders = _find_folders(words)
    rest = iter(words[len(folders) :])
    for word in rest:
        if word in readers.FIND_TESTS:
            if re.search(SECRET_WORDS, value := next(rest, "")) or place.is_secret(value):
                return False
        elif word == "-exec":
            action = list(takewhile(lambda text: text not in (";", "+"), rest))
            if action[-1:] != ["{}"] or not _reads_found_files(action[:-1], words, place):
                return False
        elif word not in readers.FIND_FLAGS:
            return False
    return all(map(place.is_open, folders))


def _find_folders(words: list[str]) -> list[str]:
    return list(takewhile(lambda word: not word.startswith("-") and word not in ("!", "("), words))


def _source_of_names(command: Command) -> list[str]:
    """The words of the command whose output reaches ``xargs``, or none if they are in doubt."""
    while command.piped_from and not command.redirects:
        command = command.piped_from
        if not re.fullmatch(readers.FILTERS, " ".join(command.texts)):
            return [] if any(map(_expands, command.words)) else command.texts
    return []


def _xargs_reads(words: list[str], source: list[str], place: Place) -> bool:
    action = list(dropwhile(lambda word: word in ("-0", "-r"), words))
    if re.fullmatch(readers.GIT_NAMES, " ".join(source)):
        return _reads_found_files(action, [], place)
    if source[:1] != ["find"] or not {"-printf", "-exec", "-ls"}.isdisjoint(source):
        return False
    return _reads_found_files(action, source[1:], place)


def _reads_found_files(action: list[str], find: list[str], place: Place) -> bool:
    """Whether a command only reads when it is given the files that ``find`` finds."""
    if not action or action[0] not in ("wc", "ls", "du", "stat", "grep", "cat", "head"):
        return False
    if not _program_reads(action[0], action[1:], place):
        return False
    if action[0] in readers.SHOW_FACTS:
        return True
    if any(re.search(SECRET_WORDS, word) for word in action):
        return False
    if action[0] == "grep" and Arguments("grep", action[1:]).has("-l", "-L", "-c"):
        return True
    folders = _find_folders(find)
    tests = find[len(folders) :]
    tests = tests[2:] if tests[:2] == ["-type", "f"] else tests
    is_narrowed = tests[:1] == ["-name"] and not {"-o", "-or"} & set(tests) and "[" not in "".join(tests[1:2])
    only = tests[1:2] if is_narrowed else []
    return all(place.holds_no_secret(folder, only=only) for folder in folders or ["."])
