"""The programs that only read, and the options with which they would do more."""

from __future__ import annotations

from typing import NamedTuple


class Reader(NamedTuple):
    """How to read a program's arguments. Each field that is text holds a list, split at spaces."""

    refused: str = ""
    """Options that write, run a program, use the network or read files that the line does not name."""
    valued: str = ""
    """Options whose value is text, not a file."""
    script: str | None = None
    """With a value, the first operand is a pattern or a script, unless one of these options gives it."""
    most_operands: int | None = None


def _each(names: str, reader: Reader) -> dict[str, Reader]:
    return dict.fromkeys(names.split(), reader)


_GREP = Reader(
    # The last few are ugrep's, which Claude Code runs in place of grep.
    refused="-f --file -d --directories -Q --query --filter --pager --view --config --save-config --from",
    valued="-e -A -B -C -m --regexp --include --exclude --exclude-dir --max-count",
    script="-e --regexp",
)

SHOW_CONTENT = {
    **_each("cat tac nl rev head tail cmp comm diff od hexdump strings fold expand paste join", Reader()),
    **_each("grep egrep fgrep", _GREP),
    "rg": Reader(
        refused="-f --file --pre --hostname-bin -z --search-zip -L --follow",
        valued="-e -g -t -T -A -B -C -m -M -r -d --regexp --glob --iglob --type --type-not --max-count "
        "--context --replace --max-depth --sort --color",
        script="-e --regexp --files",
    ),
    "awk": Reader(valued="-F -v", script=""),
    "sed": Reader(valued="-e", script="-e"),
    "jq": Reader(refused="-f --from-file -L --library-path --run-tests", script=""),
    "column": Reader(valued="-s"),
    "cut": Reader(valued="-d -f -c -b --delimiter"),
    "sort": Reader(refused="-o --output -T --temporary-directory --compress-program", valued="-t -k"),
    "uniq": Reader(most_operands=1),
    "xxd": Reader(refused="-r", most_operands=1),
}
"""These print what is in the files that they are given."""

SHOW_FACTS = {
    **_each("ls wc stat du df realpath readlink", Reader()),
    **_each("cksum md5sum sha1sum sha256sum sha512sum shasum", Reader(refused="-c --check")),
    "file": Reader(refused="-C --compile -f --files-from -z -Z --uncompress"),
    "tree": Reader(refused="-o -R -l --fromfile", valued="-I -P -L"),
    "fd": Reader(
        refused="-x -X --exec --exec-batch -l --list-details -L --follow", valued="-e -t -d -E", script=""
    ),
}
"""These print names, sizes and the like."""

READ_NO_FILE = frozenset(
    {"echo", "pwd", "true", "false", "fi", "which", "type", "whereis", "basename", "dirname", "tr", "seq"}
    | {"whoami", "id", "groups", "uname", "arch", "nproc", "uptime", "free", "locale", "sleep"}
)

QUERIES = {
    "command": r"-[vV]( [\w.+-]+)+",
    "date": r"(-u ?|--utc ?|-I\w* ?|-R ?)*(\+.*)?",
    "hostname": r"(-[sf])?",
    "ps": r"([auxwf]+|-[aAfuxw]+|-ef|-p \d+)?( ?-e?o (p?pid|user|cmd|comm|args|%cpu|%mem|,)+)?"
    r"( --sort=[-%\w]+)?",
    "pgrep": r"(-[flax]+ )*[\w .-]+",
    "lsof": r"(-[nPt]+ )*-[nPt]*i ?(tcp|TCP)?(:\d+)?( -[nPt]+)*",
    **dict.fromkeys(("ss", "netstat"), r"-[tulnpa]+"),
    "go": r"version|env( GO(PATH|ROOT|OS|ARCH|MOD|VERSION))+",
    "java": r"--?version",
    **dict.fromkeys(("node", "ruby", "php"), r"-v"),
    "top": r"-b ?-?n ?1",
    "npm": r"-v|run|(ls|list)( --depth[= ]\d+| --all| --json| @?\w[\w/.-]*)*",
    "uv": r"pip (list|freeze|show( \w[\w.-]*)+)",
    **dict.fromkeys(("python", "python3", "rustc", "cargo"), r"-V"),
    **dict.fromkeys(("pip", "pip3"), r"list( --format=\w+)?|freeze|check|show( -f)?( \w[\w.-]*)+"),
}
"""Program -> a pattern for all of its arguments, with which it only reports on this machine."""

