"""What tells one proxied server from another that has the same command or URL."""

from __future__ import annotations

import hashlib
import json
import re

from ._address import Address

# What shells, terminals, desktops and clients set anew at each start. None of it says what a server acts on.
_PASSING = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|COLORTERM|COLORFGBG|TERM(_.*)?|TMUX(_PANE)?|STY|WINDOW(ID)?|GPG_TTY"
    r"|SSH_(AGENT_PID|AUTH_SOCK|CLIENT|CONNECTION|TTY)|XDG_(SESSION_.*|VTNR|ACTIVATION_TOKEN)"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|SECURITYSESSIONID|LaunchInstanceID|XPC_.*"
    r"|(ITERM|KITTY|WEZTERM|ALACRITTY|KONSOLE|GNOME_TERMINAL|WT|VSCODE)_.*"
    r"|CLAUDE_(CODE_)?(SESSION_ID|SSE_PORT|PID)|TRACEPARENT|TRACESTATE"
)
_ROUNDS = 100_000


def place_of(name: str, address: Address) -> str:
    """The name with a digest of the environment, folder and headers, slow so that no secret is guessed."""
    environment = {key: value for key, value in address.env.items() if not _PASSING.fullmatch(key)}
    whole = json.dumps([environment, address.cwd, dict(address.headers)], sort_keys=True)
    return f"{name}-{hashlib.pbkdf2_hmac('sha256', whole.encode(), name.encode(), _ROUNDS).hex()[:16]}"
