"""A small shop in SQLite. It is made on first use, at ``SHOP_DB`` or in the user's state folder."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from handrail import ToolError

SETUP = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL, total REAL NOT NULL);
CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER PRIMARY KEY, amount REAL NOT NULL, action_id TEXT);
INSERT OR IGNORE INTO orders VALUES
    (123, 'Kettle', 42.5), (456, 'Armchair', 899), (7, 'Postcards', 4.2), (38, 'Mug', 12),
    (204, 'Lamp', 67.25), (319, 'Scarf', 29.99), (640, 'Boots', 100), (789, 'Bicycle', 349.9),
    (1001, 'Teapot', 55), (2468, 'Backpack', 83.4), (9035, 'Notebook', 9.95), (31337, 'Keyboard', 76.8);
COMMIT;
"""


def query(statement: str, *values: object) -> tuple | None:
    """Run one statement, and return its first row."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    path = Path(os.environ.get("SHOP_DB") or Path(state, "handrail", "shop.db")).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, isolation_level=None)) as shop:
            shop.executescript(SETUP)
            return shop.execute(statement, values).fetchone()
    except (OSError, sqlite3.Error) as error:
        raise ToolError(f"The shop at {path} reports: {error}. SHOP_DB chooses its file.") from None
