"""The small form of scripts/bench/fleet.py, and workers as processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support.provider import calls, says
from support.temporal_server import WorkerProcess

ROOT = Path(__file__).parent.parent
PROOF = ROOT / "scripts/bench/fleet.py"


@pytest.mark.timeout(900)
def test_no_effect_happens_twice_while_workers_are_killed_and_frozen(postgres_url, temporal_address):
    command = [sys.executable, PROOF, "--runs", "20", "--kills", "2"]
    command += ["--store", postgres_url, "--temporal", temporal_address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proof:
        try:
            table = proof.communicate()[0]
        finally:
            proof.terminate()  # Unlike a kill, this lets it stop its workers.
    assert proof.returncode == 0, table
    assert "| No payment was made twice | yes |" in table


def test_a_worker_stops_cleanly_when_told_to(postgres_url, temporal_address, tmp_path):
    (tmp_path / "AGENT.md").write_text("---\nname: idle\nconnector: openai\nmodel: gpt-4.1\n---\nHelp.")
    with WorkerProcess(tmp_path, postgres_url, temporal_address, lease=30) as worker:
        worker.ready().process.send_signal(signal.SIGTERM)
        assert worker.process.wait(120) == 0, worker.output
        assert "Stopping" in worker.output
        assert "Traceback" not in worker.output


def test_the_production_pages_client_and_worker_run(postgres_url, temporal_address, provider, tmp_path):
    for token in MarkdownIt().parse((ROOT / "docs/production.md").read_text(encoding="utf-8")):
        if name := token.info.partition(" title=")[2].strip('"'):
            (tmp_path / name).write_text(token.content.replace("127.0.0.1:7233", temporal_address))
    here = {"cwd": tmp_path, "env": {**os.environ, "HANDRAIL_STORE": postgres_url}, "text": True}
    subprocess.run([Path(sys.executable).with_name("handrail"), "new", "support"], check=True, **here)
    (tmp_path / "support/AGENT.md").write_text(f"---\nbase_url: {provider.url}/v1\nmodel: any\n---\nHelp.")
    provider.plays(calls("add_note", {"text": "Refund 7"}), says("Noted."))
    with subprocess.Popen([sys.executable, "worker.py"], stdout=subprocess.PIPE, **here) as worker:
        try:
            printed = subprocess.check_output([sys.executable, "client.py"], timeout=240, **here)
            worker.terminate()
            assert "handed on" in worker.communicate(timeout=120)[0]
        finally:
            worker.kill()
    assert printed.startswith("1 run_started\n")
    assert printed.endswith("run_waiting\ncompleted Noted.\n")
    assert (tmp_path / "notes.txt").read_text() == "Refund 7\n"
