"""Fixtures and settings that every package's tests share."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ.update(
    ANONYMIZED_TELEMETRY="false",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)

# Many tests start Python processes, and each would otherwise compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.pop("UV_RUN_RECURSION_DEPTH", None)  # Printed commands are then the same however pytest began.

pytest_plugins = [
    "support.postgres",
    "support.temporal",
    "support.provider",
    "support.small_model",
    "support.sandboxes",
    "support.service",
    "support.oauth_server",
]

SHARED = Path(__file__).parent.parent / "shared"
NO_SHARED = "the outside test data (../shared) is not beside this checkout"


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a server or a clock."""
    return (yield) + 1


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test data."""
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED)
    return SHARED


@pytest.fixture(autouse=True)
def _own_state_folder(tmp_path_factory, monkeypatch):
    """Keep the commands' default store away from the developer's own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.delenv("HANDRAIL_STORE", raising=False)
    monkeypatch.delenv("HANDRAIL_STORE_KEYS", raising=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Under ``.ci/run``, which installs every part, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("HANDRAIL_NO_SKIPS") and NO_SHARED not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"A part is missing, which CI does not allow: {report.longrepr}"
    return report
