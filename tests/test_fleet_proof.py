"""The small form of scripts/bench/fleet.py, and ``handrail worker`` as a process."""

import signal
import subprocess
import sys
from pathlib import Path

from support.temporal_server import WorkerProcess

PROOF = Path(__file__).parent.parent / "scripts/bench/fleet.py"


def test_no_effect_happens_twice_while_workers_are_killed_and_frozen(postgres_url, temporal_address):
    command = [sys.executable, PROOF, "--runs", "20", "--kills", "2"]
    done = subprocess.run(
        [*command, "--store", postgres_url, "--temporal", temporal_address], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| No payment was made twice | yes |" in done.stdout


def test_a_worker_stops_cleanly_when_told_to(postgres_url, temporal_address, tmp_path):
    (tmp_path / "AGENT.md").write_text("---\nname: idle\nconnector: openai\nmodel: gpt-4.1\n---\nHelp.")
    with WorkerProcess(tmp_path, postgres_url, temporal_address, lease=30) as worker:
        worker.ready().process.send_signal(signal.SIGTERM)
        assert worker.process.wait(120) == 0, worker.output
        assert "Stopping" in worker.output
        assert "Traceback" not in worker.output
