"""Fixtures for a throwaway Temporal server."""

import os

import pytest

from support.temporal_server import MISSING, TemporalServer, find_program


@pytest.fixture(scope="session")
def temporal_address():
    """One server for the whole session. Tests keep apart by giving their agents names of their own."""
    if not find_program():
        pytest.skip(MISSING)
    with pytest.MonkeyPatch.context() as patch:
        # The developer's own Temporal settings are for another server.
        for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
            patch.delenv(name)
        patch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
        with TemporalServer() as server:
            yield server.address
