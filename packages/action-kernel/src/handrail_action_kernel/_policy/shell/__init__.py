"""What a POSIX shell would do with a command line.

``only_runs`` and ``only_reads`` grant, so they accept only the small part of the language whose meaning is
fixed by the text. The others refuse, so they look everywhere that they can.
"""

from .hazards import destroys, files_changed, files_printed, reveals_secrets
from .matching import may_run, only_runs, shell_words
from .reading import only_reads

__all__ = [
    "destroys",
    "files_changed",
    "files_printed",
    "may_run",
    "only_reads",
    "only_runs",
    "reveals_secrets",
    "shell_words",
]
