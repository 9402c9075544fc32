"""Fixtures for stores on SQLite and on a throwaway Postgres server."""

import pytest

from support.postgres_server import MISSING, PostgresServer, find_programs


@pytest.fixture(scope="session")
def postgres_server():
    """One server for the whole session. A test that calls ``stop()`` must call ``start()``."""
    if find_programs() is None:
        pytest.skip(MISSING)
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database."""
    url = postgres_server.new_database()
    yield url
    postgres_server.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path / 'store.db'}"
