"""A throwaway Postgres server on loopback, for tests and benchmarks. It needs no pytest."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

MISSING = "Postgres is missing: install Debian's `postgresql` and the kernel's `postgres` extra"


def find_programs():
    """The folder that holds initdb and pg_ctl, or None if the server or its client is not installed."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb and find_spec("psycopg") else None


class PostgresServer:
    """``with PostgresServer() as server: url = server.new_database()``. It leaves nothing behind."""

    def __init__(self):
        self._programs = find_programs()
        if self._programs is None:
            raise RuntimeError(MISSING)
        self._numbers = itertools.count(1)
        self._as_root = os.geteuid() == 0  # Postgres refuses to run as root.

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="handrail-postgres-"))
        try:
            if self._as_root:
                shutil.chown(self._folder, "postgres")
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.port = probe.getsockname()[1]
            self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
            with (self._folder / "data/postgresql.conf").open("a") as settings:
                settings.write(
                    f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n"
                    "max_connections = 300\nshared_buffers = 64MB\n"
                )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *details):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--timeout=120", "--log", self._folder / "log")

    def stop(self):
        """Stop as in a crash: no checkpoint, and no goodbye to the clients."""
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self):
        """Crash, and return once recovery is over."""
        self.stop()
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"store_{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    @contextmanager
    def pooler(self, url):
        """The URL of a database behind PgBouncer, which gives each transaction any of two connections."""
        import psycopg

        name = url.rpartition("/")[2]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = self._folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={self.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "-q", settings]
        pooled = f"postgresql://postgres@127.0.0.1:{port}/{name}"
        with subprocess.Popen(command, user="postgres" if self._as_root else None) as process:
            try:
                while process.poll() is None:
                    try:
                        psycopg.connect(pooled).close()
                        break
                    except psycopg.OperationalError:
                        time.sleep(0.02)
                yield pooled
            finally:
                process.kill()

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        user = [shutil.which("runuser") or "/usr/sbin/runuser", "-u", "postgres", "--"] * self._as_root
        command = [*user, self._programs / program, "-D", self._folder / "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        if done.returncode:
            log = self._folder / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text() if log.exists() else ''}")
