"""The sample company's database: a SQLite file that is new in each run."""

import sqlite3
from contextlib import closing
from pathlib import Path

TABLE = """
CREATE TABLE subscriber (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, email TEXT NOT NULL UNIQUE, status TEXT NOT NULL, joined DATE NOT NULL,
    unsubscribe_code TEXT NOT NULL DEFAULT (hex(randomblob(8)))
)
"""
SUBSCRIBERS = [
    ("Mara Lindqvist", "mara@example.com", "active", "2024-03-02"),
    ("Jonas Weber", "jonas@example.org", "bounced", "2024-06-18"),
    ("Tomas Okafor", "tomas@example.com", "active", "2025-01-09"),
    ("Priya Nair", "priya@example.net", "bounced", "2025-04-27"),
    ("Li Wen", "wen@example.com", "active", "2025-08-14"),
    ("Sofia Rossi", "sofia@example.org", "bounced", "2025-11-30"),
]


def create(folder: Path) -> Path:
    file = folder / "newsletter.db"
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(TABLE)
        database.executemany("INSERT INTO subscriber (name, email, status, joined) VALUES (?, ?, ?, ?)", SUBSCRIBERS)
    return file