TELL_VERSION = frozenset(
    {"python", "python3", "pip", "pip3", "uv", "ruff", "mypy", "poetry", "node", "npm", "deno", "bun", "tsc"}
    | {"ruby", "php", "perl", "rustc", "cargo", "gcc", "g++", "clang", "make", "cmake", "dotnet"}
    | {"git", "gh", "docker", "bash", "zsh", "curl", "psql", "sqlite3", "rg", "jq"}
    | {f"python3.{minor}" for minor in range(8, 20)}
)
"""These may be asked for their ``--version``."""

ONE_FORM = {
    **dict.fromkeys(("less", "more", "bat", "zcat", "cloc", "tokei"), ""),
    "tar": r"-?(t[zjJv]*|[zjJv]+t)f",
    "unzip": r"-l",
    "yq": r"\.[\w.\[\]]*",
}
"""Program -> a pattern for the one word, if any, with which it only reads the files that follow."""

PREAMBLE = (
    ("if|then|elif|else|time", 1),
    ("(LC_ALL|LANG)=C|(GIT_)?PAGER=cat|NO_COLOR=1", 1),
    (r"timeout \d+[sm]?", 2),
)
"""What may stand before a command and changes nothing that it can do, in order, with its number of words."""

FILTERS = r"sort|uniq|(head|tail)( -n \d+| -\d+)?|grep( -v)? [\w./]+"
"""These pass on some of the names that they are given, and make up none."""
GIT_NAMES = r"git (ls-files|diff --name-only)( -z| --cached| [\w*][\w*./-]*)*"
"""These print the names of the project's files."""

OPEN_VARIABLES = frozenset(
    {"PATH", "HOME", "PWD", "OLDPWD", "SHELL", "USER", "LANG", "TERM", "EDITOR", "TMPDIR", "OSTYPE"}
    | {"VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NODE_ENV", "GOPATH", "JAVA_HOME", "?"}
)
"""These hold no secret."""

FIND_FLAGS = frozenset(
    {"!", "(", ")", "-not", "-a", "-and", "-o", "-or", "-print", "-print0", "-ls", "-prune", "-quit"}
    | {"-empty", "-depth", "-xdev", "-executable", "-readable", "-writable"}
)
FIND_TESTS = frozenset(
    {"-name", "-iname", "-path", "-ipath", "-wholename", "-regex", "-iregex", "-regextype", "-type", "-size"}
    | {"-maxdepth", "-mindepth", "-mtime", "-mmin", "-ctime", "-atime", "-newer", "-newermt", "-perm"}
    | {"-user", "-group", "-printf"}
)
"""Each of these takes one value."""

GIT_READS = frozenset(
    {"status", "diff", "log", "show", "blame", "grep", "shortlog", "describe", "whatchanged", "cherry"}
    | {
        "rev-parse",
        "rev-list",
        "merge-base",
        "name-rev",
        "show-ref",
        "show-branch",
        "for-each-ref",
        "range-diff",
    }
    | {"ls-files", "ls-tree", "cat-file", "diff-tree", "count-objects", "check-ignore", "check-attr"}
    | {"stash list", "stash show", "reflog show", "worktree list", "submodule status", "remote get-url"}
)
GIT = Reader(
    refused="--output --ext-diff --textconv --filters --no-index --untracked --no-exclude-standard -O "
    "--open-files-in-pager --show-signature --help",
)
_GIT_LISTING = (
    r"( (-[arv]+|-n\d*|--(all|remotes|verbose|show-current|no-color)|--(sort|format)=\S+"
    r"|(-l|--list|--(no-)?(merged|contains)|--points-at)( [\w*][^ ]*)?))*"
)
GIT_QUERIES = (
    rf"(branch|tag){_GIT_LISTING}|remote( -v| --verbose)?|reflog( -n \d+| -\d+| --oneline| --date=\w+)*"
    r"|submodule|symbolic-ref( --short| -q)* [\w/]+"
    r"|config( --local| --global)?( --get)? "
    r"(user\.(name|email)|(core|init|pull|push)\.\w+|remote\.\w+\.url)"
)
"""The forms in which git's other commands only list."""
