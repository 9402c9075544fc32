"""What a sandbox is given: the project, the paths to keep from it, and its caps."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from .._base.errors import SandboxError

StrPath: TypeAlias = "str | os.PathLike[str]"
BackendName = Literal["bubblewrap", "landlock", "sandbox-exec"]

_DATA = ("json", "yaml", "yml", "toml", "ini", "cfg", "conf", "xml", "csv", "txt", "properties", "env")
_CODE = ("py", "js", "ts", "go", "rs", "rb", "java", "md")
SECRET_NAMES = (
    # Settings for a process, with their variants and editors' backups.
    *(".env", ".env[.~_-]*", "*.env", "*.env.local", "..env.sw?", "#.env#"),
    *(".envrc*", ".dev.vars*", ".flaskenv", ".renviron"),
    # Keys.
    *("*.key", "*.pem", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.keytab", "*.kdbx"),
    *("*.ovpn", "*.agekey"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", ".ssh", ".gnupg", ".password-store"),
    *("ssh_host_*_key", "secring.gpg", "age/keys.txt", "key.properties", "*[_-]key.json"),
    # Clouds and deployment.
    *(".aws", ".azure", ".kube", ".oci", ".config/gcloud", ".config/doctl", ".config/rclone", "rclone.conf"),
    *(".boto", ".s3cfg", ".databrickscfg", "kubeconfig", "*.kubeconfig", ".docker/config.json", ".dockercfg"),
    *("*.tfstate", "*.tfstate.*", "*.tfvars", "*.tfvars.json", ".terraformrc", "credentials.tfrc.json"),
    *(".vault-token", ".vault[_-]pass*", "*service[_-]account*.json", "*serviceaccount*.json"),
    *("*-adminsdk-*.json", "client_secret*.json", "token.json", "token.pickle", "local.settings.json"),
    *("*accesskeys.csv", ".dockerconfigjson", ".mc/config.json", ".fly/config.yml", ".netlify/config.json"),
    *(".config/stripe", ".config/op", ".config/.wrangler", ".wrangler/config", "ngrok.yml", "*.tfplan"),
    # Registries, hosts and databases.
    *(".netrc", "_netrc", ".npmrc", ".yarnrc.yml", ".pypirc", "auth.json", "auth.toml", ".git-credentials"),
    *(".gem/credentials", ".bundle/config", ".m2/settings.xml", ".gradle/gradle.properties", "gh/hosts.yml"),
    *(".config/hub", "huggingface/token", "huggingface/stored_tokens", "kaggle.json", ".sentryclirc"),
    *(".cargo/credentials", "pip.conf", "pip.ini", "nuget.config", ".dbt/profiles.yml"),
    *(".pgpass", ".pg_service.conf", ".my.cnf", ".mylogin.cnf", ".htpasswd", "wp-config.php", ".*_history"),
    *(".htdigest", ".authinfo", ".msmtprc", ".smbcredentials", ".snowsql", ".huggingface", "cookies.txt"),
    # Files that say what they are.
    *(".secret", ".secrets", ".secrets.*", "*.secret", "*.secrets", ".credentials*", "secrets/*"),
    *(".token", "token.txt", "*api[_-]key.txt", "password.txt", "passwords.txt"),
    *(f"{name}.{kind}" for name in ("*secrets", "secrets.*", "secret", "*credentials") for kind in _DATA),
    *(f"!secrets/*.{kind}" for kind in _CODE),
    *(f"!*.{word}.{kind}" for word in ("example", "sample") for kind in _DATA),
    *("!*[._-]example", "!*[._-]sample", "!*.template", "!.env.dist", "!cacert.pem", "!*.pub"),
)


@dataclass(frozen=True, init=False)
class Sandbox:
    """Where sandboxed tools work, and how much they may use.

    ``root`` is the project root (default: the working folder). ``protected`` paths cannot be changed,
    ``hidden`` paths cannot be read either, and ``readable`` paths outside the root can be read. Relative
    paths start at the root. Files and folders whose name matches ``secret_names`` are hidden wherever they
    are. A pattern may name the folder too (``.docker/config.json``), and one that starts with ``!`` is an
    exception. ``backend`` names the one back end to use.
    """

    root: Path
    protected: tuple[Path, ...]
    hidden: tuple[Path, ...]
    readable: tuple[Path, ...]
    secret_names: tuple[str, ...]
    max_seconds: float
    max_memory: int
    max_output: int
    max_processes: int
    backend: BackendName | None

    def __init__(
        self,
        root: StrPath | None = None,
        *,
        protected: StrPath | Iterable[StrPath] = (),
        hidden: StrPath | Iterable[StrPath] = (),
        readable: StrPath | Iterable[StrPath] = (),
        secret_names: Iterable[str] = SECRET_NAMES,
        max_seconds: float = 600,
        max_memory: int = 2 * 2**30,
        max_output: int = 16 * 2**20,
        max_processes: int = 256,
        backend: BackendName | None = None,
    ) -> None:
        caps = {
            "max_seconds": max_seconds,
            "max_memory": max_memory,
            "max_output": max_output,
            "max_processes": max_processes,
        }
        for name, cap in caps.items():
            if not isinstance(cap, int | float) or not 0 < cap < 2**63:
                raise SandboxError(
                    f"Sandbox({name}={cap!r}): a cap is a number above 0 (sizes are in bytes)."
                )
        if backend not in (None, *get_args(BackendName)):
            raise SandboxError(
                f"Sandbox(backend={backend!r}): use one of {', '.join(get_args(BackendName))}."
            )
        folder = Path(os.path.realpath(os.path.expanduser(root or ".")))
        vars(self).update(
            root=folder,
            protected=absolute(folder, protected),
            hidden=absolute(folder, hidden),
            readable=absolute(folder, readable),
            secret_names=(secret_names,) if isinstance(secret_names, str) else tuple(secret_names),
            backend=backend,
            **caps,
        )


def absolute(root: Path, paths: StrPath | Iterable[StrPath]) -> tuple[Path, ...]:
    """One path or several, made absolute. Symbolic links are kept, since they need guarding too."""
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(root / os.path.expanduser(path) for path in several)
