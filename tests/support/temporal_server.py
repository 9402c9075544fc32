"""A throwaway Temporal server and workers on loopback, for tests and benchmarks. It needs no pytest."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

MISSING = "Temporal is missing: install conda-forge's `temporalio-cli` and agent-core's `temporal` extra"
DEADLINE = 120


def find_program():
    """The `temporal` command, or None if it or the Python client is not installed."""
    own = Path(__file__).parents[2] / ".cache/temporal/bin"
    return find_spec("temporalio") and (shutil.which("temporal") or shutil.which("temporal", path=own))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Process:
    """A program that is ready once it has printed some words."""

    def launch(self, command, **options):
        self._log = tempfile.NamedTemporaryFile(prefix="handrail-fleet-")  # noqa: SIM115
        self.process = subprocess.Popen(command, stdout=self._log, stderr=self._log, **options)

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def wait_for(self, words):
        deadline = time.monotonic() + DEADLINE
        while words not in self.output:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{self.process.args[0]} did not start: {self.output}")
            time.sleep(0.05)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.kill()
        self._log.close()


class TemporalServer(_Process):
    """``with TemporalServer() as server: server.address``. It keeps nothing, so a restart loses all."""

    def __init__(self):
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.start()

    def start(self):
        if not (program := find_program()):
            raise RuntimeError(MISSING)
        self.launch(
            [program, "server", "start-dev", "--ip", "127.0.0.1", "--headless", "--port", str(self._port)],
            env={**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        )
        self.wait_for(f":{self._port}")


class WorkerProcess(_Process):
    """``handrail worker``. Call ``ready`` to wait until it takes runs."""

    def __init__(self, folder, store, address, *flags, lease):
        handrail = Path(sys.executable).with_name("handrail")
        self.launch(
            [handrail, "worker", folder, "--temporal", address, "--store", store, *flags],
            env={**os.environ, "HANDRAIL_LEASE_SECONDS": str(lease)},
        )
        self.pid = self.process.pid

    def ready(self):
        self.wait_for("Working for")
        return self
